"""Goes on from a trained segmenter when labels are added or corrected."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch

from actline.data.metadata import ModelConfig, ModelMetadata
from actline.errors import InputError
from actline.segment.inference import FittedSegmenter
from actline.settings import check_value

_SHAPING = ("model", "causal", "stride")  # settings that the weights depend on
_LEAST_SHARE, _SHARE_FOR_NEW_CLASSES = 0.1, 0.4  # of a fresh fit's epochs
_LEAST_RATE = 0.3  # of a fresh fit's


def inherit_settings(given: Mapping[str, Any], earlier: ModelConfig) -> dict[str, Any]:
    """Give the settings, with the earlier model's parts wherever they name none."""
    own = {name: value for name, value in given.items() if value not in (None, False)}
    kept = {name: earlier.settings[name] for name in _SHAPING if name in earlier.settings}
    for part in ("loss", "decoder"):
        if own.get(part) in (None, earlier.settings.get(part)):
            kept |= {name: earlier.settings.get(name) for name in (part, f"{part}_options")}
    options = earlier.settings.get("model_options", {})
    asked = check_value(own.get("model_options", {}), dict[str, Any], "model_options")
    for name, old, new in (
        *((name, kept[name], own.get(name)) for name in _SHAPING if name in kept),
        *((name, options.get(name), value) for name, value in asked.items()),
    ):
        if new not in (None, old):
            raise InputError(
                f"`init` was trained with `{name}={old}`, which can't become {new}. Leave out "
                "one of the two."
            )
    return {**given, **kept, **own, "model_options": options}


def shorten_training(
    fresh: Mapping[str, Any], earlier: FittedSegmenter, metadata: ModelMetadata
) -> dict[str, Any]:
    """Give a fresh fit's defaults, with its effort cut to the share of the labels that is new."""
    old, now = earlier.metadata, metadata.labelled_with
    before = old.labelled_with or {name: now.get(name, "") for name in old.trained_on}
    is_new = [before.get(name) != labels for name, labels in now.items()]
    known = {name for name, frames in old.frames_by_class.items() if frames}
    adds_classes = any(n and name not in known for name, n in metadata.frames_by_class.items())
    share = max(sum(is_new) / len(is_new), _SHARE_FOR_NEW_CLASSES if adds_classes else _LEAST_SHARE)
    own: dict[str, Any] = dict(fresh) | {"model_options": earlier.settings.model_options}
    if "epochs" in own:
        own["epochs"] = max(1, round(share * own["epochs"]))
    if "learning_rate" in own:
        own["learning_rate"] *= max(share, _LEAST_RATE)
    return own


def remember_seen(metadata: ModelMetadata, earlier: ModelMetadata) -> ModelMetadata:
    return dataclasses.replace(metadata, seen_before=earlier.seen_before | earlier.trained_on)


@torch.no_grad()
def copy_weights(earlier: FittedSegmenter, fresh: FittedSegmenter, wider: FittedSegmenter) -> None:
    """Give `fresh` the earlier weights, matching classes by name. A new class keeps its own.

    `wider` is the same network with one more class, which shows the axes that count classes.
    """
    old_names, new_names = earlier.metadata.classes, fresh.metadata.classes
    shared = [name for name in new_names if name in old_names]
    old, grown = earlier.network.state_dict(), wider.network.state_dict()
    for name, tensor in fresh.network.state_dict().items():
        by_class = [a != b for a, b in zip(tensor.shape, grown[name].shape, strict=True)]

        def index(names: tuple[str, ...], tensor: Any = tensor, axes: Any = by_class) -> Any:
            places = torch.tensor([names.index(label) for label in shared], dtype=torch.int64)
            ranges = [
                places if own else torch.arange(n)
                for own, n in zip(axes, tensor.shape, strict=True)
            ]
            return torch.meshgrid(*ranges, indexing="ij")

        if any(by_class):
            tensor[index(new_names)] = old[name][index(old_names)]
        else:
            tensor.copy_(old[name])
