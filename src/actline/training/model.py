"""What a Segmenter and a Forecaster have in common."""

import abc
import dataclasses
import sys
from typing import Any, ClassVar, Self

from torch import nn

from actline.data.dataset import Dataset
from actline.errors import InputError
from actline.files import StrPath, user_path
from actline.training.card import Card
from actline.training.checkpoints import History
from actline.training.devices import pick_device
from actline.training.extraction import with_features
from actline.training.loop import Trainer
from actline.training.model_folder import write_model


class Model(abc.ABC):
    _kind: ClassVar[str]
    _settings: Any  # a frozen dataclass; fitting fills in what it left open

    def __init__(self, device: str) -> None:
        self.history: History = []
        self._device = pick_device(device)
        self._fitted_card: Card | None = None
        self._state = nn.Module()  # every tensor that prediction needs
        self._held: Model | None = None  # a model that is saved inside this one

    @property
    def classes(self) -> tuple[str, ...]:
        return self._card.classes

    @property
    def fps(self) -> float | None:
        return self._card.fps

    @property
    def settings(self) -> dict[str, Any]:
        """The settings as given, and after fitting as used."""
        return dataclasses.asdict(self._settings)

    def fit(self, train: Dataset, *, progress: bool = True) -> Self:
        """Train afresh on a dataset. The same seed and thread count give the same weights."""
        if not isinstance(train, Dataset):
            raise InputError(
                f"fit takes a Dataset, not a {type(train).__name__}. "
                "Use Dataset.open(folder), or Dataset(recordings)."
            )

        def say(line: str) -> None:
            if progress:
                print(line, file=sys.stderr, flush=True)

        train = with_features(train, self._learns_from(train), str(self._device), say)
        self._fit(train, self._trainer(progress))
        return self

    def save(self, folder: StrPath) -> None:
        """Write a model folder, which `actline.load` reads. It replaces a model, nothing else."""
        save_held = None if self._held is None else self._held.save
        write_model(
            user_path(folder), self._kind, self.settings, self._card, self._state, save_held
        )

    @property
    def _card(self) -> Card:
        if self._fitted_card is None:
            raise InputError(f"This {self._kind} isn't trained. Call fit, or use actline.load.")
        return self._fitted_card

    def _learns_from(self, train: Dataset) -> Dataset:
        """The recordings whose features training may read."""
        return train[:0] if self.settings.get("inputs") == "labels" else train

    def _trainer(self, progress: bool) -> Trainer:
        return Trainer(seed=self._settings.seed, device=self._device, progress=progress)

    @abc.abstractmethod
    def _fit(self, train: Dataset, trainer: Trainer) -> None: ...
