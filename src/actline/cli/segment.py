"""`actline segment`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from actline.cli import options as o
from actline.cli.show import printable, show_json, show_timeline
from actline.errors import InputError, counted, log

if TYPE_CHECKING:
    from actline.data.recording import Recording
    from actline.timeline import Timeline


def segment(
    model: o.Model,
    inputs: Annotated[
        list[Path], Argument(metavar="INPUT...", help="Feature files (.npy), or folders of them.")
    ],
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="OUT",
            help="A .csv, .json, .eaf, .boris, .srt, .vtt or .txt file, or a folder.",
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
    from actline.formats import write_annotation
    from actline.formats.annotation import Annotation
    from actline.runs.load import load
    from actline.segment.segmenter import Segmenter

    loaded = load(model, fold=fold, device=device or "auto")
    segmenter = loaded if isinstance(loaded, Segmenter) else loaded.segmenter
    if segmenter is None:
        raise InputError(
            f"{model} is a forecaster that holds no segmenter. Use `actline forecast`, or give a "
            "segmenter."
        )
    files = _feature_files(inputs)
    recordings = [segmenter._card.recording_of(path, fps) for path in files]
    paths = [] if output is None else _output_paths(output, recordings, to)

    timelines = [segmenter._timeline(recording, decoder) for recording in recordings]
    for path, file, recording, timeline in zip(paths, files, recordings, timelines, strict=False):
        annotation = Annotation(
            timeline,
            counts_frames=recording.fps is None,
            recording=recording.id,
            media=_media_of(file),
            classes=segmenter._card.classes,
        )
        write_annotation(annotation, path, recording.fps, to)
    if output is not None:
        log.info("Wrote %s to %s", counted(len(paths), "timeline"), output)
    if as_json:
        show_json({"recordings": list(map(_document, recordings, timelines))})
    elif output is None:
        for recording, timeline in zip(recordings, timelines, strict=True):
            if len(recordings) > 1:
                print(printable(f"# {recording.id}"))
            show_timeline(timeline, in_frames=recording.fps is None)


def _feature_files(inputs: Sequence[Path]) -> list[Path]:
    from actline.files import visible_files

    files = []
    for path in inputs:
        found = [p for p in visible_files(path) if p.suffix == ".npy"] if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path} holds no .npy file. Give feature files, or their folder.")
        files += found
    return files


def _media_of(features: Path) -> tuple[str, ...]:
    """The video of a dataset's feature file, for the annotation tool to open."""
    from actline.data.videos import find_videos

    folder = features.absolute().parent
    video = find_videos(folder.parent).get(features.stem) if folder.name == "features" else None
    return () if video is None else (str(video),)


def _output_paths(output: Path, recordings: Sequence["Recording"], to: str | None) -> list[Path]:
    from actline.data.label_files import LABEL_FOLDERS
    from actline.formats import WRITABLE, format_to_write
    from actline.settings import choose
    from actline.timeline import rate_needed

    has_rate = recordings[0].fps is not None
    chosen = choose("format to write", to or ("csv" if has_rate else "frames"), WRITABLE)
    if output.is_dir() or not output.suffix[1:].isalpha():
        paths = [output / f"{recording.id}{chosen.suffix}" for recording in recordings]
    elif len(recordings) > 1:
        raise InputError(f"{output} can hold one timeline, not {len(recordings)}. Give a folder.")
    else:
        paths = [output]
    if len(set(paths)) < len(paths):
        raise InputError("Two inputs have the same name, and so one output. Give them separately.")
    for path in paths:
        if path.exists() and path.resolve().parent.name in LABEL_FOLDERS:
            raise InputError(f"{path} holds a dataset's labels, which would be lost. Change -o.")
    if format_to_write(paths[0], to) != "frames" and not has_rate:
        raise rate_needed(f"Writing seconds to {output}")
    return paths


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
