"""What segmenters and forecasters have in common: their life cycle, and their model folder.

Settings are resolved once, when a model is made. `prepare` checks a dataset against them and gives
a `PreparedFit`. Its `fit` gives a `FittedModel`, which predicts and is saved. `Model` is the public
face of all three. A model folder holds config.json and weights.safetensors, and never any code.
"""

import abc
import dataclasses
import typing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

import torch
from torch import nn

from actline.data.dataset import Dataset
from actline.data.metadata import CONFIG, HELD, WEIGHTS, ModelConfig, ModelMetadata
from actline.errors import InputError
from actline.extraction import extract_needed
from actline.files import StrPath, read_json, replace_folder, user_path
from actline.progress import Listener, report_to
from actline.timeline import Timeline
from actline.training.loop import History, Trainer
from actline.training.tensors import load_weights, read_tensors, write_tensors

# Models that were saved without their constants had these. A new constant is added here with the
# value that gives the old behaviour, and no value here ever changes.
_CONSTANTS_IF_UNSTATED = {
    "change_gain": 2,
    "level_removed": 0.7,
    "spliced_level_removed": 0.3,
    "soft_limit": 3,
    "linear_share": 1.1,
    "linear_radius": 448,
    "explained_kept": 0.35,
    "least_variance": 0.02,
    "viterbi_lookback": 48,
    "chain_states": 3,
    "chain_share": 0.5,
    "chain_fastest": 0.7,
    "chain_early_exit": 0.001,
    "window_margin_frames": 4096,
    "window_margin_tokens": 160,
    "window_margins": 12,
    "trained_horizon": 0.5,
    "fade_by_step": 0.7,
    "fade_by_time": 10,
    "longest_time": 2.0,
    "time_growth": 1.03,
    "prior_smoothing": 0.1,
}


class WithConstants(nn.Module):
    """A module whose output depends on numbers that are neither weights nor settings.

    They are saved with the model, so a later release can change them without changing what a
    stored model predicts.
    """

    constants: dict[str, float]


@dataclass(frozen=True, kw_only=True)
class FittedModel:
    """A trained model: all that prediction needs."""

    kind: ClassVar[str]
    settings: Any  # a frozen dataclass, with nothing left open
    metadata: ModelMetadata
    state: nn.Module  # every tensor
    device: torch.device
    history: History = field(default_factory=list)
    pseudo_labels: dict[str, Timeline] = field(default_factory=dict)  # by id; they aren't saved

    @property
    def network(self) -> nn.Module:
        return self.state.get_submodule("network")

    def save(self, folder: Path) -> None:
        if folder.exists() and not (folder.is_dir() and _is_replaceable(folder)):
            raise InputError(
                f"{folder} exists and holds something other than a saved model, or is part of a "
                "run. Save to a new folder."
            )
        with replace_folder(folder) as partial:
            self.write_files(partial)

    def write_files(self, folder: Path) -> None:
        stated = {item for own in _find_constants(self.state) for item in own.items()}
        constants = dict(sorted(stated))
        assert len(constants) == len(stated), "two modules give one constant different values"
        settings = dataclasses.asdict(self.settings)
        ModelConfig(folder, self.kind, settings, self.metadata, constants).write()
        write_tensors(folder / WEIGHTS, self.state.state_dict())


def load_state(state: nn.Module, config: ModelConfig) -> None:
    """Give a freshly built `state` the weights and the constants of a model folder."""
    path, stored = config.folder / WEIGHTS, _CONSTANTS_IF_UNSTATED | config.constants
    load_weights(state, read_tensors(path)[0], path)
    for own in _find_constants(state):
        own.update({name: stored[name] for name in own})


def _find_constants(state: nn.Module) -> list[dict[str, float]]:
    return [module.constants for module in state.modules() if isinstance(module, WithConstants)]


def _is_replaceable(folder: Path) -> bool:
    """Saving replaces the folder, so it must hold nothing but an earlier save."""
    names = {path.name for path in folder.iterdir()} - {".DS_Store"}
    if (folder / HELD / CONFIG).exists() and _is_replaceable(folder / HELD):
        names -= {HELD}
    in_a_run = any((parent / "run.json").exists() for parent in folder.resolve().parents[:3])
    if names != {CONFIG, WEIGHTS} or in_a_run:
        return not names
    return "actline_version" in read_json(folder / CONFIG)


Fitted = TypeVar("Fitted", bound=FittedModel, covariant=True)


class PreparedFit(typing.Protocol[Fitted]):
    """Data and settings that have passed every check, and are ready to train on."""

    @property
    def settings(self) -> Any: ...

    @property
    def metadata(self) -> ModelMetadata: ...

    def fit(self, trainer: Trainer) -> Fitted: ...


class Model(abc.ABC, Generic[Fitted]):
    """The members that `Segmenter` and `Forecaster` share."""

    def __init__(self, settings: Any, device: torch.device, fitted: Fitted | None = None) -> None:
        self.history: History = [] if fitted is None else fitted.history
        self._requested, self._device, self._fitted = settings, device, fitted

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the classes, in the order of the network's outputs."""
        return self.fitted.metadata.classes

    @property
    def fps(self) -> float | None:
        """The frames a second that the model was trained at, or None if the data had no rate."""
        return self.fitted.metadata.fps

    @property
    def network(self) -> nn.Module:
        """The trained PyTorch module. A segmenter's maps features (B, D, T) to logits."""
        return self.fitted.network

    @property
    def settings(self) -> dict[str, Any]:
        """The settings as they were given, or after fitting as they were used."""
        return dataclasses.asdict(self._fitted.settings if self._fitted else self._requested)

    def fit(self, train: Dataset, *, progress: Listener = True) -> Self:
        """Train afresh on a dataset. The same seed and thread count give the same weights.

        The features of any videos are extracted first. `history` then holds a record of each epoch.

        Args:
            train: The recordings to learn from.
            progress: Whether to show progress on stderr, or a function that takes a `Progress`.

        Returns:
            This model.
        """
        if not isinstance(train, Dataset):
            raise InputError(
                f"fit takes a Dataset, not a {type(train).__name__}. "
                "Use Dataset.open(folder), or Dataset(recordings)."
            )
        with report_to(progress):
            train = extract_needed(train, self._select_needing_features(train), str(self._device))
            prepared = self.prepare(train)
            self._fitted = prepared.fit(Trainer(seed=self._requested.seed, device=self._device))
        self.history = self._fitted.history
        return self

    def save(self, folder: StrPath) -> None:
        """Write a model folder, which `actline.load` and every command read.

        Args:
            folder: A new or empty folder, or one that holds an earlier save, which is replaced.
        """
        self.fitted.save(user_path(folder))

    # The rest is for actline's own use.

    @classmethod
    def wrap(cls, fitted: FittedModel) -> Self:
        """Give a trained model its public face."""
        model = cls.__new__(cls)
        Model.__init__(model, fitted.settings, fitted.device, fitted)
        return model

    @property
    def fitted(self) -> Fitted:
        if self._fitted is None:
            kind = type(self).__name__.lower()
            raise InputError(f"This {kind} isn't trained. Call fit, or use actline.load.")
        return self._fitted

    @abc.abstractmethod
    def prepare(self, train: Dataset) -> PreparedFit[Fitted]:
        """Do all that can refuse the data or the settings."""

    @abc.abstractmethod
    def _select_needing_features(self, train: Dataset) -> Dataset: ...
