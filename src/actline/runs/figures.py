"""A SCORES document as one flat table."""

from collections.abc import Iterator, Mapping
from typing import Any


def figures_of(scores: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """Each number, under its keys joined by dots: `per_class.f1.50`."""
    for key, value in scores.items():
        if isinstance(value, Mapping):
            yield from figures_of(value, f"{prefix}{key}.")
        elif isinstance(value, int | float):
            yield f"{prefix}{key}", value
