"""Chooses the format of an annotation file to write, and writes it."""

import contextlib
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from actline.errors import InputError, log, notice
from actline.files import StrPath, user_path, write_text
from actline.formats.annotation import Annotation, Entry
from actline.formats.catalogue import FORMATS, WRITABLE
from actline.formats.media import is_media
from actline.formats.reading import format_of, read_file
from actline.formats.source import Source
from actline.formats.table import format_table
from actline.formats.writing import check_labels, report_lost_tags
from actline.limits import MAX_LABEL_LENGTH, MAX_SECONDS, MAX_SEGMENTS, check_limit
from actline.settings import Rate, check_value, choose
from actline.timeline import Timeline, rate_needed

# As with a video, `--to` must not write annotations under such a name.
_OTHER_TYPES = (
    *(".npy", ".npz", ".h5", ".hdf5", ".mat", ".parquet", ".pkl", ".xlsx", ".xls", ".ods"),
    *(".pt", ".pth", ".ckpt", ".safetensors", ".onnx", ".zip", ".tar", ".gz", ".tgz", ".7z"),
    *(".png", ".jpg", ".jpeg", ".svg", ".pdf", ".docx", ".html", ".htm", ".h264", ".h265"),
)
_TEXT_TYPES = (
    *(chosen.suffix for chosen in WRITABLE.values()),
    *(".tsv", ".jsonl", ".xml", ".toml", ".yaml", ".yml", ".md", ".tex", ".log"),
)


def write_timeline(
    timeline: Timeline,
    path: StrPath,
    *,
    fps: float | None = None,
    to: str | None = None,
    from_name: str | None = None,
) -> None:
    """Write a timeline as an annotation file.

    Args:
        timeline: The timeline.
        path: The file. Its suffix chooses the format, and `.txt` means a label for each frame.
        fps: The frames a second, for a format that counts frames.
        to: The name of a format, such as "elan", to use whatever the suffix is.
        from_name: For Label Studio, the name of the project's TimelineLabels tag.

    Example:
        `actline.write_timeline(timeline, "tea.eaf")`
    """
    if not isinstance(timeline, Timeline):
        raise InputError(f"write_timeline takes a Timeline first, not a {type(timeline).__name__}.")
    check_from_name(from_name, to)
    write_annotation(Annotation(timeline, from_name=from_name), user_path(path), fps, to)


def check_from_name(from_name: str | None, to: str | None) -> None:
    if from_name is None:
        return
    if to != "label-studio":
        raise InputError(
            "`from_name` is for Label Studio. Add `to='label-studio'`, or leave it out."
        )
    if not check_value(from_name, str, "`from_name`").strip():
        raise InputError("`from_name` is empty. Give the name of the project's TimelineLabels tag.")


def write_annotation(annotation: Annotation, path: Path, fps: float | None, to: str | None) -> None:
    """With no rate, labels that count frames can still be written as frames, and nothing else."""
    name = format_to_write(path, to)
    if check_value(fps, Rate | None, "`fps`") is None:
        if name == "frames" and annotation.in_seconds:
            raise rate_needed(f"Writing a label for each frame to {path}")
        if name != "frames" and not annotation.in_seconds:
            raise rate_needed(f"Writing seconds to {path}")
    _check_limits(annotation, path)
    if path.is_file():
        _check_replaceable(path)
    if name == "frames":
        report_lost_tags(annotation.tags, path, "it has only a label for each frame")
    write = FORMATS[name].write
    assert write is not None
    text = write(annotation, path, fps)
    if name == "frames" and text and not _passes_for_frames(path, text):
        notice(
            f"{path} has labels that look like another format's lines, and actline won't read it "
            "back as a label a frame. A .csv has no such trouble."
        )
    write_text(path, text)


def write_annotations(annotations: Sequence[Annotation], path: Path) -> None:
    """Write many recordings as one table, which reads back as they were."""
    has_confidence = any(s.confidence is not None for a in annotations for s in a.timeline)
    rows: list[Sequence[str | float]] = []
    for annotation in annotations:
        _check_limits(annotation, path)
        check_labels(annotation, path, r"[\0\r]", "a control character")
        own: list[list[Any]] = [[tag.time, tag.time, tag.label, ""] for tag in annotation.tags]
        for s in annotation.timeline:
            own.append([s.start, s.end, s.label, "" if s.confidence is None else s.confidence])
        own.sort(key=lambda row: row[:2])
        rows += [[annotation.recording or "", *row[: 3 + has_confidence]] for row in own]
    write_table(
        path, ["recording", "start", "end", "label", *["confidence"] * has_confidence], rows
    )


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[str | float]]) -> None:
    """Write a CSV file about many recordings."""
    if path.is_file():  # it may replace an earlier one of its kind, but not somebody's project
        with path.open("rb") as file:
            if not file.readline(10_000).startswith(",".join(header[:4]).encode()):
                _check_replaceable(path)
    # The header goes in as a row, since it may hold a user's text and only rows are guarded.
    write_text(path, format_table([], [header, *rows])[1:])


def format_to_write(path: Path, to: str | None) -> str:
    suffix = path.suffix.lower()
    implied = next((name for name, chosen in WRITABLE.items() if chosen.suffix == suffix), None)
    if is_media(path.name) or suffix in _OTHER_TYPES:
        raise InputError(f"{path} can't hold annotations. Give a name such as {path.stem}.csv.")
    if to is not None:
        own = choose("format to write", to, WRITABLE).suffix
        if implied not in (None, "frames") and own != suffix:
            raise InputError(
                f"`to='{to}'` writes {own} files, and {path} is not one. Change either."
            )
        return to
    if implied is None:
        suffixes = ", ".join(sorted({str(chosen.suffix) for chosen in WRITABLE.values()}))
        raise InputError(
            f"{path}: can't tell which format to write. End the name in one of {suffixes}, "
            "or name the format with `to`."
        )
    return implied


def looks_like_a_file(path: Path) -> bool:
    """Whether the name ends as a known type of file does. `lr0.01` and `run.v2` don't."""
    return is_media(path.name) or path.suffix.lower() in (*_OTHER_TYPES, *_TEXT_TYPES)


def _passes_for_frames(path: Path, text: str) -> bool:
    """It is the one format that has no mark of its own."""
    with contextlib.suppress(InputError):
        return format_of(Source(path, text, None)) == "frames"
    return False


def _check_limits(annotation: Annotation, path: Path) -> None:
    """What is written must read back."""
    where, end = f"The timeline for {path}", math.ceil(annotation.timeline.duration)
    check_limit(where, end, MAX_SECONDS, "seconds", "Check that its times are in seconds.")
    check_limit(where, len(annotation.timeline), MAX_SEGMENTS, "segments", "Split it.")
    longest = max(map(len, annotation.labels), default=0)
    check_limit(where, longest, MAX_LABEL_LENGTH, "characters in a label", "Shorten that.")


def _check_replaceable(path: Path) -> None:
    """actline writes one track of one recording, so a file with more is somebody's project."""
    entries: Sequence[Entry] = ()
    was_disabled, log.disabled = log.disabled, True  # its notices are about a file that will go
    try:
        with contextlib.suppress(InputError):
            entries = read_file(path, 24).entries  # any rate will do
    finally:
        log.disabled = was_disabled
    if sum(bool(entry.tracks[name]) for entry in entries for name in entry.main_tracks) > 1:
        raise InputError(
            f"{path} holds several recordings or tracks, which would be lost. Write a new file."
        )


def check_output_folder(path: Path | None) -> None:
    """Refuse to make a folder that is named like a file."""
    if path is not None and looks_like_a_file(path) and not path.is_dir():
        raise InputError(
            f"{path} is named like a {path.suffix} file, but a folder is written there. Give a "
            f"folder's name, such as {path.with_suffix('')}."
        )
