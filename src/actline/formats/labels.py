"""Names that are one name, or probably are, spelled in two ways."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from actline.errors import notice

SURROGATE = re.compile(r"[\ud800-\udfff]")  # half a character, which can't be written out


def composed(name: str) -> str:
    """An accent joined to its letter: macOS stores them apart, and both look the same."""
    return unicodedata.normalize("NFC", name)


def report_alike(names: Iterable[str], what: str = "labels") -> None:
    alike = defaultdict(list)
    for name in dict.fromkeys(names):
        folded = unicodedata.normalize("NFKC", name).casefold().replace("_", " ").rstrip(".")
        alike["".join(folded.split())].append(name)
    for group in (group for group in alike.values() if len(group) > 1):
        # Escapes show what the eye can't, but would make another alphabet unreadable.
        look_alike = len({unicodedata.normalize("NFKC", name) for name in group}) < len(group)
        named = " and ".join(map(ascii if look_alike else repr, group))
        notice(
            f"The {what} {named} differ only in case, spacing, encoding or a full stop, and are "
            "kept apart. If they are one, spell them alike."
        )
