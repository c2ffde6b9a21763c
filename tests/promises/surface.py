"""Everything that a program may rely on, a line each. Run it to print today's."""

import dataclasses
import inspect

import typer

import actline
from actline.cli.main import app
from actline.forecast import result
from actline.forecast.backbones import BACKBONES
from actline.forecast.planner.network import PlannerNetwork
from actline.forecast.supervision import SUPERVISIONS
from actline.formats import WRITABLE
from actline.segment.backbones.output import Output
from actline.segment.decoders import DECODERS
from actline.segment.losses import LOSSES
from actline.segment.procedures import MODELS

_PROTOCOLS = {"__call__", "__getitem__", "__iter__", "__len__"}


def surface():
    commands = _commands("actline", typer.main.get_command(app))
    return list(dict.fromkeys([*_python(), *_attributes(), *_choices(), *commands]))


def _python():
    for module in (actline, actline.metrics):
        for name in module.__all__:
            thing = getattr(module, name)
            if inspect.isclass(thing):
                yield from _class(f"{module.__name__}.{name}", thing)
            elif callable(thing):
                yield from _function(f"{module.__name__}.{name}", thing)


def _class(name, cls):
    if issubclass(cls, Exception):
        yield from (f"{name} is a {base.__name__}" for base in cls.__mro__[1:-2])
        return
    yield from _function(name, cls)
    yield from _fields(name, cls)
    ours = [base for base in cls.__mro__ if base.__module__.startswith("actline")]
    for member in sorted({member for base in ours for member in vars(base)}):
        if member[0] != "_" or member in _PROTOCOLS:
            thing, full = getattr(cls, member), f"{name}.{member}"
            yield from _function(full, thing) if callable(thing) else [full]


def _fields(name, cls):
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return [f"{name}.{field.name}" for field in fields if field.name[0] != "_"]


def _attributes():
    """Those that only an instance has, and those of what a forecast or a network gives."""
    yield from (f"actline.{name}" for name in dir(actline) if name.startswith("__"))
    yield from (f"a network's output {i}: {name}" for i, name in enumerate(Output._fields))
    recording = actline.Recording("a", labels=["cut"])
    for thing in (
        recording,
        actline.Dataset([recording]),
        actline.Segmenter(),
        actline.Forecaster(),
    ):
        name = f"actline.{type(thing).__name__}"
        yield from (f"{name}.{member}" for member in vars(thing) if member[0] != "_")
    for name, cls in vars(result).items():
        if inspect.isclass(cls) and cls.__module__ == result.__name__ and name != "Forecast":
            yield from _fields(f"a forecast's {name}", cls)


def _function(name, function):
    yield f"{name}()"
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, p in enumerate(parameters):
        place = "" if p.kind is p.KEYWORD_ONLY else f"{position}: "
        default = "" if p.default is p.empty else f"={p.default!r}"
        yield f"{name}({place}{p.name}{default})"


def _choices():
    networks = {name: procedure.network for name, procedure in MODELS.items()}
    kinds = {
        "segment model": networks,
        "segment loss": LOSSES,
        "segment decoder": DECODERS,
        "forecast model": {"planner": PlannerNetwork, **BACKBONES},
    }
    for kind, parts in kinds.items():
        for name, part in parts.items():
            yield f"{kind} {name}"
            for p in inspect.signature(part).parameters.values():
                if p.kind is p.KEYWORD_ONLY:
                    yield f"{kind} {name}: {p.name}"
    yield from (f"forecast supervision {name}" for name in SUPERVISIONS)
    yield from (f"written format {name}" for name in WRITABLE)


def _commands(name, command):
    yield name
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    yield from (f"{name} {position}: {p.metavar}" for position, p in enumerate(arguments))
    for p in command.params:
        if p not in arguments:
            value = "" if p.is_flag else " VALUE"
            required = " (required)" if p.required else ""
            yield from (f"{name} {flag}{value}{required}" for flag in p.opts + p.secondary_opts)
    for word, inner in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {word}", inner)


if __name__ == "__main__":
    print(*surface(), sep="\n")
