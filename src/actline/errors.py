"""How actline tells its user that something is wrong, or worth knowing."""

import contextlib
import difflib
import logging
import re
import threading
from collections.abc import Iterable, Iterator

log = logging.getLogger("actline")


class ActlineError(Exception):
    """A failure that actline can explain in one line, such as a training that diverged."""


class InputError(ActlineError, ValueError):
    """A file or a setting that can't be used. The message gives the place, cause and remedy."""


class Cancelled(ActlineError):
    """Raise this in a `progress` callback to stop the call that reports to it.

    The call then raises it too. Nothing is left half written: `train` keeps its checkpoints and
    `extract` the features so far, so the same call goes on where it stopped.
    """


def is_out_of_memory(error: BaseException) -> bool:
    """PyTorch raises a RuntimeError on every device, which only its words tell from others."""
    words = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and any(word in str(error) for word in words)
    )


def notice(message: str) -> None:
    """Report a choice made on the user's behalf."""
    log.warning("%s", message)


@contextlib.contextmanager
def silence_notices() -> Iterator[None]:
    """For a look ahead at a file, whose notices are given when it is read in earnest."""
    thread = threading.get_ident()

    def passes(record: logging.LogRecord) -> bool:
        return record.thread != thread

    log.filters.insert(0, passes)  # before any filter that gathers notices
    try:
        yield
    finally:
        log.removeFilter(passes)


def format_list(names: Iterable[object], most: int = 5) -> str:
    """The first few names, for a message that must stay on one line."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def format_count(number: int, noun: str) -> str:
    """'1 frame', '2 frames'."""
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


def suggest_spelling(name: str, known: Iterable[str]) -> str:
    """A hint at the known name that `name` may be a misspelling of, or nothing.

    A name with another number is another trial or person, however alike it looks.
    """

    def list_numbers(text: str) -> list[str]:
        return [digits.lstrip("0") for digits in re.findall(r"\d+", text)]

    own = list_numbers(name)
    alike = (k for k in known if all(a == b for a, b in zip(own, list_numbers(k), strict=False)))
    by_folded = {candidate.casefold(): candidate for candidate in alike}
    close = difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.75)
    return f" (did you mean {by_folded[close[0]]!r}?)" if close else ""


# --- Stops at a dataset's first fault, as training must, or lists them all, as `inspect` does.


class Faults:
    """A fault may be one recording's alone. With `skips`, that recording is then left out."""

    def __init__(self, *, listing: bool = False) -> None:
        self.listing = listing
        self.skips: bool | None = None  # None where no option offers it
        self.found: dict[str, None] = {}  # each once, in order
        self.blamed: set[str] = set()  # the recordings that have a fault of their own

    def add(self, error: InputError, recording: str | None = None) -> None:
        if recording is not None and self.skips is not None:
            self.blamed.add(recording)
            if self.skips:
                notice(f"{recording} is left out. {error}")
                return
            error = error if self.listing else offer_to_skip(error, recording)
        if not self.listing:
            raise error from None
        self.found[str(error)] = None

    @contextlib.contextmanager
    def collect(self, recording: str | None = None) -> Iterator[None]:
        """When listing or skipping, a fault ends this block and nothing more."""
        try:
            yield
        except InputError as error:
            self.add(error, recording)


def offer_to_skip(error: InputError, recording: str) -> InputError:
    """Unless the remedy is an option, which the other recordings will need as well."""
    if re.search(r"`(track|overlaps)|needs an extra|needs a frame rate", str(error)):
        return error
    return InputError(f"{error} To go on without {recording}, pass `skip_bad`.")
