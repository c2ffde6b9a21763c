"""Stops at a dataset's first fault, as training must, or lists them all, as `inspect` does."""

import contextlib
from collections.abc import Iterator

from actline.errors import InputError


class Faults:
    def __init__(self, *, listing: bool = False) -> None:
        self.listing = listing
        self.found: dict[str, None] = {}  # each once, in order

    def add(self, error: InputError) -> None:
        if not self.listing:
            raise error
        self.found[str(error)] = None

    @contextlib.contextmanager
    def checking(self) -> Iterator[None]:
        """When listing, a fault ends this block and nothing more."""
        try:
            yield
        except InputError as error:
            self.add(error)
