"""Gathers the errors and notices that other commands would give one at a time."""

import contextlib
import logging
from collections.abc import Iterator

from actline.data.faults import Faults
from actline.errors import log


class Problems(Faults):
    def __init__(self) -> None:
        super().__init__(listing=True)
        self.notices: list[str] = []

    def document(self) -> list[dict[str, str]]:
        kinds = {"error": self.found, "warning": dict.fromkeys(self.notices)}
        return [{"severity": kind, "message": text} for kind in kinds for text in kinds[kind]]


@contextlib.contextmanager
def listing_problems() -> Iterator[Problems]:
    """Notices given inside the block are listed, not logged."""
    problems = Problems()

    def divert(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            problems.notices.append(record.getMessage())
        return record.levelno < logging.WARNING

    log.addFilter(divert)
    try:
        yield problems
    finally:
        log.removeFilter(divert)
