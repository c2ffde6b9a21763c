"""Before a forecaster trains: what it will learn from, and all that can refuse the data."""

import dataclasses

from actline.data.dataset import Dataset
from actline.errors import InputError, counted, listed, notice
from actline.forecast.method import Method
from actline.forecast.settings import PERSIST, ForecasterSettings
from actline.forecast.visible import Visible, visible_recordings
from actline.metrics.planning import work_end
from actline.segment.segmenter import Segmenter
from actline.training.card import Card


def prepared(
    train: Dataset, settings: ForecasterSettings, method: Method, given: Segmenter | None
) -> tuple[list[Visible], Card]:
    """`settings` have no choice left open, and `given` is the user's segmenter."""
    if not train._labelled():
        raise InputError(
            f"{train._name}: no training recording has a timeline. "
            "Label at least a few in full, in groundTruth/ or annotations/."
        )
    _check_inputs(settings, has_segmenter=given is not None)
    if settings.causal:
        _check_causal(settings, given)
    recordings, class_frames = visible_recordings(train, settings)
    full = [one.labels for one in recordings if one.is_full and one.labels is not None]
    if not any((labels >= 0).any() for labels in full):
        raise InputError(
            f"{train._name}: no step of a fully labelled recording lasts as long as a frame. "
            "Check --fps, and that times are in seconds."
        )
    if settings.uses_weak and all(one.is_full for one in recordings):
        remedy = "Lower --full-fraction, add a tags.csv" if len(train) > 1 else "Add recordings"
        raise InputError(
            f"--supervision {settings.supervision} learns from weakly labelled recordings, and "
            f"there are none. {remedy}, or use --supervision full."
        )
    has_tagged = any(r.tags and not r._timeline for r in train)
    if has_tagged and settings.inputs == "labels" and settings.model != PERSIST:
        notice(
            "Recordings with tags alone are left out, since a tag is of use only beside features "
            "and this model reads labels."
        )
    used = {one.id for one in recordings}
    known = train._subset(r for r in train if r.id in used or r._timeline)
    width = known._checked_width() if settings.inputs == "features" else None
    if given is not None:
        # Even beside --inputs labels: its frames become the network's when it reads features.
        given._card.rate_for(train.fps, f"{train._name}, for --segmenter,")
        if width is not None:
            given._card.recording_of(known[0], None)  # refuses another width
    # A segmenter that is given is there to be read, unless its job is to give pseudo-labels.
    if not method.reads_features() or (given and not settings.uses_unlabelled):
        width = None
    card = Card.of(known, class_frames, width)
    ends = {
        one.id: work_end(one.labels, card.background_classes)
        for one in recordings
        if one.is_full and one.labels is not None
    }
    card = dataclasses.replace(card, work_ends=ends)
    if given is not None:
        _check_segmenter(given._card, train, card)
    method.check(recordings, card, settings)
    return recordings, card


def reads_segmenter(settings: ForecasterSettings, card: Card) -> bool:
    """Whether features reach the network as a segmenter's labels."""
    return settings.inputs == "features" and card.feature_width is None


def needs_segmenter(settings: ForecasterSettings, card: Card) -> bool:
    return reads_segmenter(settings, card) or settings.uses_unlabelled


def _check_inputs(settings: ForecasterSettings, *, has_segmenter: bool) -> None:
    if settings.model == PERSIST and settings.inputs == "features" and not has_segmenter:
        raise InputError(
            "persist repeats the last observed label. Use --inputs labels, or give a --segmenter."
        )
    if settings.uses_unlabelled and settings.inputs == "labels":
        raise InputError(
            "--supervision segmenter labels the weak recordings from their features. "
            "Use --inputs features, or another supervision."
        )


def _check_causal(settings: ForecasterSettings, given: Segmenter | None) -> None:
    if given is None and settings.inputs == "labels":
        raise InputError(
            "--causal is for following videos or features live, and this forecaster reads labels. "
            "Leave it out, train on features, or give a causal --segmenter."
        )
    if given is not None and not given.settings["causal"]:
        raise InputError(
            "--causal needs a causal segmenter, and the one given reads ahead. "
            "Train that with --causal too, or leave out --segmenter."
        )


def _check_segmenter(theirs: Card, train: Dataset, card: Card) -> None:
    steps = set(card.classes) - set(card.background)
    if steps and steps.isdisjoint(theirs.classes):
        raise InputError(
            f"The segmenter's classes ({listed(theirs.classes, 3)}) hold none of the steps of "
            f"{train._name} ({listed(sorted(steps), 3)}). Give one trained on these labels."
        )
    if unknown := [name for name in theirs.classes if name not in card.classes]:
        notice(f"The segmenter has labels that the forecaster can't learn: {listed(unknown)}.")
    hidden = [r.id for r in train._labelled() if r.id not in card.work_ends and theirs.has_seen(r)]
    if hidden:
        notice(
            f"The segmenter was trained on {counted(len(hidden), 'recording')} whose labels this "
            f"supervision hides ({listed(hidden, 3)}), so the score is not that of so few labels. "
            "Leave out --segmenter to have one trained on the fully labelled share."
        )
