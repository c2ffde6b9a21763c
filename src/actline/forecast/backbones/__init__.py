"""Networks that read an observed part and emit the coming steps."""

from actline.forecast.backbones.lstm import LSTMBackbone

BACKBONES = {"lstm": LSTMBackbone}
