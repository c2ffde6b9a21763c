"""A Hugging Face image model as an extractor: what a picture shows, and what moves in it."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from actline.devices import extraction_precision, seed_block
from actline.errors import InputError, notice
from actline.extras import require
from actline.files import read_json
from actline.limits import MAX_EXTRACTOR_SIDE
from actline.video.extractors import Detail, ModelFiles

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_UNUSED_WEIGHTS = ("pooler", "mask_token", "num_batches_tracked")
_LEAST_CHANGE = 1e-3  # where nothing moves, every patch then counts alike
# DINOv2 was trained on pictures down to 7 patches a side, so it alone is shown smaller ones.
_FAST_DINOV2_PATCHES = 10


class ImageModel:
    """No code is run from the model's folder, and its weights are never a pickle.

    Pictures are prepared here from the model's settings: its own processor would crop them, and
    would need torchvision.
    """

    def __init__(self, name: str, files: ModelFiles, device: str, detail: Detail) -> None:
        require("transformers", f"The extractor {name}")
        self._device = torch.device(device)
        self._is_fast = detail == "fast"
        self._precision = (
            extraction_precision(self._device) if self._is_fast else contextlib.nullcontext()
        )
        self._first_patch = 1 + files.n_registers
        try:
            # Loading draws random weights first, which must not shift a training's seed.
            with seed_block(torch.device("cpu"), 0, "extractor"), _quietly():
                self.network = _load_network(files.folder).to(self._device).eval()
                self._prepare(files.read_picture_settings())
        except Exception as error:  # transformers raises any kind for a model that it can't take
            cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
            raise InputError(
                f"{name} can't serve as an extractor: {cause}. Choose an image model that "
                "transformers knows, such as a ViT, DINOv2, CLIP or ResNet."
            ) from error
        if files.processor is None:
            notice(
                f"{name} is read without its processor's settings, so pictures are {self.side} "
                "pixels wide, with ImageNet's mean. Before training a new model, add its "
                "preprocessor_config.json, or go online if it comes from Hugging Face."
            )

    @torch.inference_mode()
    def describe(
        self, pixels: NDArray[np.uint8], before: Tensor | None
    ) -> tuple[NDArray[np.float32], Tensor]:
        """Pictures in order (B, side, side, 3) -> rows (B, width), and `before` for the next call.

        A row is the picture's summary, then the mean of its patches weighted by how much each has
        changed since the picture before. That picks out whoever moves, however small they are.
        """
        summary, patches = self._tokens(pixels)  # (B, D), (B, N, D)
        earlier = torch.cat([patches[:1] if before is None else before, patches[:-1]])
        size = patches.square().sum(dim=2).mean(dim=1, keepdim=True).clamp(min=1e-12)
        change = (patches - earlier).square().sum(dim=2) / size  # (B, N)
        weights = change.square() + _LEAST_CHANGE**2
        moving = (weights[:, None] @ patches)[:, 0] / weights.sum(dim=1, keepdim=True)
        return torch.cat([summary, moving], dim=1).cpu().numpy(), patches[-1:].clone()

    def _prepare(self, stated: dict[str, Any]) -> None:
        self.side = _side(stated, self.network.config)
        config = self.network.config
        if self._is_fast and config.model_type.startswith("dinov2"):
            self.side = min(self.side, _FAST_DINOV2_PATCHES * config.patch_size)
        if self.side > MAX_EXTRACTOR_SIDE:
            raise ValueError(f"its pictures are {self.side} pixels wide, over {MAX_EXTRACTOR_SIDE}")
        normalises = stated.get("do_normalize", True)
        mean = stated.get("image_mean", _IMAGENET_MEAN) if normalises else 0.0
        std = stated.get("image_std", _IMAGENET_STD) if normalises else 1.0
        self._mean, self._std = (torch.tensor(x, device=self._device) for x in (mean, std))
        self._scale = stated.get("rescale_factor", 1 / 255) if stated.get("do_rescale", True) else 1
        names = [name for name, _ in self.network.named_parameters()]
        self._has_class_token = any("cls_token" in n or "class_embedding" in n for n in names)

        picture = np.random.default_rng(0).integers(256, size=(self.side, self.side, 3))
        rows, _ = self.describe(np.stack([picture, picture]).astype(np.uint8), None)
        if not np.allclose(rows[0], rows[1], atol=1e-2 * np.abs(rows).max()):
            raise ValueError("it gives different features for the same picture")
        self.width = rows.shape[1]

    def _tokens(self, pixels: NDArray[np.uint8]) -> tuple[Tensor, Tensor]:
        x = torch.from_numpy(pixels).to(self._device).float()
        x = ((x * self._scale - self._mean) / self._std).permute(0, 3, 1, 2)  # (B, 3, side, side)
        with self._precision:
            hidden = self.network(pixel_values=x).last_hidden_state.float()
        if hidden.ndim == 4:  # a convolutional network's (B, D, rows, columns)
            hidden = hidden.flatten(2).transpose(1, 2)
        elif self._has_class_token:
            return hidden[:, 0], hidden[:, self._first_patch :]
        return hidden.mean(dim=1), hidden


def _check_inert(folder: Path) -> None:
    """transformers follows these names, even when told to take no code and only safetensors."""
    config = read_json(folder / "config.json")
    if any("/" in str(value) for value in _implementations(config)):
        raise ValueError("its config.json names a kernel, which is code to download")
    named = [name] if (name := config.get("transformers_weights")) else []
    for index in folder.glob("model*.safetensors.index.json"):
        named += read_json(index)["weight_map"].values()
    own = {path.name for path in folder.glob("model*.safetensors")}
    if others := [name for name in named if name not in own]:
        raise ValueError(f"it names {others[0]}, which is none of its safetensors files")


def _implementations(config: Mapping[str, Any]) -> Iterator[Any]:
    for key, value in config.items():
        if "_implementation" in key:
            yield value
        elif isinstance(value, Mapping):
            yield from _implementations(value)


def _load_network(folder: Path) -> Any:
    from transformers import AutoModel

    _check_inert(folder)
    network, report = AutoModel.from_pretrained(
        folder,
        trust_remote_code=False,
        use_safetensors=True,
        local_files_only=True,
        dtype=torch.float32,
        output_loading_info=True,
    )
    missing = [n for n in report["missing_keys"] if not any(part in n for part in _UNUSED_WEIGHTS)]
    if missing:
        raise ValueError(f"its weights lack {min(missing)}")
    network = getattr(network, "vision_model", network)  # of a model that reads text too
    if isinstance(network, nn.Module) and getattr(network, "main_input_name", "") == "input_ids":
        raise ValueError("it reads text, not pictures")
    return network


def _side(stated: dict[str, Any], config: Any) -> int:
    """The size at which the model was trained to see a picture."""
    crop = stated.get("crop_size") if stated.get("do_center_crop", True) else None
    size = crop or stated.get("size") or getattr(config, "image_size", 224)
    if isinstance(size, dict):
        size = size.get("height") or size["shortest_edge"]
    return int(size[0] if isinstance(size, list | tuple) else size)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Without transformers' progress bar and its table of the classifier's unused weights."""
    from transformers.utils import logging

    level, had_bar = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if had_bar:
            logging.enable_progress_bar()
