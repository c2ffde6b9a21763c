"""Labels that are probably one label, spelled in two ways."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from actline.errors import notice


def report_alike(labels: Iterable[str]) -> None:
    alike = defaultdict(list)
    for name in dict.fromkeys(labels):
        folded = unicodedata.normalize("NFKC", name).casefold().replace("_", " ")
        alike["".join(folded.split())].append(name)
    for names in (names for names in alike.values() if len(names) > 1):
        notice(
            f"The labels {' and '.join(map(ascii, names))} differ only in case, spacing or "
            "encoding, and count as different classes. If they are one, spell them alike."
        )
