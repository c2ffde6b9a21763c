"""Averages and flattens documents of scores."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

# --- The mean of the folds' scores.


def average_scores(scores: Sequence[Any]) -> Any:
    """Averages score documents figure by figure, leaving out a fold that lacks one."""
    known = [value for value in scores if value is not None]
    if not known:
        return None
    if isinstance(known[0], dict):
        keys = dict.fromkeys(key for value in known for key in value)
        return {key: average_scores([value.get(key) for value in known]) for key in keys}
    if isinstance(known[0], str):
        return " and ".join(dict.fromkeys(known))
    return fmean(known)


# --- A SCORES document as one flat table.


def flatten_scores(scores: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """Each number, under its keys joined by dots: `per_class.f1.50`."""
    for key, value in scores.items():
        if isinstance(value, Mapping):
            yield from flatten_scores(value, f"{prefix}{key}.")
        elif isinstance(value, int | float):
            yield f"{prefix}{key}", value
