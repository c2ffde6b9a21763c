"""A row for each frame and a column of 0 and 1 for each behaviour: DeepEthogram, SimBA, daart."""

import itertools
import re
from collections.abc import Sequence

from actline.errors import listed, notice
from actline.formats.entry import Entry
from actline.formats.rows import Row, from_zero
from actline.formats.source import Source
from actline.formats.table import FRAME_HEADERS, INDEX_HEADERS, Table, find_table

_NUMBERING = {*FRAME_HEADERS, *INDEX_HEADERS}
_FLAG = re.compile(r"(-1|0|1)(?:[.,]0+)?|(true)|false", re.IGNORECASE)


def recognises(source: Source) -> bool:
    if (table := _table(source)) is None:
        return False
    return any(
        cells.pop(table.frame_position())[:1].isdecimal() and any(map(_FLAG.fullmatch, cells))
        for _, cells in itertools.islice(table.records(), 1)
    )


def read(source: Source) -> list[Entry]:
    table = _table(source)
    assert table is not None
    records = list(table.records())
    at = table.frame_position()
    rows = [Row(source.path, line, {"frame": cells[at]}, ".") for line, cells in records]
    frames = [row.frame("frame") for row in rows]
    for (before, frame), row in zip(itertools.pairwise(frames), rows[1:], strict=True):
        if frame <= before:
            raise row.error(f"frame {frame} follows {before}. Give each frame once, in order.")

    frames = from_zero(source.path, frames)
    steps = {after - before for before, after in itertools.pairwise(frames)}
    step = min(steps) if len(steps) == 1 and len(frames) > 2 else 1  # a row for every nth frame
    entry = Entry.in_frames(source.rate, per_frame=len(frames) == frames[-1] + 1)
    entry.duration = (frames[-1] + step) / source.rate
    entry.partial = len(frames) * step != frames[-1] + step
    entry.aliases = (source.path.stem.removesuffix("_labels"),)  # as DeepEthogram names them
    for label, flags in _behaviours(source, table, records).items():
        entry.partial |= -1 in flags
        marked = [index for index, flag in enumerate(flags) if flag == 1]
        # Along a run of frames, the frame number less the position in `marked` stays the same.
        for _, run in itertools.groupby(enumerate(marked), lambda p: frames[p[1]] - step * p[0]):
            indices = [index for _, index in run]
            start, end = frames[indices[0]], frames[indices[-1]] + step
            entry.add(start / source.rate, end / source.rate, label, rows[indices[0]].place)
    return [entry]


def _table(source: Source) -> Table | None:
    def fits(header: Sequence[str]) -> bool:
        # The frames' column is at either end. Beside it, a title row would have no name.
        return any(
            ends[0] in _NUMBERING and any(map(str.isalpha, "".join(ends[1:2])))
            for ends in (header, header[::-1] if all(header[:-1]) and header[2:] else header)
        )

    return find_table(source.path, source.text, fits)


def _behaviours(
    source: Source, table: Table, records: Sequence[tuple[int, list[str]]]
) -> dict[str, list[int]]:
    """The last columns, back to the first that holds measurements."""
    found: dict[str, list[int]] = {}
    at = table.frame_position()
    for index in reversed([i for i, name in enumerate(table.titles) if name and i != at]):
        title = table.titles[index]
        flags = [_FLAG.fullmatch(cells[index]) for _, cells in records]
        others = [record for record, flag in zip(records, flags, strict=True) if not flag]
        if not found and not any(flags):
            notice(f"{source.path}: the column {title!r} holds no 0 or 1, and is left out.")
            continue
        if found and len({cells[index] for _, cells in others}) > 1:
            notice(
                f"{source.path}: the behaviours are taken to be {listed(reversed(found), 10)}, "
                f"and the columns up to {title!r} to be measurements."
            )
            break
        if others:
            line, cells = others[0]
            raise source.error(
                line, f"{title!r} is {cells[index]!r}. Give 1, 0, or -1 for not yet labelled."
            )
        if title in found:
            raise source.error(table.line, f"two columns are {title!r}. Rename one.")
        found[title] = [int(flag[1] or bool(flag[2])) for flag in flags if flag]
    if not found:
        raise source.error(table.line, "no column holds only 0 and 1. Give one for each behaviour.")
    return found
