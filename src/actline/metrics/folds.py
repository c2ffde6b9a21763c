"""The mean of the folds' scores."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any


def mean_of(scores: Sequence[Any]) -> Any:
    """Averages score documents figure by figure, leaving out a fold that lacks one."""
    known = [value for value in scores if value is not None]
    if not known:
        return None
    if isinstance(known[0], dict):
        keys = dict.fromkeys(key for value in known for key in value)
        return {key: mean_of([value.get(key) for value in known]) for key in keys}
    if isinstance(known[0], str):
        return " and ".join(dict.fromkeys(known))
    return fmean(known)
