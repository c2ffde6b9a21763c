"""`actline segment`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from actline.cli import options as o
from actline.cli.show import printable, show_json, show_timeline
from actline.drawing.palette import Palette
from actline.errors import InputError, counted, listed, log

if TYPE_CHECKING:
    from actline.data.recording import Recording
    from actline.timeline import Timeline
    from actline.training.card import Card


def segment(
    model: o.Model,
    inputs: Annotated[
        list[Path],
        Argument(metavar="INPUT...", help="Videos or feature files, or folders of them."),
    ],
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="OUT",
            help="An .html page, a .csv, .json, .eaf, .boris, .srt, .vtt or .txt, or a folder.",
        ),
    ] = None,
    to: Annotated[
        str | None,
        Option(metavar="FORMAT", help=f"{o.WRITTEN_FORMATS}. Default: by the suffix, or csv."),
    ] = None,
    decoder: o.Decoder = None,
    fold: o.ModelFold = None,
    fps: o.Fps = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Turn recordings into timelines."""
    from actline.data.footage import report_broken
    from actline.runs.load import load, model_folders
    from actline.runs.timeline_files import output_paths, write_prediction
    from actline.segment.segmenter import Segmenter
    from actline.training.extraction import extract
    from actline.video.probe import BrokenVideo

    loaded = load(model, fold=fold, device=device or "auto")
    segmenter = loaded if isinstance(loaded, Segmenter) else loaded.segmenter
    if segmenter is None:
        raise InputError(
            f"{model} is a forecaster that holds no segmenter. Use `actline forecast`, or give a "
            "segmenter."
        )
    opened, broken = [], {}
    for file in _input_files(inputs):
        try:
            opened.append((file, segmenter._card.recording_of(file, fps)))
        except BrokenVideo as error:
            broken[str(file)] = error
    paths: dict[str, Path] = {}
    is_page = output is not None and _is_page(output, to)
    if output is not None and opened and not is_page:
        paths = output_paths(output, [recording for _, recording in opened], to, len(broken))
    if decoder is not None:
        segmenter._trained.check_decoder(decoder)  # before an extraction that may take hours
    broken |= extract((recording._features for _, recording in opened), device or "auto")
    opened = [(file, recording) for file, recording in opened if str(file) not in broken]
    if not opened and len(broken) == 1:
        raise next(iter(broken.values()))
    report_broken([str(error) for error in broken.values()])

    recordings = [recording for _, recording in opened]
    timelines = [segmenter._timeline(recording, decoder) for recording in recordings]
    videos = _videos_of(opened) if output else []
    if paths:
        for recording, timeline, video in zip(recordings, timelines, videos, strict=True):
            write_prediction(
                timeline, recording, video, segmenter._card, paths[recording.id], to, fps
            )
    if output is not None and is_page and opened:
        folder = model_folders(model, fold)[-1]
        _write_page(output, model, folder, segmenter._card, recordings, timelines, videos)
    if output is not None:
        log.info("Wrote %s to %s", counted(len(timelines), "timeline"), output)
    if as_json:
        show_json({"recordings": list(map(_document, recordings, timelines))})
    elif output is None:
        palette = Palette(segmenter.classes, segmenter._card.background)
        for recording, timeline in zip(recordings, timelines, strict=True):
            if len(recordings) > 1:
                print(printable(f"# {recording.id}"))
            show_timeline(timeline, palette, in_frames=recording.fps is None)
    if broken:
        raise InputError(
            f"{counted(len(broken), 'video')} could not be read: {listed(broken, 20)}. "
            "Replace or remove each."
        )


def _input_files(inputs: Sequence[Path]) -> list[Path]:
    """Of a folder, its videos, since annotations may lie beside them; or else its features."""
    from actline.data.feature_files import feature_files
    from actline.files import visible_files
    from actline.video.probe import is_video

    files = []
    for path in inputs:
        found = [path]
        if path.is_dir():
            inside = visible_files(path)
            found = [*filter(is_video, inside)] or [*feature_files(inside).values()]
        if not found:
            raise InputError(f"{path} holds no video or feature file. Give some, or their folder.")
        files += found
    return files


def _videos_of(opened: Sequence[tuple[Path, "Recording"]]) -> list[Path | None]:
    """Each video itself, or that of a dataset's feature file, for a tool or a page to open."""
    from actline.data.videos import find_videos
    from actline.video.probe import is_video

    files = [(file.absolute(), recording.id) for file, recording in opened]
    folders = {file.parent for file, _ in files if file.parent.name == "features"}
    beside = {folder: find_videos(folder.parent) for folder in folders}
    return [file if is_video(file) else beside.get(file.parent, {}).get(id) for file, id in files]


def _is_page(output: Path, to: str | None) -> bool:
    from actline.report.page import SUFFIXES

    is_page = output.suffix.lower() in SUFFIXES and not output.is_dir()
    if is_page and to is not None:
        raise InputError(
            f"--to {to} writes annotation files, and {output} is a page. Change either."
        )
    return is_page


def _write_page(
    output: Path,
    model: Path,
    folder: Path,
    card: "Card",
    recordings: Sequence["Recording"],
    timelines: Sequence["Timeline"],
    videos: Sequence[Path | None],
) -> None:
    """`folder` is the model folder that `model` stands for."""
    from actline.report.page import write_page
    from actline.report.review import Review, Segmented
    from actline.runs.orders import read_orders

    review = Review(
        model=model.resolve().name,
        recordings=[*map(Segmented, (r.id for r in recordings), timelines, videos)],
        classes=card.classes,
        background=card.background,
        orders=read_orders(folder.resolve().parent),
        in_frames=recordings[0].fps is None,
    )
    write_page(review.page(output), output)


def _document(recording: "Recording", timeline: "Timeline") -> dict[str, Any]:
    from actline.timeline import frame_at

    fps = recording.fps
    segments = [
        {
            "label": s.label,
            "start": fps and s.start,
            "end": fps and s.end,
            "start_frame": frame_at(s.start, recording._rate),
            "end_frame": frame_at(s.end, recording._rate),
            "confidence": s.confidence,
        }
        for s in timeline
    ]
    return {"id": recording.id, "fps": fps, "segments": segments}
