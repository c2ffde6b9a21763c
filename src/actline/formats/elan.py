"""ELAN's own files and its tab-delimited export. A tier is a track."""

import dataclasses
import datetime
import itertools
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from actline.errors import InputError, format_count, format_list, notice
from actline.formats.annotation import DEFAULT_TRACK, Annotation, Entry, Event, compose_accents
from actline.formats.media import AUDIO_SUFFIXES, VIDEO_SUFFIXES, base_name, is_url, stem
from actline.formats.source import Source
from actline.formats.table import (
    Row,
    Table,
    as_rows,
    find_table,
    is_total,
    split_records,
    tab_records,
)
from actline.formats.times import CLOCK, TIMECODE, parse_seconds
from actline.formats.writing import (
    MILLISECONDS,
    check_labels,
    find_media,
    on_grid,
    relative_path,
    report_lost_tags,
)

# --- ELAN's .eaf files. A tier is a track.


_SCHEMA = {
    "xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance",
    "xsi:noNamespaceSchemaLocation": "http://www.mpi.nl/tools/elan/EAFv3.0.xsd",
}
# ELAN's own names for media. The system's table differs by machine, and takes .ts for a text.
_MIME_TYPES = dict.fromkeys(AUDIO_SUFFIXES, "audio/*") | {
    ".wav": "audio/x-wav",
    ".mp4": "video/mp4",
    ".mpg": "video/mpeg",
    ".mpeg": "video/mpeg",
    ".mov": "video/quicktime",
    ".qt": "video/quicktime",
}


def is_eaf(source: Source) -> bool:
    return source.xml is not None and source.xml.tag == "ANNOTATION_DOCUMENT"


def read_eaf(source: Source) -> list[Entry]:
    root = source.xml
    assert root is not None
    for header in root.iter("HEADER"):
        if (units := header.get("TIME_UNITS", "milliseconds")) != "milliseconds":
            raise ValueError(f"its times are in {units}, where ELAN writes milliseconds.")
    origins = {
        d.get("MEDIA_URL") or d.get("RELATIVE_MEDIA_URL", ""): float(d.get("TIME_ORIGIN", 0))
        for d in root.iter("MEDIA_DESCRIPTOR")
    }
    videos = [url for url in origins if base_name(url).lower().endswith(VIDEO_SUFFIXES)]
    origin = next((origins[url] for url in (*videos, *origins)), 0.0)
    entry = Entry(media=tuple(url for url, own in origins.items() if url and own == origin))
    if others := [base_name(url) for url in videos if origins[url] != origin]:
        entry.doubt(
            f"times are on the clock of {base_name(videos[0])}, and don't fit "
            f"{format_list(others)}, whose offset differs. To use that, make it the master media "
            "in ELAN."
        )
    spans = _with_references(root, _aligned_spans(root))
    for tier in root.iter("TIER"):
        name = compose_accents(tier.attrib["TIER_ID"].strip())
        entry.tracks[name] = []
        for element in tier.iterfind("ANNOTATION/*"):
            key = element.attrib["ANNOTATION_ID"]
            place = f"tier {name!r}, annotation {key}"
            if key not in spans:
                entry.fault(place, "it has no time. Align it in ELAN, or delete it.")
                continue
            start, end = ((time + origin) / MILLISECONDS for time in spans[key])
            label = (element.findtext("ANNOTATION_VALUE") or "").strip()
            entry.add(start, end, label or name, place, name)
        texts = [
            (a.findtext("ANNOTATION_VALUE") or "").strip() for a in tier.iterfind("ANNOTATION/*")
        ]
        if any(texts) and not all(texts):
            entry.doubt(
                f"the tier {name!r} has {format_count(texts.count(''), 'annotation')} with no "
                "text, labelled with the tier's name. Fill in or delete any that were forgotten.",
                name,
            )
    return [entry]


def _aligned_spans(root: Element) -> dict[str, tuple[float, float]]:
    slots = {s.attrib["TIME_SLOT_ID"]: s.get("TIME_VALUE") for s in root.iter("TIME_SLOT")}
    times = {slot: float(value) for slot, value in slots.items() if value}
    tiers = [
        {
            a.attrib["ANNOTATION_ID"]: (a.attrib["TIME_SLOT_REF1"], a.attrib["TIME_SLOT_REF2"])
            for a in tier.iter("ALIGNABLE_ANNOTATION")
        }
        for tier in root.iter("TIER")
    ]
    # A tier may subdivide slots that only its parent's turn gives a time.
    n_timed = -1
    while n_timed < len(times) < len(slots):
        n_timed = len(times)
        for tier in sorted(tiers, key=len):
            _space_evenly(dict(tier.values()), times)
    return {
        key: (times[first], times[last])
        for tier in tiers
        for key, (first, last) in tier.items()
        if first in times and last in times
    }


def _space_evenly(following: dict[str, str], times: dict[str, float]) -> None:
    """Give a time to each slot that lies between two timed ones along a tier."""
    for first in [slot for slot in following if slot in times]:
        chain = [following[first]]
        while chain[-1] not in times and chain[-1] in following and len(chain) <= len(following):
            chain.append(following[chain[-1]])
        if chain[-1] in times:
            step = (times[chain[-1]] - times[first]) / len(chain)
            times.update({slot: times[first] + step * n for n, slot in enumerate(chain[:-1], 1)})


def _with_references(
    root: Element, spans: dict[str, tuple[float, float]]
) -> dict[str, tuple[float, float]]:
    """The children of one parent on one tier share its span evenly."""
    families: dict[str, list[list[str]]] = defaultdict(list)
    for tier in root.iter("TIER"):
        children = defaultdict(list)
        for child in tier.iter("REF_ANNOTATION"):
            children[child.attrib["ANNOTATION_REF"]].append(child)
        for parent, elements in children.items():
            families[parent].append(_in_order(elements))
    timed = list(spans)
    while timed:
        start, end = spans[parent := timed.pop()]
        for family in families.pop(parent, ()):
            edges = [start + (end - start) * n / len(family) for n in range(len(family))] + [end]
            spans.update({key: (edges[n], edges[n + 1]) for n, key in enumerate(family)})
            timed += family
    return spans


def _in_order(siblings: list[Element]) -> list[str]:
    after = {e.get("PREVIOUS_ANNOTATION"): e.attrib["ANNOTATION_ID"] for e in siblings}
    chain, key = [], None
    while key in after:
        chain.append(key := after.pop(key))
    unchained = len(chain) < len(siblings)
    return [e.attrib["ANNOTATION_ID"] for e in siblings] if unchained else chain


def write_eaf(annotation: Annotation, path: Path, fps: float | None) -> str:
    check_labels(annotation, path, r"[\x00-\x08\x0b-\x1f\ufffe\uffff]", "a control character")
    report_lost_tags(annotation.tags, path, "ELAN has no point events")
    spans = on_grid(annotation, MILLISECONDS, path)
    date = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    root = Element("ANNOTATION_DOCUMENT", _SCHEMA, AUTHOR="", DATE=date)
    root.attrib |= {"FORMAT": "3.0", "VERSION": "3.0"}
    header = SubElement(root, "HEADER", MEDIA_FILE="", TIME_UNITS="milliseconds")
    for location in annotation.media:
        SubElement(header, "MEDIA_DESCRIPTOR", _descriptor(annotation, location, path))
    SubElement(header, "PROPERTY", NAME="lastUsedAnnotationId").text = str(len(spans))
    order = SubElement(root, "TIME_ORDER")
    tier = SubElement(root, "TIER", LINGUISTIC_TYPE_REF="default-lt", TIER_ID=annotation.track)
    for number, (start, end, label) in enumerate(spans, 1):
        slots = {"TIME_SLOT_REF1": f"ts{2 * number - 1}", "TIME_SLOT_REF2": f"ts{2 * number}"}
        for slot, time in zip(slots.values(), (start, end), strict=True):
            SubElement(order, "TIME_SLOT", TIME_SLOT_ID=slot, TIME_VALUE=str(time))
        holder = SubElement(tier, "ANNOTATION")
        element = SubElement(holder, "ALIGNABLE_ANNOTATION", slots, ANNOTATION_ID=f"a{number}")
        SubElement(element, "ANNOTATION_VALUE").text = label
    kind = {"LINGUISTIC_TYPE_ID": "default-lt", "TIME_ALIGNABLE": "true"}
    SubElement(root, "LINGUISTIC_TYPE", kind, GRAPHIC_REFERENCES="false")
    ElementTree.indent(root, "    ")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _descriptor(annotation: Annotation, location: str, path: Path) -> dict[str, str]:
    """A file that isn't on this machine is looked for beside the .eaf."""
    name = base_name(location)
    file = find_media(annotation, location) or (path.parent / name).absolute()
    relative = relative_path(file, path) or name
    return {
        "MEDIA_URL": location if is_url(location) else file.as_uri(),
        "MIME_TYPE": _MIME_TYPES.get(file.suffix.lower(), "video/*"),
        "RELATIVE_MEDIA_URL": relative if relative.startswith("../") else f"./{relative}",
    }


# --- ELAN's tab-delimited export, whose user chooses the columns and the formats of their times.


Records = Sequence[tuple[int, list[str]]]

_MEDIA_LINE = re.compile(r'"?#(\S.*?) -- offset: (-?\d+)(?:.*ms per sample: ([\d.]+))?')
_TIME_TITLE = re.compile(r"(begin_time|end_time|duration)_(hh_mm_ss_ms|ss_msec|msec|pal|ntsc).*")
_CODE_RATES = {"pal": 25.0, "pal_50": 50.0, "ntsc": 30000 / 1001}
_FILE_NAME = re.compile(r".*\.eaf", re.IGNORECASE)
_SAMPLED_ROWS = 60
# How far begin plus duration may be from end, best format first. Codes are read at a made-up rate.
_ROUNDING = {"clock": 0.002, "s": 0.002, "ms": 1.0, "code": 1.0}


@dataclass(frozen=True)
class _Layout:
    columns: dict[str, int]  # start, label, end or duration or both, and perhaps tier and file
    unit: str


def is_tab_export(source: Source) -> bool:
    if _find_titled_table(source) is not None:
        return True
    records = _records(source, _SAMPLED_ROWS)
    has_header = not any(cell[:1].isdecimal() for _, cells in records[:1] for cell in cells)
    return not (source.is_explained or has_header) and _layout(records) is not None


def read_tab_export(source: Source) -> list[Entry]:
    media = [m for line in source.text.split("\n", 20)[:20] if (m := _MEDIA_LINE.match(line))]
    if media and int(media[0][2]):
        notice(
            f"{source.path}: the video is offset by {media[0][2]} ms, and the export doesn't say "
            "whether its times include that. They are read as they stand; the .eaf is safer."
        )
    if media and media[0][3] and source.fps is None:
        source = dataclasses.replace(source, fps=round(1000 / float(media[0][3]), 3))
    table = _find_titled_table(source)
    entries = _read_bare(source) if table is None else _read_titled(source, table)
    if len(entries) == 1:
        entries[0].media = tuple(match[1] for match in media if match[2] == media[0][2])
    return entries or [Entry()]


def _read_bare(source: Source) -> list[Entry]:
    records = _records(source)
    if is_total(records[-1][1]):
        notice(f"{source.path}, line {records[-1][0]}: the row of totals is left out.")
        records = records[:-1]
    layout = _layout(records) or _layout(_records(source, _SAMPLED_ROWS))
    assert layout is not None
    times = [name for name in ("start", "end", "duration") if name in layout.columns]
    if len(times) == 2:
        unit = "milliseconds" if layout.unit == "ms" else "seconds"
        notice(
            f"{source.path} has no header. Its times are read as {' and '.join(times)}, in {unit}."
        )
    body = [
        (line, {name: "".join(cells[i : i + 1]) for name, i in layout.columns.items()})
        for line, cells in records
    ]
    return _by_rows(as_rows(source.path, body, times, None), layout.unit, source.fps)


def _by_rows(rows: Sequence[Row], unit: str, fps: float | None) -> list[Entry]:
    """The layout with a row for each annotation."""
    entries: dict[str | None, Entry] = {}
    for row in rows:
        name, tier = _recording(row), row.cells.get("tier") or DEFAULT_TRACK
        start, end = _span(row, unit, fps)
        entry = entries.setdefault(name, Entry(name))
        entry.add(start, end, row.cells["label"] or tier, row.place, tier)
    return list(entries.values())


def _read_titled(source: Source, table: Table) -> list[Entry]:
    """The layout with a column for each tier."""
    timed = {name: match for name in table.header if (match := _TIME_TITLE.fullmatch(name))}
    formats = [name.removeprefix("begin_time_") for name in timed if name.startswith("begin")]
    chosen = min(formats, key=lambda name: name in _CODE_RATES)
    unit, fps = "ms" if chosen == "msec" else "s", _CODE_RATES.get(chosen)
    words = {"start": "begin_time", "end": "end_time", "duration": "duration"}
    columns = {name: [f"{word}_{chosen}"] for name, word in words.items()} | {"file": ["file"]}
    if not table.has([*columns["end"], *columns["duration"]]):
        raise source.error(table.line, "there is no end time. Export again with End Time ticked.")
    if {"tier", "annotation"} <= {*table.header}:  # the usual layout, under a header that was added
        columns |= {"tier": ["tier"], "label": ["annotation"]}
        rows = table.rows(columns, [*words], grouped=False)
        return _by_rows(rows, unit, fps)
    others = (*timed, "file", "file_path", "")
    tiers = {
        i: compose_accents(t) for i, t in enumerate(table.titles) if table.header[i] not in others
    }
    entries: dict[str | None, Entry] = {}
    cells_on = dict(table.records())
    for row in table.rows(columns, [*words], grouped=False):
        start, end = _span(row, unit, fps)
        name = _recording(row)
        entry = entries.setdefault(name, Entry(name, tracks={tier: [] for tier in tiers.values()}))
        for index, tier in tiers.items():
            if label := cells_on[row.line][index]:
                entry.add(start, end, label, row.place, tier)
    for entry in entries.values():
        entry.tracks = {tier: _without_repeats(events) for tier, events in entry.tracks.items()}
    return list(entries.values())


def _recording(row: Row) -> str | None:
    """An export of many files names each row's own."""
    return stem(row.cells["file"]) if row.cells.get("file") else None


def _span(row: Row, unit: str, fps: float | None) -> tuple[float, float]:
    # ELAN's NTSC code drops frames, though it is written with a colon.
    cells = {
        name: code.expand(r"\1:\2:\3;\5") if (code := TIMECODE.fullmatch(cell)) else cell
        for name, cell in row.cells.items()
    }
    row = dataclasses.replace(row, cells=cells)
    start = row.seconds("start", unit, fps)
    if "end" in cells:
        return start, row.seconds("end", unit, fps)
    return start, round(start + row.seconds("duration", unit, fps), 9)


def _without_repeats(events: list[Event]) -> list[Event]:
    """ELAN repeats a value on the rows of other tiers' annotations that lie within it."""
    kept: list[Event] = []
    for event in sorted(events, key=lambda event: (event.start, -event.end)):
        if not (kept and kept[-1].label == event.label and event.end <= kept[-1].end):
            kept.append(event)
    return kept


def _find_titled_table(source: Source) -> Table | None:
    def fits(header: Sequence[str]) -> bool:
        return any(n.startswith("begin") and _TIME_TITLE.fullmatch(n) for n in header)

    return find_table(source.path, source.text, fits)


def _records(source: Source, most: int | None = None) -> Records:
    lines = [(n, line) for n, line in source.lines(most) if not _MEDIA_LINE.match(line)]
    if any("\t" in line for _, line in lines):
        return tab_records(lines)
    delimiter = ";" if lines and lines[0][1].count(";") > 2 else ","
    try:
        return [next(split_records(source.path, line, delimiter, n)) for n, line in lines]
    except InputError:
        if most is None:
            raise
        return []


def _layout(records: Records) -> _Layout | None:
    """Up to two columns of names, then begin, end and duration in each format, then the text."""
    width = max((len(cells) for _, cells in records), default=0)
    if width < 3:
        return None
    columns = list(itertools.zip_longest(*(cells for _, cells in records), fillvalue=""))
    kinds = [_kind(column) for column in columns]
    for n_times, n_formats, first in itertools.product((3, 2), (4, 3, 2, 1), (2, 1, 0)):
        text = first + n_times * n_formats
        block = kinds[first:text]
        formats = block[:n_formats]
        # Where no annotation has text, an editor may have trimmed the tab that ends each line.
        is_trimmed = text == width and n_times == 3 and kinds[0] == "text"
        if (text >= width and not is_trimmed) or "text" in block or len(set(formats)) < n_formats:
            continue
        if set(kinds[:first]) - {"text", "ms"}:  # a name may be a whole number, but not a time
            continue
        # A spreadsheet drops the .000 of whole seconds.
        if block != formats * n_times and not (n_formats == 1 and set(block) == {"s", "ms"}):
            continue
        best = formats.index(min(formats, key=[*_ROUNDING].index))
        at = [first + best + n * n_formats for n in range(n_times)]
        unit = "ms" if {kinds[index] for index in at} == {"ms"} else "s"
        names = _time_names(
            [[_rough_time(cell) for cell in columns[i]] for i in at], unit, _ROUNDING[formats[best]]
        )
        files = [i for i in range(text + 1, width) if all(map(_FILE_NAME.fullmatch, columns[i]))]
        # Two times prove little, so the rest must look like ELAN's too.
        unexplained = [i for i in range(text + 1, width) if any(columns[i]) and i not in files]
        is_named = first > 0 and kinds[0] == "text"
        is_on_a_clock = formats == ["clock"] and CLOCK.fullmatch(columns[0][0])  # with no header
        stray = unexplained or not (n_formats > 1 or is_named or is_on_a_clock)
        if names and not (n_times == 2 and stray):
            found = dict(zip(names, at, strict=True)) | {"label": text}
            found |= ({"tier": 0} if first else {}) | ({"file": files[0]} if files else {})
            return _Layout(found, unit)
    return None


def _kind(column: Sequence[str]) -> str:
    """What most of its cells hold, so that a mistyped one is later named with its line."""
    patterns = {
        "clock": CLOCK,
        "code": TIMECODE,
        "number": re.compile(r"\d+([.,]\d+(E[+-]?\d+)?)?"),
    }
    kinds = (next((k for k, p in patterns.items() if p.fullmatch(c)), "text") for c in column)
    kind = Counter(kinds).most_common(1)[0][0]
    if kind != "number":
        return kind
    return "s" if any(re.match(r"\d+[.,]\d", cell) for cell in column) else "ms"


def _rough_time(cell: str) -> float:
    try:
        return parse_seconds(cell.replace(",", "."), fps=100)
    except ValueError:
        return 0.0


def _time_names(times: list[list[float]], unit: str, slack: float) -> tuple[str, ...]:
    rows = list(zip(*times, strict=True))
    if len(times) == 3:
        add_up = (
            statistics.median(abs(begin + length - end) for begin, end, length in rows) <= slack
        )
        names: tuple[str, ...] = ("start", "end", "duration") if add_up else ()
    else:
        ends_later = 2 * sum(second > begin for begin, second in rows) > len(rows)
        names = ("start", "end" if ends_later else "duration")
    lengths = [row[1] - row[0] if "end" in names else row[1] for row in rows]
    # Whole numbers this small are some other table's seconds or frames.
    return names if statistics.median(lengths) > (99 if unit == "ms" else 0) else ()
