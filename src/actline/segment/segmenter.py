"""The Segmenter, which joins a network, a loss and a decoder."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from actline.data.dataset import Dataset
from actline.data.metadata import ModelConfig, ModelMetadata, damaged_model, describe_unknown_data
from actline.data.model_input import Source, open_input
from actline.data.recording import Recording
from actline.devices import pick_device, seed_block
from actline.errors import InputError, notice
from actline.files import StrPath, user_path
from actline.labelling.pseudo_labels import (
    LearnFrom,
    count_labels,
    label_bare_recordings,
    label_tagged_recordings,
    note_labels,
    select_to_learn_from,
)
from actline.progress import Listener, report_to
from actline.segment.continuing import (
    copy_weights,
    remember_seen,
    shorten_training,
)
from actline.segment.decoders import DECODERS, SMOOTHER
from actline.segment.foreign_checkpoints import read_checkpoint
from actline.segment.inference import FittedSegmenter, SegmentationModel, SegmenterState, apply_lag
from actline.segment.network import call_network
from actline.segment.registry import LOSSES, MODELS
from actline.segment.training import SegmenterSettings, TrainingSet
from actline.settings import check_settings, choose, complete_settings
from actline.timeline import Timeline, rate_needed
from actline.training.loop import Trainer
from actline.training.model import Model, load_state
from actline.training.tensors import limit_weights, load_weights

CUSTOM = "custom"  # the model's name when it is the user's own module
DEFAULT, FIRST_DEFAULT = "spliced", "ensemble"  # the second is that of release 0.1.0
_RECIPES = (DEFAULT, FIRST_DEFAULT)  # the models that bring a loss and a decoder of their own
_OWN_MODULE = SegmentationModel(nn.Module, MODELS["mstcn"].training)


class Segmenter(Model[FittedSegmenter]):
    """Labels every frame of a recording.

    A segmenter is a network, the loss that trains it, and a decoder that turns its output into
    labels. With none of the three named, it is actline's default recipe. Name any, and the others
    are as in its paper.

    Args:
        model: "spliced", "ensemble", "mstcn", "asformer" or "diffact". It may also be your own
            `nn.Module`, which is trained in place. That takes features (B, D, T), and returns
            logits (B, C, T) or (stages, B, C, T), alone or in a pair with an embedding (B, H, T).
        loss: "ce", "class-balanced", "logit-adjusted", "focal" or "cost-sensitive".
        decoder: "argmax", "tau-norm", "ncm", "sncm", "viterbi", "filter" or "smoother".
        causal: Never read later frames, so that a `Watcher` can follow a recording live.
        lag: For a causal model, how many seconds a label may wait for later frames.
        seed: Fixes the first weights and every random choice of training.
        stride: Read only every `stride`-th frame. Every frame still gets a label.
        learn_from: "timelines"; "tags" to use those too; or "all", which adds the recordings that
            have no labels. The default recipe uses all, and the papers' models stop at tags.
        epochs: How long to train. By default this and the next three are the model's own.
        learning_rate: Adam's learning rate.
        weight_decay: Adam's weight decay.
        batch_size: How many recordings or crops make one update.
        model_options: Keyword arguments of the network, such as `{"width": 32}`.
        loss_options: Keyword arguments of the loss, such as `{"tau": 0.7}`.
        decoder_options: Keyword arguments of the decoder.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".

    Example:
        `actline.Segmenter().fit(actline.Dataset.open("kitchen")).predict("new.mp4")`
    """

    _own_network: nn.Module | None = None

    def __init__(
        self,
        model: str | nn.Module | None = None,
        loss: str | None = None,
        decoder: str | None = None,
        *,
        causal: bool = False,
        lag: float | None = None,
        seed: int = 0,
        stride: int = 1,
        learn_from: str | None = None,
        epochs: int | None = None,
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        batch_size: int | None = None,
        model_options: Mapping[str, Any] | None = None,
        loss_options: Mapping[str, Any] | None = None,
        decoder_options: Mapping[str, Any] | None = None,
        device: str = "auto",
    ) -> None:
        self._own_network = model if isinstance(model, nn.Module) else None
        given = {
            "model": model if self._own_network is None else CUSTOM,
            "loss": loss,
            "decoder": decoder,
            "causal": causal,
            "lag": lag,
            "seed": seed,
            "stride": stride,
            "learn_from": learn_from,
            "epochs": epochs,
            "learning_rate": learning_rate,
            "weight_decay": weight_decay,
            "batch_size": batch_size,
            "model_options": model_options or {},
            "loss_options": loss_options or {},
            "decoder_options": decoder_options or {},
        }
        settings = resolve_segmenter_settings(
            given, "Segmenter", is_own_module=self._own_network is not None
        )
        super().__init__(settings, pick_device(device))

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
        """Make a segmenter of the weights that the authors' MS-TCN or ASFormer code saved.

        Args:
            path: The checkpoint, such as `epoch-50.model`.
            trained_on: The training side of its fold, from which the decoders are fitted too. Or
                just the class names, in the order of its mapping.txt.
            stride: The network read every `stride`-th frame.
            fps: The rate of the features, where `trained_on` is only the names.
            device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        """
        checkpoint = read_checkpoint(path := user_path(path))
        given = {"model": checkpoint.model, "stride": stride, "model_options": checkpoint.options}
        settings, where = resolve_segmenter_settings(given, "Segmenter"), pick_device(device)
        data = None
        if isinstance(trained_on, Dataset):
            data = TrainingSet.of(trained_on, where)
            metadata = data.metadata
        else:
            metadata = describe_unknown_data(trained_on, checkpoint.n_features, fps)
        if (metadata.feature_width, len(metadata.classes)) != (
            checkpoint.n_features,
            checkpoint.n_classes,
        ):
            raise InputError(
                f"{path} is for {checkpoint.n_classes} classes and features {checkpoint.n_features}"
                f" wide, not {len(metadata.classes)} and {metadata.feature_width}. "
                "Give the dataset or mapping that it was trained on."
            )
        segmenter = _build(settings, metadata, where, None)
        load_weights(segmenter.network, checkpoint.tensors, path)
        if data is not None:
            segmenter.measure_training_set(data)
        return cls.wrap(segmenter)

    def __repr__(self) -> str:
        parts = self._requested
        return f"Segmenter(model={parts.model!r}, loss={parts.loss!r}, decoder={parts.decoder!r})"

    @property
    def pseudo_labels(self) -> dict[str, Timeline]:
        """The timelines that `fit` made of tags and for unlabelled recordings, by id.

        A segment that the model made has a confidence. They are not saved with the model.
        """
        return self.fitted.pseudo_labels

    def predict(
        self,
        source: Source,
        *,
        fps: float | None = None,
        decoder: str | None = None,
        progress: Listener = False,
    ) -> Timeline:
        """Give the timeline of a recording, with each segment's confidence.

        Args:
            source: A `Recording`, the path of a video or a feature file, or an array (T, D).
            fps: The rate of the features, if the model has none. It never resamples.
            decoder: Another decoder to use in place of the model's own.
            progress: Whether to show a video's extraction on stderr, or a function that takes a
                `Progress`.
        """
        with report_to(progress):
            return self.fitted.predict(self._open_in_seconds(source, fps), decoder).timeline

    def find_unfamiliar(
        self, source: Source, *, fps: float | None = None, progress: Listener = False
    ) -> Timeline:
        """Give the stretches of a recording that are unlike all the training data.

        A frozen sensor, a black picture, other units and swapped columns all show so. The labels
        there are guesses, of which `predict` gives notice too.

        Args:
            source: A `Recording`, the path of a video or a feature file, or an array (T, D).
            fps: The rate of the features, if the model has none.
            progress: Whether to show a video's extraction on stderr, or a function that takes a
                `Progress`.

        Returns:
            A segment labelled "unfamiliar" for each stretch. Usually there is none.
        """
        with report_to(progress):
            return self.fitted.find_unfamiliar(self._open_in_seconds(source, fps))

    def predict_frames(
        self, source: Source, *, decoder: str | None = None, progress: Listener = False
    ) -> list[str]:
        """Give a label for each frame of a recording. Unlike `predict`, it needs no frame rate.

        Args:
            source: A `Recording`, the path of a video or a feature file, or an array (T, D).
            decoder: Another decoder to use in place of the model's own.
            progress: Whether to show a video's extraction on stderr, or a function that takes a
                `Progress`.
        """
        recording, classes = open_input(self.fitted.metadata, source, None), self.classes
        with report_to(progress):
            [decoded] = self.fitted.decode(recording, [self.fitted.choose_decoder(decoder)])
        return [classes[index] for index in decoded.labels.tolist()]

    def predict_proba(self, source: Source, *, progress: Listener = False) -> NDArray[np.float32]:
        """Give the network's probability of each class in each frame, before any decoder.

        Args:
            source: A `Recording`, the path of a video or a feature file, or an array (T, D).
            progress: Whether to show a video's extraction on stderr, or a function that takes a
                `Progress`.

        Returns:
            An array (T, C) whose rows sum to 1. Its columns are in the order of `classes`.
        """
        with report_to(progress):
            return self.fitted.predict_probabilities(open_input(self.fitted.metadata, source, None))

    # The rest is for actline's own use.

    def prepare(self, train: Dataset) -> "PreparedSegmenter":
        if self._requested.model == CUSTOM and self._own_network is None:  # it was loaded
            self._own_network = self.network
        if self._own_network is not None and train.options.poses is None:
            train = train.keep_plain_poses()  # it was built for the width of `Recording.features`
        prepared = prepare_segmenter(self._requested, train, self._device, self._own_network)
        if self._own_network is not None:  # it is trained in place, so the last fit is lost
            self._fitted = None
        return prepared

    def _open_in_seconds(self, source: Source, fps: float | None) -> Recording:
        recording = open_input(self.fitted.metadata, source, fps)
        if recording.fps is None:
            raise rate_needed("A timeline in seconds, unlike predict_frames,")
        return recording

    def _select_needing_features(self, train: Dataset) -> Dataset:
        return select_to_learn_from(train, choose_learn_from(self._requested))


# --- Settings.


def resolve_segmenter_settings(
    given: Mapping[str, Any], where: str, *, is_own_module: bool = False
) -> SegmenterSettings:
    """Check the settings, name all three parts, and write out every default of their options."""
    rest = {name: value for name, value in given.items() if name != "lag"}
    settings = _name_parts(SegmenterSettings(**check_settings(SegmenterSettings, rest, where)))
    if given.get("lag") is not None:
        settings = dataclasses.replace(settings, decoder=SMOOTHER)
        settings = apply_lag(settings, given["lag"], given.get("decoder"))
    assert settings.model is not None and settings.loss is not None and settings.decoder is not None
    model = _OWN_MODULE if is_own_module else choose("model", settings.model, MODELS)
    if settings.causal and model.causal_network is None:
        raise InputError(
            f"The model {settings.model} reads whole recordings, so it can't be causal. "
            "Leave out `model`, or choose mstcn."
        )
    parts: dict[str, Any] = {
        "model_options": model.network,
        "loss_options": choose("loss", settings.loss, LOSSES),
        "decoder_options": choose("decoder", settings.decoder, DECODERS),
    }
    options: dict[str, Any] = {
        name: complete_settings(part, getattr(settings, name), name) for name, part in parts.items()
    }
    model.check_options(options["model_options"])
    return dataclasses.replace(settings, **options)


def _name_parts(settings: SegmenterSettings) -> SegmenterSettings:
    """Name the model, the loss and the decoder. Any left out come from the others' paper."""
    is_open = (settings.model, settings.loss, settings.decoder) == (None, None, None)
    if is_open or settings.model in _RECIPES:
        loss = settings.loss or "cost-sensitive"
        live = "filter" if settings.model == FIRST_DEFAULT else SMOOTHER
        decoder = settings.decoder or (live if settings.causal else "viterbi")
        # The recipe takes the gain of the current multipliers, as the paper does.
        own = {"accumulate": False} if loss == "cost-sensitive" else {}
        return dataclasses.replace(
            settings,
            model=settings.model or DEFAULT,
            loss=loss,
            decoder=decoder,
            loss_options=own | settings.loss_options,
        )
    if settings.model is None:
        notice(
            "A loss or a decoder was named and no model, so the model is the paper's, mstcn. "
            "To change that part of the default instead, also name the model spliced."
        )
    loss = settings.loss or "ce"  # a decoder is chosen after training, so it never implies a loss
    by_segment = loss == "cost-sensitive" and not settings.causal
    decoder = settings.decoder or ("sncm" if by_segment else "argmax")
    return dataclasses.replace(
        settings, model=settings.model or "mstcn", loss=loss, decoder=decoder
    )


def choose_learn_from(settings: SegmenterSettings) -> LearnFrom:
    """A paper's model is a baseline, so it reads unlabelled recordings only when it is told to."""
    return settings.learn_from or ("all" if settings.model == DEFAULT else "tags")


def _get_model(settings: SegmenterSettings) -> SegmentationModel:
    return MODELS.get(settings.model or CUSTOM, _OWN_MODULE)


# --- Training and loading.


@dataclass(frozen=True)
class PreparedSegmenter:
    requested: SegmenterSettings  # before the data filled in what was left open
    data: TrainingSet
    untrained: FittedSegmenter
    counts: Mapping[str, int]  # of each kind of label
    # Where some recordings have no labels: all the recordings, and the epochs of the first fit.
    teaching: tuple[Dataset, int | None] | None

    @property
    def settings(self) -> SegmenterSettings:
        return self.untrained.settings

    @property
    def metadata(self) -> ModelMetadata:
        return self.data.metadata

    def fit(self, trainer: Trainer) -> FittedSegmenter:
        if self.teaching is None:
            return self._fit(self.untrained, self.data, trainer)
        # The network first learns from what people labelled. It then labels the rest, and goes on.
        everything, epochs = self.teaching
        first = dataclasses.replace(
            trainer,
            title=f"{trainer.title} first".strip(),
            checkpoints=trainer.checkpoints and trainer.checkpoints / "first",
            tensorboard=None,
        )
        briefly = dataclasses.replace(self.settings, epochs=epochs)
        teacher = self._fit(dataclasses.replace(self.untrained, settings=briefly), self.data, first)
        made = label_bare_recordings(
            everything, self.metadata.classes, teacher.predict_probabilities
        )
        labels = [recording.frame_labels(self.metadata.classes) for recording in made.train]
        data = dataclasses.replace(self.data, recordings=list(made.train), labels=labels)
        guessed = self.untrained.pseudo_labels | made.timelines
        return self._fit(dataclasses.replace(self.untrained, pseudo_labels=guessed), data, trainer)

    @staticmethod
    def _fit(segmenter: FittedSegmenter, data: TrainingSet, trainer: Trainer) -> FittedSegmenter:
        settings = segmenter.settings
        assert settings.loss is not None
        labels, training = data.subsample(settings.stride), _get_model(settings).training
        loss = LOSSES[settings.loss](labels, len(data.metadata.classes), **settings.loss_options)
        history, stand_in, held_out = training.train(
            segmenter.network, loss.to(data.device), data, settings, trainer
        )
        segmenter.measure_training_set(data, training.order_weight)
        if stand_in is not None:
            real = [i for i in held_out if data.recordings[i].id not in segmenter.pseudo_labels]
            segmenter.calibrate(stand_in, data, real)
        return dataclasses.replace(segmenter, history=history)


def prepare_segmenter(
    requested: SegmenterSettings,
    train: Dataset,
    device: torch.device,
    own_network: nn.Module | None = None,
    init: ModelConfig | None = None,
) -> PreparedSegmenter:
    """Do all that can refuse the data or the settings, and end with an untrained network."""
    model, stride = _get_model(requested), requested.stride
    used = select_to_learn_from(train, learn_from := choose_learn_from(requested))
    used.check_classes()
    used.check_features()
    earlier = None if init is None else load_segmenter(init, device)
    if earlier is not None:
        open_input(earlier.metadata, used[0], None)  # refuses other features
    made = label_tagged_recordings(used)
    data = TrainingSet.of(made.train, device)
    metadata = note_labels(data.metadata, used, made)
    metadata = metadata if earlier is None else remember_seen(metadata, earlier.metadata)
    data = dataclasses.replace(data, metadata=metadata)
    read = max(labels[::stride].max() for labels in data.labels)
    output = max(model.inference.subsample_labels(labels, stride).max() for labels in data.labels)
    if min(read, output) < 0:
        raise InputError(f"A stride of {stride} steps over every labelled frame. Lower it.")

    def fill_settings(data: TrainingSet, given: SegmenterSettings) -> SegmenterSettings:
        left_open = {
            name: value
            for name, value in model.training.choose_defaults(data, given).items()
            if name == "model_options" or getattr(requested, name) is None
        }
        left_open = left_open if earlier is None else shorten_training(left_open, earlier, metadata)
        return dataclasses.replace(requested, learn_from=learn_from, **left_open)

    settings, teaching = fill_settings(data, requested), None
    if bare := [recording for recording in used if not recording.label_names]:
        # The effort follows how much data there is, so any labels can stand in for those to come.
        stand_ins = [np.resize(max(data.labels, key=len), recording.n_frames) for recording in bare]
        whole = TrainingSet(metadata, data.recordings + bare, data.labels + stand_ins, device)
        teaching, settings = (made.train, settings.epochs), fill_settings(whole, settings)
    untrained = _build(settings, metadata, device, own_network)
    untrained = dataclasses.replace(untrained, pseudo_labels=made.timelines)
    if earlier is not None:
        more = dataclasses.replace(metadata, classes=(*metadata.classes, ""))
        copy_weights(earlier, untrained, _build(settings, more, device, None))
    untrained.choose_decoder()  # refuses one that the network can't serve
    untrained.count_lag_frames(
        settings.decoder_options.get("lag") or None
    )  # refuses it with no rate
    return PreparedSegmenter(requested, data, untrained, count_labels(used), teaching)


def load_segmenter(
    config: ModelConfig, device: torch.device, own_network: nn.Module | None = None
) -> FittedSegmenter:
    is_own = own_network is not None
    if (config.settings.get("model") == CUSTOM) != is_own:
        raise InputError(
            f"{config.folder} holds one of actline's networks. Leave out network=."
            if is_own
            else f"{config.folder} holds the weights of your own module, and a saved model holds "
            "no code. Load it in Python: actline.load(path, network=YourModule(...))."
        )
    settings = resolve_segmenter_settings(config.settings, str(config.folder), is_own_module=is_own)
    if config.metadata.feature_width is None:
        raise damaged_model(config.folder)
    segmenter = _build(settings, config.metadata, device, own_network)
    load_state(segmenter.state, config)
    return segmenter


def _build(
    settings: SegmenterSettings,
    metadata: ModelMetadata,
    device: torch.device,
    network: nn.Module | None,
) -> FittedSegmenter:
    """Make an untrained segmenter, around the user's own `network` if there is one."""
    assert metadata.feature_width is not None
    model, n_features, n_classes = (
        _get_model(settings),
        metadata.feature_width,
        len(metadata.classes),
    )
    with seed_block(device, settings.seed, "weights"):
        if network is None:
            network_class = model.causal_network if settings.causal else model.network
            assert network_class is not None
            with limit_weights():
                network = network_class(n_features, n_classes, **settings.model_options)
        width = _probe(network, n_features, n_classes, device, is_own=settings.model == CUSTOM)
    state = SegmenterState(network, n_features, n_classes, width).to(device)
    return FittedSegmenter(
        settings=settings, metadata=metadata, state=state, device=device, inference=model.inference
    )


@torch.no_grad()
def _probe(
    network: nn.Module, n_features: int, n_classes: int, device: torch.device, *, is_own: bool
) -> int:
    """Check that a network fits the data, and give the width of its embedding."""
    name, probe = type(network).__name__, torch.zeros(1, n_features, 64, device=device)
    try:
        logits, embedding = call_network(network.to(device).eval(), probe)
    except (RuntimeError, TypeError, ValueError) as error:
        if not is_own or isinstance(error, InputError):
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
    return embedding.shape[1]
