"""The flags on how to read a dataset, which reach a command as one dict of those given."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Option

from actline.cli.options import Fps, given
from actline.errors import InputError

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
SCORING = [
    _flag("gaps", str, "MEANING", "What has no annotation is: background (default), unlabelled."),
    _flag("groups", str, "REGEX", "Takes a person or place from each id; drawn folds split none."),
    _flag(
        "tail", list[str], "LABEL", "A tail class; may be repeated. Default: those under the mean."
    ),
]
READING = [
    _flag("track", list[str], "NAME", "The tier or subject to read; repeat it to join several."),
    _flag("overlaps", str, "RULE", "Settles overlapping segments: later, earlier or combine."),
    _flag("points", str, "MEANING", "Point events are: tags (default), or the starts of steps."),
]
LABELS = RATE + BACKGROUND + SCORING + READING
DATASET = RATE + VIDEO + BACKGROUND + SCORING + READING


def with_data_flags(flags: list[inspect.Parameter]) -> Callable[[_Command], _Command]:
    """Shows typer these flags in the place of a command's parameter `data_flags`."""

    def decorate(command: _Command) -> _Command:
        @functools.wraps(command)
        def gathering(**arguments: Any) -> None:
            gathered = _gathered(**{flag.name: arguments.pop(flag.name) for flag in flags})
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


def _gathered(no_background: bool = False, **flags: Any) -> DataFlags:
    flags = given(**{name: None if value == [] else value for name, value in flags.items()})
    if no_background and "background" in flags:
        raise InputError("--background and --no-background contradict each other. Give one.")
    return flags | {"background": ()} if no_background else flags
