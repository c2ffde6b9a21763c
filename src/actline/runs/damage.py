"""Refuses a run's file that is valid JSON, but not what actline wrote."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from actline.errors import InputError

_LARGEST = 1e100  # beyond any score, loss or rate, and yet safe to add up and to square


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Around the code that takes the file's document apart."""
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError):
        raise InputError(f"{path} is damaged. Restore it from a copy.") from None


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


def number(value: Any, least: float = -_LARGEST, most: float = _LARGEST) -> float:
    if not least <= value <= most:
        raise ValueError
    return float(value)


def whole(value: Any, least: int = 0, most: int = 2**53) -> int:
    if type(value) is not int or not least <= value <= most:
        raise ValueError
    return value


def rate(value: Any) -> float | None:
    return None if value is None else number(value, 1e-9, 1e9)
