"""How actline tells its user that something is wrong, or worth knowing."""

import difflib
import logging
from collections.abc import Iterable

log = logging.getLogger("actline")


class ActlineError(Exception):
    """A failure that actline can explain in one line."""


class InputError(ActlineError, ValueError):
    """A file or a setting that can't be used. The message gives the place, cause and remedy."""


def is_out_of_memory(error: BaseException) -> bool:
    """PyTorch raises a RuntimeError on every device, which only its words tell from others."""
    words = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and any(word in str(error) for word in words)
    )


def notice(message: str) -> None:
    """Report a choice made on the user's behalf."""
    log.warning("%s", message)


def listed(names: Iterable[object], most: int = 5) -> str:
    """The first few names, for a message that must stay on one line."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def counted(number: int, noun: str) -> str:
    """'1 frame', '2 frames'."""
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


def suggestion(name: str, known: Iterable[str]) -> str:
    """A hint at the known name that `name` may be a misspelling of, or nothing."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    close = difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.75)
    return f" (did you mean {by_folded[close[0]]!r}?)" if close else ""
