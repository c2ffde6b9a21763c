"""Arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from actline.errors import InputError

Data = Annotated[Path, Argument(metavar="DATA", help="A dataset folder.")]
Model = Annotated[Path, Argument(metavar="MODEL", help="A model folder, or a run.")]

Json = Annotated[bool, Option("--json", help="Print one JSON document and nothing else.")]
Device = Annotated[
    str | None, Option(metavar="NAME", help="auto (the default), cpu, cuda, cuda:N or mps.")
]
TensorBoard = Annotated[
    bool, Option("--tensorboard", help="Also write losses and scores for TensorBoard.")
]
Workers = Annotated[
    int | None,
    Option(metavar="N", help="Work in N processes, each with a GPU or its share of the cores."),
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Work on a Dask cluster, as tcp://HOST:8786.")
]
ModelFold = Annotated[
    int | None,
    Option(metavar="N", help="Which fold's model of a run. Default: the final one, or the first."),
]
Decoder = Annotated[
    str | None,
    Option(
        metavar="NAME", help="argmax, tau-norm, ncm, sncm, viterbi or filter. Default: its own."
    ),
]

Fps = Annotated[
    float | None,
    Option(metavar="RATE", help="The rate of files that count frames. It never resamples."),
]
Extractor = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="For videos: a Hugging Face image model or its folder, or builtin. "
        "Default: facebook/dinov2-small.",
    ),
]
SampleFps = Annotated[
    float | None,
    Option(metavar="RATE", help="The rate to read videos at. Default: what the steps need."),
]
Background = Annotated[
    list[str] | None,
    Option(metavar="LABEL", help="Left out of edit and F1; may be repeated. Default: background."),
]
NoBackground = Annotated[bool, Option("--no-background", help="Score every label as a step.")]
Gaps = Annotated[
    str | None,
    Option(metavar="MEANING", help="What has no annotation is: background (default), unlabelled."),
]
Groups = Annotated[
    str | None,
    Option(metavar="REGEX", help="Takes a person or place from each id; drawn folds split none."),
]
Tail = Annotated[
    list[str] | None,
    Option(metavar="LABEL", help="A tail class; may be repeated. Default: those under the mean."),
]

Track = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="The tier or subject to read; repeat it to join several."),
]
Recording = Annotated[
    str | None, Option(metavar="ID", help="One recording of a file that holds several.")
]
Overlaps = Annotated[
    str | None,
    Option(metavar="RULE", help="Settles overlapping segments: later, earlier or combine."),
]
Points = Annotated[
    str | None,
    Option(metavar="MEANING", help="Point events are: tags (default), or the starts of steps."),
]
WRITTEN_FORMATS = "csv, json, elan, boris, label-studio, srt, webvtt or frames"

End = Annotated[
    str | None, Option(metavar="RULE", help="Where the last segment ends: T (the default) or T-1.")
]
Aggregation = Annotated[
    str | None, Option(metavar="RULE", help="pooled (the default) or per-recording.")
]
CoveredOnly = Annotated[
    bool, Option("--covered-only", help="Skip the frames that a forecast doesn't reach.")
]
Observe = Annotated[
    str | None,
    Option(metavar="FRACTIONS", help="The observed shares of a recording. Default: 0.2,0.3."),
]
LengthUnknown = Annotated[
    bool,
    Option("--length-unknown", help="Cut on a clock and forecast in seconds, as users do."),
]
ObservedFrom = Annotated[
    Path | None,
    Option(metavar="DIR", help="Test on a recogniser's labels, from DIR/observed-0.2.csv etc."),
]


def data_options(
    fps: float | None,
    background: list[str] | None,
    no_background: bool,
    gaps: str | None,
    groups: str | None,
    tail: list[str] | None,
) -> dict[str, Any]:
    """The dataset flags that were given."""
    if background and no_background:
        raise InputError("--background and --no-background contradict each other. Give one.")
    labels = () if no_background else background or None
    return given(fps=fps, background=labels, gaps=gaps, groups=groups, tail=tail or None)


def reading(track: list[str] | None, overlaps: str | None, points: str | None) -> dict[str, Any]:
    """The flags that were given on how to read annotation files."""
    return given(track=track or None, overlaps=overlaps, points=points)


def video(extractor: str | None, sample_fps: float | None) -> dict[str, Any]:
    """The flags that were given on how to read videos."""
    return given(extractor=extractor, sample_fps=sample_fps)


def given(**flags: Any) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def fractions(text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"--observe takes fractions such as 0.2,0.3, not {text!r}.") from None
