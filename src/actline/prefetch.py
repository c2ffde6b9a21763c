"""Prepares the next piece of work while the present one is done."""

from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def prefetch(items: Iterable[T]) -> Generator[T, None, None]:
    """Another thread makes each item, in order, while the one before is used."""
    boxed = ([item] for item in items)  # so that an item may be None
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(lambda: next(boxed, []))
        while box := coming.result():
            coming = thread.submit(lambda: next(boxed, []))
            yield box.pop()
