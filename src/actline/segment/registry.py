"""The models and losses that a Segmenter offers by name. Its decoders are in `decoders`."""

from actline.segment import asformer, diffact, ensemble_training, mstcn, spliced_training
from actline.segment.cost_sensitive import CostSensitiveLoss
from actline.segment.inference import SegmentationModel
from actline.segment.losses import ClassBalancedLoss, CrossEntropyLoss, FocalLoss, LogitAdjustedLoss

MODELS: dict[str, SegmentationModel] = {
    "spliced": spliced_training.MODEL,
    "ensemble": ensemble_training.MODEL,
    "mstcn": mstcn.MODEL,
    "asformer": asformer.MODEL,
    "diffact": diffact.MODEL,
}

LOSSES: dict[str, type[CrossEntropyLoss]] = {
    "ce": CrossEntropyLoss,
    "class-balanced": ClassBalancedLoss,
    "logit-adjusted": LogitAdjustedLoss,
    "focal": FocalLoss,
    "cost-sensitive": CostSensitiveLoss,
}
