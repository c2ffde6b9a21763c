"""The forecasters that a Forecaster offers by name."""

from actline.forecast.aggregates import AggregatesBackbone
from actline.forecast.backbones import Backbone, LSTMBackbone, OneShotBackbone
from actline.forecast.method import Method, PersistBaseline
from actline.forecast.planner import Planner
from actline.forecast.weakly_supervised import WeaklySupervised

BACKBONES: dict[str, type[Backbone]] = {
    "lstm": LSTMBackbone,
    "one-shot": OneShotBackbone,
    "aggregates": AggregatesBackbone,
}

METHODS: dict[str, Method] = {
    "planner": Planner(),
    PersistBaseline.name: PersistBaseline(),
    **{name: WeaklySupervised(backbone) for name, backbone in BACKBONES.items()},
}
