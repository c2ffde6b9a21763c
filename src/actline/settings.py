"""Checks settings from flags, TOML files and saved models against the signature that takes them.

A constructor's keyword-only parameters are its settings, and their annotations say what is valid.
"""

import inspect
import math
import numbers
import tomllib
import types
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from actline.errors import InputError, suggest_spelling
from actline.files import read_text
from actline.limits import MAX_FPS, MIN_FPS, check_depth, too_deep

T = TypeVar("T")


@dataclass(frozen=True)
class Rule:
    """The range of a numeric setting, and its description for a message."""

    holds: Callable[[float], bool]
    wanted: str


def between(least: float, most: float, kind: str = "a whole number") -> Rule:
    return Rule(lambda x: least <= x <= most, f"{kind} from {least:,} to {most:,}")


Count = Annotated[int, between(1, 1_000_000)]
Width = Annotated[int, between(1, 16_384)]  # of a network's layers
Layers = Annotated[int, between(1, 20)]  # whose dilation doubles with each
Repeats = Annotated[int, between(1, 100)]  # of a network's stages, or members
Frames = Annotated[int, between(0, 10_000)]  # of a filter's reach
BatchSize = Annotated[int, between(1, 10_000)]
Unit = Annotated[float, between(0, 1, "a number")]
Whole = Annotated[int, Rule(lambda x: x >= 0, "a whole number, 0 or more")]
Positive = Annotated[float, Rule(lambda x: x > 0, "a number above 0")]
NonNegative = Annotated[float, Rule(lambda x: x >= 0, "a number, 0 or more")]
Probability = Annotated[float, Rule(lambda x: 0 <= x < 1, "a number from 0 to below 1")]
Share = Annotated[float, Rule(lambda x: 0 < x <= 1, "a number above 0 and at most 1")]
Fraction = Annotated[float, Rule(lambda x: 0 < x < 1, "a number between 0 and 1")]
Rate = Annotated[
    float,
    Rule(lambda x: MIN_FPS <= x <= MAX_FPS, f"a number above 0, from {MIN_FPS:f} to {MAX_FPS:,}"),
]

_WANTED = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        document = tomllib.loads(text)
    except RecursionError:
        raise too_deep(path) from None
    except ValueError as error:  # TOMLDecodeError, or a number of thousands of digits
        raise InputError(
            f'{path}: not valid TOML: {error}. Write lines such as: name = 50, or name = "text".'
        ) from None
    check_depth(path, document)
    return document


def choose(kind: str, name: str, choices: Mapping[str, T]) -> T:
    """Look a name up in one of the registries."""
    if not isinstance(name, str) or name not in choices:
        raise InputError(
            f"There is no {kind} {name!r}{suggest_spelling(str(name), choices)}. "
            f"Choose from: {', '.join(choices)}."
        )
    return choices[name]


def check_settings(
    target: Callable[..., Any], given: Mapping[str, Any], where: str
) -> dict[str, Any]:
    """The settings in `given`, with their types and ranges checked against `target`."""
    known = _parameters(target)
    hints = typing.get_type_hints(_initialiser(target), include_extras=True)
    result = {}
    for written, value in given.items():
        name = str(written).replace("-", "_")  # as the flag is spelled
        if name not in known:
            raise InputError(
                f"{where}: unknown setting {written!r}{suggest_spelling(name, known)}. "
                + (f"The settings are: {', '.join(known)}." if known else "It takes none.")
            )
        result[name] = check_value(value, hints.get(name, object), f"{where}: {name}")
    return result


def complete_settings(
    target: Callable[..., Any], given: Mapping[str, Any], where: str
) -> dict[str, Any]:
    """Check settings and fill in the defaults, so that a stored model never depends on those."""
    defaults = {name: parameter.default for name, parameter in _parameters(target).items()}
    return defaults | check_settings(target, given, where)


def check_value(value: Any, hint: Any, name: str) -> Any:
    try:
        return _convert(value, hint)
    except (TypeError, OverflowError):
        raise InputError(f"{name} must be {_describe_hint(hint)}, not {value!r}.") from None


def _initialiser(target: Any) -> Any:
    return target.__init__ if inspect.isclass(target) else target


def _parameters(target: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(_initialiser(target)).parameters
    return {name: p for name, p in parameters.items() if p.kind is p.KEYWORD_ONLY}


def _convert(value: Any, hint: Any) -> Any:
    """`value` as the plain type that `hint` names; TypeError if it is something else."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):  # always `something | None`
        return None if value is None else _convert(value, _drop_none(arguments))
    if origin is Annotated:
        value = _convert(value, arguments[0])
        if arguments[1].holds(value):
            return value
    elif origin is Literal:
        if value in arguments:
            return value
    elif origin in (tuple, list):
        items = value if isinstance(value, list | tuple) else [value]
        return origin(_convert(item, arguments[0]) for item in items)
    elif origin is dict:
        if isinstance(value, Mapping):
            return dict(value)
    elif hint in (int, float):
        kind = numbers.Integral if hint is int else numbers.Real
        if isinstance(value, kind) and not isinstance(value, bool) and math.isfinite(value):
            return hint(value)
    elif isinstance(value, hint):
        return value
    raise TypeError


def _drop_none(options: tuple[Any, ...]) -> Any:
    return next(option for option in options if option is not type(None))


def _describe_hint(hint: Any) -> str:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return _describe_hint(_drop_none(arguments))
    if origin is Annotated:
        return arguments[1].wanted
    if origin is Literal:
        return " or ".join(map(repr, arguments))
    if origin in (tuple, list):
        return f"a list, each item {_describe_hint(arguments[0])}"
    return _WANTED.get(hint, "a table of settings")
