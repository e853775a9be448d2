"""Decides whether a label holds classes or is a number to predict."""

from evenshard.errors import DataError
from evenshard.format.record_schema import RecordSchema


def holds_classes(name: str, regression: bool | None, *, words: bool, quantities: bool) -> bool:
    """`regression` is what the user said. `quantities` are values that name no class: fractions, tensors."""
    if regression is not None:
        return not regression
    if words and quantities:
        raise DataError(
            f'the label "{name}" holds both words and fractions: pass --regression to reject the '
            "rows with words, or --no-regression to take every value as a class"
        )
    return not quantities


def label_guesses(schema: RecordSchema, classes: bool, regression: bool | None) -> list[str]:
    """What was decided of a label of numbers, where the user did not say. Words can only be classes."""
    if regression is not None or not schema.label or (classes and not schema.integer_labels):
        return []
    role = "holds classes (see --regression)" if classes else "is a regression target (see --no-regression)"
    return [f'the label "{schema.label_column}" {role}']
