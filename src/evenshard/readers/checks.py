"""Checks of the readers' arguments."""

import numbers
from typing import Any

from evenshard.errors import UsageError


def check_whole(name: str, value: Any, least: int, most: int | None = None) -> None:
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not whole or value < least or (most is not None and value > most):
        span = f"of {least:,} or more" if most is None else f"from {least:,} to {most:,}"
        raise UsageError(f"{name}={value!r}: give a whole number {span}")


def check_choice(name: str, value: Any, *choices: Any) -> None:
    if not any(isinstance(value, str) == isinstance(choice, str) and value == choice for choice in choices):
        raise UsageError(f"{name}={value!r}: give {' or '.join(map(repr, choices))}")
