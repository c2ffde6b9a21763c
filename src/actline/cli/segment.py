"""`actline segment`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from actline.cli import options as o
from actline.cli.show import show_json, show_timeline
from actline.drawing.text import printable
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
    from_name: o.FromName = None,
    decoder: o.Decoder = None,
    fold: o.ModelFold = None,
    fps: o.Fps = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Turn recordings into timelines."""
    from actline.formats.saving import check_from_name
    from actline.runs.load import load, model_folders
    from actline.runs.segment_inputs import Inputs
    from actline.runs.timeline_files import output_paths, write_prediction
    from actline.segment.segmenter import Segmenter

    if to is not None and output is None:
        raise InputError("--to chooses the format of -o, which is missing. Add -o OUT.")
    check_from_name(from_name, to)
    loaded = load(model, fold=fold, device=device or "auto")
    segmenter = loaded if isinstance(loaded, Segmenter) else loaded.segmenter
    if segmenter is None:
        raise InputError(
            f"{model} is a forecaster that holds no segmenter. Use `actline forecast`, or give a "
            "segmenter."
        )
    card = segmenter._card
    opened = Inputs(inputs, card, fps)

    # Whatever can be refused is, before an extraction that may take hours.
    paths: dict[str, Path] = {}
    is_page = output is not None and _is_page(output, to)
    if output is not None and opened.recordings and not is_page:
        paths = output_paths(output, opened.recordings, to, len(opened.broken))
        opened.check_spared_by(paths.values())
    if decoder is not None:
        segmenter._trained.check_decoder(decoder)
    opened.extract(device or "auto")

    recordings = opened.recordings
    timelines = [segmenter._timeline(recording, decoder) for recording in recordings]
    if output is not None:
        videos = opened.videos()
        if not is_page:
            for recording, timeline, video in zip(recordings, timelines, videos, strict=True):
                path = paths[recording.id]
                write_prediction(timeline, recording, video, card, path, to, fps, from_name)
        elif recordings:
            folder = model_folders(model, fold)[-1]
            _write_page(output, model, folder, card, recordings, timelines, videos)
        log.info("Wrote %s to %s", counted(len(timelines), "timeline"), output)
    if as_json:
        show_json({"recordings": list(map(_document, recordings, timelines))})
    elif output is None:
        for recording, timeline in zip(recordings, timelines, strict=True):
            if len(recordings) > 1:
                print(printable(f"# {recording.id}"))
            show_timeline(timeline, card, in_frames=recording.fps is None)
    if opened.broken:
        raise InputError(
            f"{counted(len(opened.broken), 'video')} could not be read: "
            f"{listed(opened.broken, 20)}. Replace or remove each."
        )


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
