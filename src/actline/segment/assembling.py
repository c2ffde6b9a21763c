"""Puts a network and the decoders' tensors together, once it is seen to fit the data."""

import torch
from torch import nn

from actline.errors import InputError
from actline.segment.parts import Parts
from actline.segment.procedures.staged import OwnModule, Staged, output_of


@torch.no_grad()
def assembled(
    network: nn.Module, procedure: Staged, n_features: int, n_classes: int, device: torch.device
) -> Parts:
    name, probe = type(network).__name__, torch.zeros(1, n_features, 64, device=device)
    try:
        logits, embedding = output_of(network.to(device).eval(), probe)
    except (RuntimeError, TypeError, ValueError) as error:
        if not isinstance(procedure, OwnModule) or isinstance(error, InputError):
            raise
        raise InputError(
            f"{name} must take features (B, D, T) = {tuple(probe.shape)}, "
            f"but failed on them: {error}"
        ) from error
    if logits.shape[2] != n_classes:
        raise InputError(
            f"{name} gives logits for {logits.shape[2]} classes, but the training data has "
            f"{n_classes}. Build it with len(train.classes) outputs."
        )
    return Parts(network, procedure, n_classes, embedding.shape[1]).to(device)
