"""Segmenter = backbone × loss × decoder."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from torch import nn

from actline.data.dataset import Dataset
from actline.data.recording import Recording
from actline.errors import InputError
from actline.files import StrPath, user_path
from actline.segment.assembling import assembled
from actline.segment.decoders import DECODERS, Decoding
from actline.segment.foreign import read_checkpoint
from actline.segment.labelling import Labelled, labelled
from actline.segment.losses import LOSSES
from actline.segment.parts import Parts
from actline.segment.procedures import MODELS
from actline.segment.procedures.staged import OwnModule
from actline.segment.settings import SegmenterSettings
from actline.segment.stream import Stream
from actline.segment.training_set import TrainingSet
from actline.settings import checked, choose, completed
from actline.timeline import Timeline, rate_needed
from actline.training.card import Card, Source, frames_of
from actline.training.extraction import extract_one
from actline.training.loop import Trainer
from actline.training.model import Model
from actline.training.model_folder import Stored
from actline.training.seeds import seeded
from actline.training.tensor_files import load_weights
from actline.training.weight_limit import limited_weights

CUSTOM = "custom"  # the model's name when it is the user's own module


class Segmenter(Model):
    """Labels every frame of a recording.

    With none of `model`, `loss` and `decoder` it is the project's best recipe; name any, and
    the rest is as in its paper. `model` may be your own `nn.Module`, which is trained in place.
    The three `*_options` are the keyword arguments of the chosen network, loss and decoder.
    A `causal` one never reads ahead, and so can be watched live.
    """

    _kind = "segmenter"
    _settings: SegmenterSettings
    _state: Parts

    def __init__(
        self,
        model: str | nn.Module | None = None,
        loss: str | None = None,
        decoder: str | None = None,
        *,
        causal: bool = False,
        seed: int = 0,
        stride: int = 1,
        epochs: int | None = None,
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        batch_size: int | None = None,
        model_options: Mapping[str, Any] | None = None,
        loss_options: Mapping[str, Any] | None = None,
        decoder_options: Mapping[str, Any] | None = None,
        device: str = "auto",
    ) -> None:
        super().__init__(device)
        self._own_network = model if isinstance(model, nn.Module) else None
        given = {
            "model": model if self._own_network is None else CUSTOM,
            "loss": loss,
            "decoder": decoder,
            "causal": causal,
            "seed": seed,
            "stride": stride,
            "epochs": epochs,
            "learning_rate": learning_rate,
            "weight_decay": weight_decay,
            "batch_size": batch_size,
            "model_options": model_options or {},
            "loss_options": loss_options or {},
            "decoder_options": decoder_options or {},
        }
        settings = SegmenterSettings(**checked(SegmenterSettings, given, "Segmenter")).named()
        assert settings.model is not None and settings.loss is not None
        assert settings.decoder is not None
        if self._own_network is None:
            self._procedure = choose("model", settings.model, MODELS)
        else:
            self._procedure = OwnModule(nn.Module, epochs=MODELS["mstcn"].epochs)
        self._network_class = self._procedure.network_class(settings)
        parts: dict[str, Any] = {
            "model_options": self._procedure.network,
            "loss_options": choose("loss", settings.loss, LOSSES),
            "decoder_options": choose("decoder", settings.decoder, DECODERS),
        }
        options: dict[str, Any] = {
            name: completed(part, getattr(settings, name), name) for name, part in parts.items()
        }
        self._procedure.check(options["model_options"])
        self._given = self._settings = dataclasses.replace(settings, **options)

    @classmethod
    def from_checkpoint(
        cls,
        path: StrPath,
        trained_on: Dataset | Sequence[str],
        *,
        stride: int = 1,
        fps: float | None = None,
        device: str = "auto",
    ) -> Self:
        """From the weights that the authors' MS-TCN or ASFormer code saved.

        `trained_on` is the training side of its fold, which gives the class means too, or else
        just the class names in the order of its mapping.txt, whose frames are at `fps`.
        """
        checkpoint = read_checkpoint(path := user_path(path))
        segmenter = cls(
            checkpoint.model, stride=stride, model_options=checkpoint.options, device=device
        )
        data = None
        if isinstance(trained_on, Dataset):
            data = TrainingSet.of(trained_on, segmenter._device)
            card = data.card
        else:
            card = Card.of_unknown_data(trained_on, checkpoint.n_features, fps)
        if (card.feature_width, len(card.classes)) != (checkpoint.n_features, checkpoint.n_classes):
            raise InputError(
                f"{path} is for {checkpoint.n_classes} classes and features {checkpoint.n_features}"
                f" wide, not {len(card.classes)} and {card.feature_width}. "
                "Give the dataset or mapping that it was trained on."
            )
        segmenter._build(card)
        load_weights(segmenter._state.network, checkpoint.tensors, path)
        if data is not None:
            segmenter._state.fit_decoders(data, segmenter._settings.stride)
        segmenter._fitted_card = card
        return segmenter

    def __repr__(self) -> str:
        parts = self._settings
        return f"Segmenter(model={parts.model!r}, loss={parts.loss!r}, decoder={parts.decoder!r})"

    @property
    def network(self) -> nn.Module:
        """The trained module: features (B, D, T) in, logits and embedding out."""
        return self._trained.network

    def predict(
        self, source: Source, *, fps: float | None = None, decoder: str | None = None
    ) -> Timeline:
        """The timeline of a recording, video, feature file or array, with each step's confidence.

        `fps` states the features' rate, which is otherwise the model's. `decoder` tries another.
        """
        recording = self._card.recording_of(source, fps)
        if recording.fps is None:
            raise rate_needed("A timeline in seconds, unlike predict_frames,")
        return self._timeline(recording, decoder)

    def predict_frames(self, source: Source, *, decoder: str | None = None) -> list[str]:
        """A label for each frame. It needs no rate."""
        [(labels, _)] = self._decode(
            self._card.recording_of(source, None), [self._decoding(decoder)]
        )
        classes = self.classes
        return [classes[index] for index in labels.tolist()]

    def _timeline(self, recording: Recording, decoder: str | None) -> Timeline:
        [decoded] = self._decode(recording, [self._decoding(decoder)])
        return decoded.timeline(recording, self.classes)

    def _decoding(self, decoder: str | None) -> Decoding:
        """The model's own decoder with its options, or another with its defaults."""
        own = self._settings.decoder
        assert own is not None
        return (
            (decoder, {}) if decoder and decoder != own else (own, self._settings.decoder_options)
        )

    def _decode(self, recording: Recording, decodings: Sequence[Decoding]) -> list[Labelled]:
        for decoder, _ in decodings:
            self._trained.check_decoder(decoder)
        extract_one(recording._features, str(self._device))
        decoded = labelled(self._trained, frames_of(recording), self._settings.stride, decodings)
        if np.isnan(decoded[0].belief).any():
            raise InputError(
                f"The network overflowed on {recording.id}, which has a value far larger than "
                "those in training. Correct it, or give NaN where a text file lacks a value."
            )
        return decoded

    def _stream(self) -> Stream:
        return Stream(self._trained, self._settings.stride, self._decoding(None))

    @property
    def _trained(self) -> Parts:
        _ = self._card
        return self._state

    def _learns_from(self, train: Dataset) -> Dataset:
        return train._labelled()

    def _check_stride(self, data: TrainingSet) -> None:
        stride = self._settings.stride
        read = np.concatenate([labels[::stride] for labels in data.labels])
        output = np.concatenate([self._procedure.output_labels(y, stride) for y in data.labels])
        if min(read.max(), output.max()) < 0:
            raise InputError(f"A stride of {stride} steps over every labelled frame. Lower it.")

    def _prepare(self, train: Dataset) -> TrainingSet:
        """All that can refuse the data or the settings, ending with an untrained network."""
        data = TrainingSet.of(train, self._device)
        self._check_stride(data)
        defaults = self._procedure.defaults(data, self._given)
        left_open = {
            k: v
            for k, v in defaults.items()
            if k == "model_options" or getattr(self._given, k) is None
        }
        self._settings = dataclasses.replace(self._given, **left_open)
        self._fitted_card = None
        self._build(data.card)
        assert self._settings.decoder is not None
        self._state.check_decoder(self._settings.decoder)
        return data

    def _fit(self, train: Dataset, trainer: Trainer) -> None:
        data = self._prepare(train)
        settings, procedure = self._settings, self._procedure
        network, stride = self._state.network, settings.stride
        assert settings.loss is not None
        loss = LOSSES[settings.loss](
            [labels[::stride] for labels in data.labels],
            len(data.card.classes),
            **settings.loss_options,
        )
        self.history = procedure.train(network, loss.to(self._device), data, settings, trainer)
        self._state.fit_decoders(data, stride)
        self._fitted_card = data.card

    def _build(self, card: Card) -> None:
        assert card.feature_width is not None
        sizes, network = (card.feature_width, len(card.classes)), self._own_network
        with seeded(self._device, self._settings.seed, "weights"):
            if network is None:
                with limited_weights():
                    network = self._network_class(*sizes, **self._settings.model_options)
            self._state = assembled(network, self._procedure, *sizes, self._device)

    @classmethod
    def _restore(cls, stored: Stored, device: str, network: nn.Module | None) -> Self:
        settings = checked(SegmenterSettings, stored.settings, str(stored.folder))
        if (settings.get("model") == CUSTOM) != (network is not None):
            raise InputError(
                f"{stored.folder} holds the weights of your own module, and a saved model holds no "
                "code. Load it in Python: actline.load(path, network=YourModule(...))."
                if network is None
                else f"{stored.folder} holds one of actline's networks. Leave out network=."
            )
        if network is not None:
            settings["model"] = network
        segmenter = cls(**settings, device=device)
        segmenter._build(stored.card)
        stored.fill(segmenter._state)
        segmenter._fitted_card = stored.card
        return segmenter
