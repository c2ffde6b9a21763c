"""Annotation files in and out. A format is one module and one line of `FORMATS`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from actline.errors import InputError
from actline.files import StrPath, read_text, write_text
from actline.formats import frame_labels, mstcn_results, segments_csv
from actline.formats.annotation import UNSTATED_FPS, Annotation
from actline.timeline import Timeline, frame_count, rate_needed


@dataclass(frozen=True)
class Format:
    recognises: Callable[[str], bool]
    read: Callable[[Path, str, float], Annotation]
    write: Callable[[Timeline, float], str] | None = None
    suffix: str | None = None  # of the files that we write
    counts_frames: bool = False


# Tried in order, so the formats that are surest of themselves come first.
FORMATS = {
    "mstcn": Format(mstcn_results.recognises, mstcn_results.read, counts_frames=True),
    "csv": Format(segments_csv.recognises, segments_csv.read, segments_csv.write, ".csv"),
    "frames": Format(
        frame_labels.recognises, frame_labels.read, frame_labels.write, ".txt", counts_frames=True
    ),
}


def read_timeline(path: StrPath, *, fps: float | None = None) -> Timeline:
    """Read an annotation file, recognised by its content. `fps` is for files that count frames."""
    annotation = read_annotation(Path(path), fps)
    if annotation.per_frame and fps is None:
        raise rate_needed(f"{path} counts frames, so reading it in seconds")
    return annotation.timeline


def write_timeline(timeline: Timeline, path: StrPath, *, fps: float | None = None) -> None:
    """Write `.csv` (start,end,label in seconds) or `.txt` (a label for each frame, at `fps`)."""
    path = Path(path)
    chosen = format_to_write(path)
    if chosen.counts_frames:
        if fps is None:
            raise rate_needed(f"Writing a label for each frame to {path}")
        frame_count(timeline.duration, fps)
    assert chosen.write is not None
    write_text(path, chosen.write(timeline, fps or UNSTATED_FPS))


def read_annotation(path: Path, fps: float | None) -> Annotation:
    text = read_text(path)
    if not text.strip():
        raise InputError(f"{path} is empty. Fill it in, or remove it.")
    for candidate in FORMATS.values():
        # Any text passes for a list of labels, so a file that says it is something else doesn't.
        if candidate is FORMATS["frames"] and path.suffix.lower() in _NEVER_LABEL_LISTS:
            continue
        if candidate.recognises(text):
            return candidate.read(path, text, fps or UNSTATED_FPS)
    first_line = text.strip().partition("\n")[0][:60]
    raise InputError(
        f"{path} is in no format that actline reads: it begins {first_line!r}. "
        "Give a table with the header "
        "start,end,label and times in seconds, or a .txt file with one label for each frame."
    )


def format_to_write(path: Path) -> Format:
    by_suffix = {f.suffix: f for f in FORMATS.values() if f.suffix}
    if path.suffix.lower() not in by_suffix:
        raise InputError(
            f"{path}: can't tell which format to write. End the name in {' or '.join(by_suffix)}."
        )
    return by_suffix[path.suffix.lower()]


_NEVER_LABEL_LISTS = {".csv", ".tsv", ".json", ".xml", ".eaf", ".boris", ".srt", ".vtt", ".md"}
