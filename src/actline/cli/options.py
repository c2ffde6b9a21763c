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
Recording = Annotated[
    str | None, Option(metavar="ID", help="One recording of a file that holds several.")
]
WRITTEN_FORMATS = "csv, json, elan, boris, label-studio, srt, webvtt or frames"
FromName = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="For Label Studio, the name of the project's TimelineLabels tag. Default: as in the "
        "annotations, or videoLabels.",
    ),
]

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


def check_folder(path: Path | None) -> Path | None:
    """The callback of every flag that names a folder to write."""
    from actline.formats.saving import looks_like_a_file

    if path is not None and looks_like_a_file(path) and not path.is_dir():
        raise InputError(
            f"{path} is named like a {path.suffix} file, but a folder is written there. Give a "
            f"folder's name, such as {path.with_suffix('')}."
        )
    return path


def given(**flags: Any) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def fractions(text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"--observe takes fractions such as 0.2,0.3, not {text!r}.") from None
