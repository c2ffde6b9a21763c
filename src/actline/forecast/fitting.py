"""A forecaster's life: its settings are resolved, its data prepared, and it is fitted or loaded."""

import dataclasses
import functools
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from actline.data.dataset import Dataset
from actline.data.metadata import (
    CONFIG,
    HELD,
    UNKNOWN_END,
    ModelConfig,
    ModelMetadata,
    damaged_model,
    describe_training_data,
    pack_timelines,
    read_config,
)
from actline.data.model_input import open_input, read_as_trained, read_frames
from actline.errors import InputError, format_count, format_list, notice, suggest_spelling
from actline.files import sole_writer
from actline.forecast.inputs import Observation
from actline.forecast.method import Method
from actline.forecast.recognition import Recogniser, recognise
from actline.forecast.registry import METHODS
from actline.forecast.result import FrameForecast
from actline.forecast.samples import FrameTag, TrainingSample, make_samples, map_classes
from actline.forecast.settings import ForecasterSettings
from actline.forecast.weakly_supervised import SUPERVISIONS
from actline.labelling.pseudo_labels import label_tagged_recordings
from actline.limits import MAX_FRAMES
from actline.metrics.planning import work_end
from actline.segment.continuing import inherit_settings
from actline.segment.inference import FittedSegmenter
from actline.segment.segmenter import (
    FIRST_DEFAULT,
    PreparedSegmenter,
    load_segmenter,
    prepare_segmenter,
    resolve_segmenter_settings,
)
from actline.settings import check_settings, choose
from actline.timeline import Indices, runs
from actline.training.loop import Trainer
from actline.training.model import FittedModel, load_state

_SETTLED_IN_TRAINING = ("model", "supervision", "inputs", "attention")


def resolve_forecaster_settings(given: Mapping[str, Any], where: str) -> ForecasterSettings:
    """Check the settings, name the model, and write out every default of its options."""
    settings = ForecasterSettings(**check_settings(ForecasterSettings, given, where))
    of_paper = settings.supervision is not None or settings.attention is not None
    name = settings.model or ("lstm" if of_paper else "planner")
    method = choose("model", name, METHODS)
    if settings.causal and not method.is_live:
        raise InputError(
            f"Only the planner forecasts live, so {name} takes no `causal`. Leave it out, or "
            "else `model`, `supervision` and `attention`."
        )
    if method.learns and settings.supervision == "full" and settings.hides_labels:
        raise InputError(
            "`supervision='full'` keeps every label, so it takes no `full_fraction`. To train "
            "on the fully labelled share alone, use `supervision='subset'`."
        )
    if settings.model is None and of_paper:
        notice(
            "A supervision or attention was named and no model, so the model is the paper's, "
            "lstm. To keep the default instead, also name the model planner."
        )
    if settings.recipe not in (None, *method.recipes):
        raise InputError(
            f"The model {name} has no recipe {settings.recipe!r}"
            f"{suggest_spelling(str(settings.recipe), method.recipes)}. "
            + (f"Choose from: {', '.join(method.recipes)}." if method.recipes else "Leave it out.")
        )
    choose("supervision", settings.supervision or "full", SUPERVISIONS)
    return method.resolve(dataclasses.replace(settings, model=name))


def get_method(settings: ForecasterSettings) -> Method:
    assert settings.model is not None
    return METHODS[settings.model]


@dataclass(frozen=True, kw_only=True)
class FittedForecaster(FittedModel):
    kind = "forecaster"
    settings: ForecasterSettings
    segmenter: FittedSegmenter | None  # whose labels it reads, or which gave it pseudo-labels

    @property
    def method(self) -> Method:
        return get_method(self.settings)

    @property
    def feature_metadata(self) -> ModelMetadata | None:
        """That of the part which reads features: the network, or else the segmenter."""
        if self.metadata.feature_width is not None:
            return self.metadata
        if self.segmenter is None:
            return None
        theirs = self.segmenter.metadata
        return dataclasses.replace(theirs, fps=theirs.fps or self.metadata.fps)

    def observe_features(self, frames: NDArray[Any], fps: float | None) -> Observation:
        """Give what the network is shown of the features (n, D) before a cut."""
        classes = self.metadata.classes
        if self.metadata.feature_width is not None:
            return Observation(frames, classes, fps)
        assert self.segmenter is not None
        if self._recogniser is not None:
            return self._recogniser.observe(frames, classes, fps)
        labels = recognise(self.segmenter, frames)
        return Observation.of_recognised(labels, self.segmenter.metadata.classes, classes, fps)

    @functools.cached_property
    def _recogniser(self) -> Recogniser | None:
        """None for a causal segmenter too, whose forecasts are those that it gives live."""
        constants = getattr(self.network, "constants", {})
        if self.segmenter is None or self.segmenter.settings.causal or "readings" not in constants:
            return None
        return Recogniser(self.segmenter, constants)

    @torch.inference_mode()
    def forecast(
        self, seen: Sequence[Observation], length: int | None, n_frames: int
    ) -> list[FrameForecast]:
        """Forecast the `n_frames` after each cut of one recording, whose `length` may be known."""
        length = length if self.method.takes_length(self.settings) else None
        return self.method.forecast(self.network.eval(), self.metadata, seen, length, n_frames)

    def check_outrun(self, n_frames: int, fps: float, *, announce: bool = True) -> bool:
        """Say whether a recording is already longer than any in training, with a notice if so."""
        longest = max(self.metadata.trained_on.values())
        if not self.method.learns or n_frames <= longest:
            return False
        if announce:
            notice(
                f"The recording has run for {n_frames / fps:.0f} s, and the longest in training "
                f"for {longest / fps:.0f} s. What is said of its future is a guess. Train on "
                "recordings as long as this, or start afresh with each piece of work."
            )
        return True

    def write_files(self, folder: Path) -> None:
        super().write_files(folder)
        if self.segmenter is not None:
            self.segmenter.write_files(folder / HELD)


@dataclass(frozen=True)
class PreparedForecaster:
    settings: ForecasterSettings
    metadata: ModelMetadata
    samples: list[TrainingSample]
    segmenter: FittedSegmenter | None  # the user's
    segmenter_to_fit: tuple[PreparedSegmenter, Dataset] | None  # with the labels that it may see

    def fit(self, trainer: Trainer) -> FittedForecaster:
        settings, metadata, samples = self.settings, self.metadata, self.samples
        method, segmenter = get_method(settings), self.segmenter
        if self.segmenter_to_fit is not None:
            segmenter = _fit_segmenter(*self.segmenter_to_fit, trainer)
        if needs_segmenter(settings, metadata):
            assert segmenter is not None
            whole = settings.uses_unlabelled
            samples = [
                one if one.is_full else pseudo_label(one, segmenter, metadata.classes, whole=whole)
                for one in samples
            ]
        network = method.build(metadata, settings, trainer.device)
        history = method.train(network, samples, metadata, settings, trainer)
        return FittedForecaster(
            settings=settings,
            metadata=metadata,
            state=nn.ModuleDict({"network": network}),
            device=trainer.device,
            history=history,
            segmenter=segmenter,
            pseudo_labels=segmenter.pseudo_labels if segmenter else {},
        )


def prepare_forecaster(
    requested: ForecasterSettings,
    train: Dataset,
    device: torch.device,
    segmenter: FittedSegmenter | None,
    init: ModelConfig | None = None,
) -> PreparedForecaster:
    """Do all that can refuse the data or the settings.

    `segmenter` is the user's, if given. `init` is one that its own segmenter goes on from.
    """
    method, given = get_method(requested), train
    if not train.select_labelled() and (tagged := train.select_labelled_or_tagged()):
        tagged.check_classes()
        tagged.check_features()
        train = label_tagged_recordings(train).train
    for name in method.ignored_settings:
        if getattr(requested, name) != getattr(ForecasterSettings, name):
            notice(f"The {requested.model} has no use for {name}, so that setting is ignored.")
    train = train if segmenter is None else read_as_trained(segmenter.metadata, train)
    can_read_features = train.has_features and (method.learns or segmenter is not None)
    inputs = requested.inputs or ("features" if can_read_features else "labels")
    settings = method.choose_defaults(dataclasses.replace(requested, inputs=inputs), train)
    samples, metadata = _read_training_data(train, settings, method, segmenter)
    to_fit = None
    if segmenter is None and needs_segmenter(settings, metadata):
        own: dict[str, Any] = {
            "causal": settings.causal,
            "seed": settings.seed,
            "epochs": settings.epochs,
        }
        if settings.recipe == method.first_recipe is not None:  # as stored runs were begun
            own["model"] = FIRST_DEFAULT
        # The segmenter may see a recording's own tags, but never the labels that are hidden.
        sees_weak = settings.uses_unlabelled and "model" not in own
        visible = given.select(
            lambda r: r.id in metadata.work_ends or (sees_weak and not r.label_timeline)
        )
        own = own if init is None else inherit_settings(own, init)
        parts = resolve_segmenter_settings(own, "Forecaster")
        to_fit = prepare_segmenter(parts, visible, device, init=init), visible
    elif init is not None:
        raise InputError(
            "`init` goes on from a segmenter, and this forecaster trains none. Leave it out."
        )
    return PreparedForecaster(settings, metadata, samples, segmenter, to_fit)


def load_forecaster(config: ModelConfig, device: torch.device) -> FittedForecaster:
    _check_whole(config)
    metadata, held = config.metadata, config.folder / HELD
    try:
        settings = resolve_forecaster_settings(config.settings, "settings")
        recipe = settings.recipe or get_method(settings).first_recipe
        settings = dataclasses.replace(settings, recipe=recipe)
        state = nn.ModuleDict({"network": get_method(settings).build(metadata, settings, device)})
    except InputError as error:
        raise InputError(f"{config.folder / CONFIG}: {error}") from None
    segmenter = None
    if held.exists() or needs_segmenter(settings, metadata):
        segmenter = load_segmenter(read_config(held), device)
    load_state(state, config)
    return FittedForecaster(
        settings=settings, metadata=metadata, state=state, device=device, segmenter=segmenter
    )


def _check_whole(config: ModelConfig) -> None:
    """Training left no choice open, and recorded the lengths in whose units the network counts."""
    ends, lengths = config.metadata.work_ends, config.metadata.trained_on
    is_settled = all(config.settings.get(name) is not None for name in _SETTLED_IN_TRAINING)
    are_frames = all(
        type(n) is int and least <= n <= MAX_FRAMES
        for frames, least in ((lengths, 0), (ends, UNKNOWN_END))
        for n in frames.values()
    )
    is_measured = ends.keys() <= lengths.keys() and any(lengths[name] for name in ends)
    if not (is_settled and are_frames and is_measured):
        raise damaged_model(config.folder)


# --- The checks before training, and what it will learn from.


def _read_training_data(
    train: Dataset, settings: ForecasterSettings, method: Method, given: FittedSegmenter | None
) -> tuple[list[TrainingSample], ModelMetadata]:
    """`settings` have no choice left open, and `given` is the user's segmenter."""
    if not train.select_labelled():
        raise InputError(
            f"{train.name}: no training recording has a timeline or tags. "
            "Label a few in groundTruth/ or annotations/, or tag their steps in tags.csv."
        )
    _check_inputs(settings, method, has_segmenter=given is not None)
    if settings.causal:
        _check_causal(settings, given)
    samples, class_frames = make_samples(train, settings)
    full = [one.labels for one in samples if one.is_full and one.labels is not None]
    if not any((labels >= 0).any() for labels in full):
        raise InputError(
            f"{train.name}: no step of a fully labelled recording lasts as long as a frame. "
            "Check `fps`, and that times are in seconds."
        )
    if settings.uses_weak and all(one.is_full for one in samples):
        remedy = "Lower `full_fraction`, add a tags.csv" if len(train) > 1 else "Add recordings"
        raise InputError(
            f"`supervision='{settings.supervision}'` learns from weakly labelled recordings, and "
            f"there are none. {remedy}, or use `supervision='full'`."
        )
    has_tagged = any(r.tags and not r.label_timeline for r in train)
    if has_tagged and settings.inputs == "labels" and method.learns:
        notice(
            "Recordings with tags alone are left out, since a tag is of use only beside features "
            "and this model reads labels."
        )
    used = {one.id for one in samples}
    known = train.with_recordings(r for r in train if r.id in used or r.label_timeline)
    width = known.check_features() if settings.inputs == "features" else None
    if given is not None:
        # Even beside --inputs labels: its frames become the network's when it reads features.
        given.metadata.check_rate(train.fps, f"{train.name}, for `segmenter`,")
        if width is not None:
            open_input(given.metadata, known[0], None)  # refuses another width
    # A segmenter that is given is there to be read, unless its job is to give pseudo-labels.
    if not method.reads_features or (given and not settings.uses_unlabelled):
        width = None
    metadata = describe_training_data(known, class_frames, width)
    ends = {
        one.id: work_end(one.labels, metadata.background_classes)
        for one in samples
        if one.is_full and one.labels is not None
    }
    visible = pack_timelines((r for r in known if r.id in ends), metadata.classes)
    metadata = dataclasses.replace(metadata, work_ends=ends, timelines=visible)
    if given is not None:
        _check_segmenter(given.metadata, train, metadata)
    method.check(samples, metadata, settings)
    return samples, metadata


def reads_segmenter(settings: ForecasterSettings, metadata: ModelMetadata) -> bool:
    """Whether features reach the network as a segmenter's labels."""
    return settings.inputs == "features" and metadata.feature_width is None


def needs_segmenter(settings: ForecasterSettings, metadata: ModelMetadata) -> bool:
    return reads_segmenter(settings, metadata) or settings.uses_unlabelled


def _check_inputs(settings: ForecasterSettings, method: Method, *, has_segmenter: bool) -> None:
    if not method.learns and settings.inputs == "features" and not has_segmenter:
        raise InputError(
            "persist repeats the last observed label. Use `inputs='labels'`, or give a `segmenter`."
        )
    if settings.uses_unlabelled and settings.inputs == "labels":
        raise InputError(
            "`supervision='segmenter'` labels the weak recordings from their features. "
            "Use `inputs='features'`, or another supervision."
        )


def _check_causal(settings: ForecasterSettings, given: FittedSegmenter | None) -> None:
    if given is None and settings.inputs == "labels":
        raise InputError(
            "`causal` is for following videos or features live, and this forecaster reads labels. "
            "Leave it out, train on features, or give a causal `segmenter`."
        )
    if given is not None and not given.settings.causal:
        raise InputError(
            "`causal` needs a causal segmenter, and the one given reads ahead. "
            "Train that with `causal` too, or leave out `segmenter`."
        )


def _check_segmenter(theirs: ModelMetadata, train: Dataset, metadata: ModelMetadata) -> None:
    steps = set(metadata.classes) - set(metadata.background)
    if steps and steps.isdisjoint(theirs.classes):
        raise InputError(
            f"The segmenter's classes ({format_list(theirs.classes, 3)}) hold none of the steps of "
            f"{train.name} ({format_list(sorted(steps), 3)}). Give one trained on these labels."
        )
    if unknown := [name for name in theirs.classes if name not in metadata.classes]:
        notice(f"The segmenter has labels that the forecaster can't learn: {format_list(unknown)}.")
    hidden = [
        r.id
        for r in train.select_labelled()
        if r.id not in metadata.work_ends and theirs.has_seen(r)
    ]
    if hidden:
        notice(
            f"The segmenter was trained on {format_count(len(hidden), 'recording')} whose labels "
            f"this supervision hides ({format_list(hidden, 3)}), so the score is not that of so "
            "few labels. Leave out `segmenter` to have one trained on the fully labelled share."
        )


# --- A forecaster's segmenter: training it, and the labels that it gives weak recordings.


def _fit_segmenter(
    prepared: PreparedSegmenter, labelled: Dataset, trainer: Trainer
) -> FittedSegmenter:
    """Forecasters that see the same labels share one, where the trainer has a place for it."""
    if trainer.shared is None or prepared.metadata.seen_before or prepared.untrained.pseudo_labels:
        return prepared.fit(trainer)
    identity = prepared.requested, labelled.options, labelled.compute_fingerprint(of_features=True)
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:20]
    folder = trainer.shared / f"segmenter-{digest}"
    with sole_writer(folder):  # a second run waits, and then finds it trained
        if not folder.is_dir():
            prepared.fit(trainer).save(folder)
    return load_segmenter(read_config(folder), trainer.device)


def pseudo_label(
    weak: TrainingSample, segmenter: FittedSegmenter, classes: Sequence[str], *, whole: bool
) -> TrainingSample:
    """Labelled to its end, or else only up to its last tag, from the frames before that."""
    assert weak.features is not None
    frames = read_frames(weak.features)
    frames = frames if whole else frames[: weak.tags[-1].frame]
    labels = recognise(segmenter, frames) if len(frames) else np.empty(0, dtype=np.int64)
    labels = obey_tags(map_classes(segmenter.metadata.classes, classes)[labels], weak.tags)
    if whole:
        return dataclasses.replace(weak, is_full=True, labels=labels, length=len(labels), tags=())
    return dataclasses.replace(weak, labels=labels)


def obey_tags(labels: Indices, tags: Sequence[FrameTag]) -> Indices:
    """The labels, changed as little as makes sense to agree with each tag. Tags are in order."""
    labels, settled = labels.copy(), 0
    for frame, label in tags:
        if frame < len(labels) and labels[frame] != label:
            classes, starts, ends = runs(labels)
            index = int(np.searchsorted(ends, frame, side="right"))
            start, end = starts[index], ends[index]
            # A neighbour with the tag's label means that only a boundary is off.
            if index > 0 and classes[index - 1] == label:
                end = frame + 1
            elif index + 1 < len(classes) and classes[index + 1] == label:
                start = frame
            if start < settled:  # an earlier tag holds this segment too, so they share it
                start = min((settled + frame) // 2, frame)
            labels[start:end] = label
        settled = frame + 1
    return labels
