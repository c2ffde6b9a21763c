"""The most that actline reads. Each lies well above what users bring; docs/limits.md lists them."""

from typing import Any

from actline.errors import InputError

MEBIBYTE = 1 << 20

MAX_FILE_BYTES = 2048 * MEBIBYTE  # of a table of features, or of the array in a .npz
MAX_TEXT_BYTES = 512 * MEBIBYTE  # of any other text
MAX_DOCUMENT_BYTES = 256 * MEBIBYTE  # of JSON or XML, and of what gzip or a workbook unpacks to
MAX_DEPTH = 100  # of nesting in JSON, XML or TOML
MAX_ROWS = 5_000_000  # of a table of annotations
MAX_CELLS = 10_000_000  # of a workbook

MAX_SEGMENTS = 1_000_000  # in one track of one recording, with its tags
MAX_AT_ONCE = 1000  # segments that overlap at one moment
MAX_LABEL_LENGTH = 10_000
MAX_CLASSES = 10_000
MAX_TASK_STEPS = 1000  # of a procedure's task, whose rules of order grow with their square

MAX_FRAMES = 100_000_000  # of a recording: over a month at 30 fps
MAX_TOTAL_FRAMES = 500_000_000  # of a dataset, or of all that is scored at once
MAX_SECONDS = MAX_FRAMES  # no lower, since frames with no rate are held as seconds
MIN_FPS, MAX_FPS = 1e-6, 1_000_000
MAX_WIDTH = 100_000  # features in a frame
MAX_WEIGHTS = 1_000_000_000  # of a network
MAX_RUNS = 100_000  # of a sweep, for each fold
MAX_LINE_LENGTH = 4_000_000  # of features from a pipe, which may never end a line

MAX_VIDEO_DAYS = 7
MAX_PIXELS = 100_000_000  # in a picture: three times 8K
MIN_SAMPLE_FPS, MAX_SAMPLE_FPS = 0.001, 10_000
MAX_EXTRACTOR_SIDE = 2048  # pixels, of the square that an image model sees
MAX_PAUSE_S = 3600  # between a camera's pictures; each frame of it is filled in


def check_limit(where: object, number: int, most: int, what: str, remedy: str) -> None:
    if number > most:
        raise InputError(
            f"{where} has more than {most:,} {what}, which is actline's limit. {remedy}"
        )


def check_size(where: object, n_bytes: int, most: int, what: str = "of data") -> None:
    remedy = "Check that it is the right file, or split it by recording."
    check_limit(where, -(-n_bytes // MEBIBYTE), most // MEBIBYTE, f"MiB {what}", remedy)


def check_totals(where: object, n_classes: int, n_frames: int) -> None:
    """Of many recordings, before any is laid out frame by frame."""
    remedy = "Check that the labels are steps, and not free text or numbers."
    check_limit(where, n_classes, MAX_CLASSES, "classes", remedy)
    remedy = "Check the rate and that times are in seconds, or take fewer recordings."
    check_limit(where, n_frames, MAX_TOTAL_FRAMES, "frames in all", remedy)


def check_depth(where: object, document: Any) -> None:
    """Of parsed JSON, TOML or XML, so that nothing which walks it runs out of stack."""
    level = [document]
    for _ in range(MAX_DEPTH + 1):
        nested = (part for part in level if not isinstance(part, str) and hasattr(part, "__len__"))
        level = [x for part in nested for x in (part.values() if isinstance(part, dict) else part)]
        if not level:
            return
    raise too_deep(where)


def too_deep(where: object) -> InputError:
    return InputError(
        f"{where} has more than {MAX_DEPTH} levels of nesting, which is actline's limit. "
        "Check that it is the right file."
    )
