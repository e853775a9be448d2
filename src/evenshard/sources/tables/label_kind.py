"""Decides whether a label holds classes or is a number to predict."""

from evenshard.errors import DataError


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
