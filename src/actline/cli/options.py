"""Arguments and flags that several commands share."""

import functools
import inspect
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from actline.errors import InputError

Data = Annotated[Path, Argument(metavar="DATA", help="A dataset folder.")]
Model = Annotated[Path, Argument(metavar="MODEL", help="A model folder, or a run.")]

Json = Annotated[bool, Option("--json", help="Print one JSON document and nothing else.")]
Playable = Annotated[
    bool,
    Option("--playable", help="For a page, make copies of the videos that browsers can't play."),
]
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
Lag = Annotated[
    float | None,
    Option(
        metavar="SECONDS", help="For a causal model: how long a label may wait for later frames."
    ),
]
DECODER_NAMES = "argmax, tau-norm, ncm, sncm, viterbi, filter or smoother"
Decoder = Annotated[str | None, Option(metavar="NAME", help=f"{DECODER_NAMES}. Default: its own.")]

Fps = Annotated[
    float | None,
    Option(metavar="RATE", help="Frames a second. Only files with a clock are resampled to it."),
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


def keep_given(**flags: Any) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def parse_fractions(text: str | None, flag: str = "--observe") -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"{flag} takes fractions such as 0.2,0.3, not {text!r}.") from None


# --- The flags on how to read a dataset, which reach a command as one dict of those given.


DataFlags = dict[str, Any]
_Command = Callable[..., None]


def _flag(name: str, kind: Any, metavar: str, help: str) -> inspect.Parameter:
    return _parameter(name, Annotated[kind | None, Option(metavar=metavar, help=help)])


def _parameter(name: str, annotation: Any, default: Any = None) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=annotation)


RATE = [_parameter("fps", Fps)]
VIDEO = [
    _flag(
        "extractor",
        str,
        "NAME",
        "For videos: a Hugging Face image model or its folder, or builtin. "
        "Default: facebook/dinov2-small.",
    ),
    _flag("sample_fps", float, "RATE", "The rate to read videos at. Default: what the steps need."),
    _flag("detail", str, "LEVEL", "How closely an image model looks: fast (default) or full."),
    _flag("crop", str, "L,T,R,B", "The region to read, in shares of the picture: 0.5,0,1,0.5."),
]
BACKGROUND = [
    _flag(
        "background",
        list[str],
        "LABEL",
        "Left out of edit and F1; may be repeated. Default: background.",
    ),
    _parameter(
        "no_background",
        Annotated[bool, Option("--no-background", help="Score every label as a step.")],
        default=False,
    ),
]
GROUPS = [
    _flag("groups", str, "REGEX", "Takes a person or place from each id; drawn folds split none.")
]
SCORING = [
    _flag("gaps", str, "MEANING", "What has no annotation is: background (default), unlabelled."),
    *GROUPS,
    _flag(
        "tail", list[str], "LABEL", "A tail class; may be repeated. Default: those under the mean."
    ),
]
READING = [
    _flag("track", list[str], "NAME", "The tier or subject to read; repeat it to join several."),
    _flag("overlaps", str, "RULE", "Settles overlapping segments: later, earlier or combine."),
    _flag("points", str, "MEANING", "Point events are: tags (default), or the starts of steps."),
    _flag(
        "columns",
        list[str],
        "ROLE=NAME",
        "A table's columns, by name or number, as start=Beginn,end=Ende,label=3. "
        "Default: found by their names and contents.",
    ),
    _flag(
        "time_unit",
        str,
        "UNIT",
        "Of a table that states none: s, ms, us, ns, min, h, frames, h:mm, m:ss or m:ss:ff.",
    ),
]
TIMELINES = RATE + BACKGROUND + GROUPS + READING
FEATURES = [
    _flag(
        "streams",
        str,
        "NAME,NAME",
        "Inputs to use together: videos, features, or folders in them. NAME@RATE gives a rate.",
    ),
    _flag(
        "poses",
        str,
        "LAYOUT",
        "The features are poses: individuals x points x coordinates, as 2x5x2, with +1 if a "
        "likelihood follows each point. Pose tools' files need no flag.",
    ),
    _flag("feature_columns", str, "NAME,NAME", "The columns to read. Default: no clock or label."),
    _flag("clock", str, "COLUMN", "The feature files' column of times, or none. Default: found."),
    _flag("clock_unit", str, "UNIT", "Its unit: s, ms, us, ns, min, h, frames or rows."),
    _flag("origin", str, "START", "Labels count from: the clock's 0 (clock), or first-row."),
    _parameter(
        "skip_bad",
        Annotated[
            bool | None, Option("--skip-bad", help="Leave out recordings that have a fault.")
        ],
    ),
]
LABELS = RATE + BACKGROUND + SCORING + READING
DATASET = RATE + VIDEO + FEATURES + BACKGROUND + SCORING + READING


def with_data_flags(flags: list[inspect.Parameter]) -> Callable[[_Command], _Command]:
    """Shows typer these flags in the place of a command's parameter `data_flags`."""

    def decorate(command: _Command) -> _Command:
        @functools.wraps(command)
        def gathering(**arguments: Any) -> None:
            gathered = _gather(**{flag.name: arguments.pop(flag.name) for flag in flags})
            command(**arguments, data_flags=gathered)

        parameters = [
            shown.replace(kind=inspect.Parameter.KEYWORD_ONLY)
            for own in inspect.signature(command).parameters.values()
            for shown in (flags if own.name == "data_flags" else [own])
        ]
        gathering.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        gathering.__annotations__ = {shown.name: shown.annotation for shown in parameters}
        return gathering

    return decorate


def _gather(no_background: bool = False, **flags: Any) -> DataFlags:
    flags = keep_given(**{name: None if value == [] else value for name, value in flags.items()})
    if "crop" in flags:
        flags["crop"] = parse_fractions(flags["crop"], "--crop")
    if no_background and "background" in flags:
        raise InputError("--background and --no-background contradict each other. Give one.")
    return flags | {"background": ()} if no_background else flags


def name_flags(message: str) -> str:
    """Turn the arguments that the library's messages name into the flags that set them.

    So `sample_fps` becomes --sample-fps, and `gaps='unlabelled'` becomes --gaps unlabelled.
    """

    def replace(match: re.Match[str]) -> str:
        flag = "-o" if match["name"] == "output" else "--" + match["name"].replace("_", "-")
        if flag not in _list_flags():
            return match[0]
        return flag if match["value"] is None else f"{flag} {match['value']}"

    return re.sub(r"`(?P<name>[a-z_]+)(='?(?P<value>[^`']*)'?)?`", replace, message)


@functools.cache
def _list_flags() -> set[str]:
    from actline.cli.main import app

    def walk(command: Any) -> Iterator[str]:
        yield from (flag for parameter in command.params for flag in parameter.opts)
        for inner in getattr(command, "commands", {}).values():
            yield from walk(inner)

    return set(walk(typer.main.get_command(app)))
