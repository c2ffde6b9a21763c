"""Networks that read an observed part and emit the coming steps."""

from actline.forecast.backbones.aggregates import AggregatesBackbone
from actline.forecast.backbones.base import Backbone
from actline.forecast.backbones.lstm import LSTMBackbone
from actline.forecast.backbones.one_shot import OneShotBackbone

BACKBONES: dict[str, type[Backbone]] = {
    "lstm": LSTMBackbone,
    "one-shot": OneShotBackbone,
    "aggregates": AggregatesBackbone,
}
