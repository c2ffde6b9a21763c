"""DiffAct (Liu et al., ICCV 2023): labels are denoised, conditioned on encoded features."""

from actline.segment.backbones.diffact.model import DiffAct, check_options
from actline.segment.backbones.diffact.postprocess import average_offsets, median, purge, stretch
from actline.segment.backbones.diffact.training import boundary_target, class_weights, training_loss

__all__ = [
    "DiffAct",
    "average_offsets",
    "boundary_target",
    "check_options",
    "class_weights",
    "median",
    "purge",
    "stretch",
    "training_loss",
]
