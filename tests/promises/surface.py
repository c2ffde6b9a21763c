"""Everything that a program may rely on, a line each. Run it to print today's."""

import dataclasses
import inspect

import typer

import actline
from actline.cli.main import app
from actline.forecast import result
from actline.forecast.planner_network import PlannerNetwork
from actline.forecast.recipes import RECIPES
from actline.forecast.registry import BACKBONES
from actline.forecast.weakly_supervised import SUPERVISIONS
from actline.formats.catalogue import WRITABLE
from actline.segment.decoders import DECODERS
from actline.segment.network import Output
from actline.segment.registry import LOSSES, MODELS

_PROTOCOLS = {"__call__", "__contains__", "__getitem__", "__iter__", "__len__"}

# Members of public classes that are for actline's own use. The manual doesn't name them, and any
# release may change them. Every other member without an underscore is promised.
_OF_MODELS = "fitted prepare wrap"
_OF_BACKBONES = (
    "constants device duration_unit ends horizon initialise_for is_recursive n_future needs_rate "
    "rate_at_width_64 targets"
)
INTERNAL = {
    "Dataset": "check_classes check_features check_videos compute_fingerprint drop "
    "extend_classes find_truths "
    "fold_number given_folds has_features name options path read select_labelled truths "
    "select_labelled_or_tagged "
    "keep_plain_poses with_recordings with_time_blocks",
    "Recording": "class_numbers feature_source label_file label_frames label_gaps label_names "
    "with_labels "
    "label_source label_timeline n_label_frames name_classes rate track untrimmed_labels "
    "fit_prediction holes",
    "Segmenter": _OF_MODELS,
    "Forecaster": _OF_MODELS,
    "Watcher": "feed_input skip_to",
    "MSTCN": "frames_per_token",
    "ASFormer": "frames_per_token",
    "DiffAct": "frames_per_token quick_logits sample",
    **dict.fromkeys(["LSTMBackbone", "OneShotBackbone", "AggregatesBackbone"], _OF_BACKBONES),
}


def _is_public(cls, member):
    is_internal = member in INTERNAL.get(cls.__name__, "").split()
    return member in _PROTOCOLS or not (member[0] == "_" or is_internal)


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
        if _is_public(cls, member):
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
        yield from (f"{name}.{member}" for member in vars(thing) if _is_public(type(thing), member))
    for cls in (result.Step, result.Candidate, result.Interval, result.Plan, result.PlannedStep):
        yield from _fields(f"a forecast's {cls.__name__}", cls)


def _function(name, function):
    yield f"{name}()"
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, p in enumerate(parameters):
        place = "" if p.kind is p.KEYWORD_ONLY else f"{position}: "
        place = "**" if p.kind is p.VAR_KEYWORD else place
        default = "" if p.default is p.empty else f"={p.default!r}"
        yield f"{name}({place}{p.name}{default})"


def _choices():
    networks = {name: model.network for name, model in MODELS.items()}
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
    yield from (f"forecast recipe {name}" for name in RECIPES)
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
