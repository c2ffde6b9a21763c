"""Gives a timeline to each recording that has only tags, or no labels at all."""

import dataclasses
import math
import zlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from actline.data.dataset import Dataset
from actline.data.folds import shuffle_names
from actline.data.metadata import ModelMetadata
from actline.data.model_input import read_frames
from actline.data.recording import Recording
from actline.errors import format_count, format_list, notice
from actline.labelling.alignment import Tokens, align_guesses, align_tags, spread_tags
from actline.labelling.clicks import estimate_delay
from actline.labelling.tokens import Floats, describe_tokens
from actline.progress import track_recordings
from actline.timeline import (
    BACKGROUND,
    UNLABELLED,
    Indices,
    Segment,
    Tag,
    Timeline,
    runs,
    with_holes,
)

LearnFrom = Literal["timelines", "tags", "all"]  # each takes in those before it

TIMELINE, PARTIAL, TAGS, BARE = "timeline", "partial timeline", "tags", "unlabelled"

_TOKENS_IN_A_SHORT_STEP = 8
_MOST_TOKENS = 200_000
_LONGEST_DELAY = 1.5  # seconds
# Each bare recording has to be extracted and read, and soon one more teaches nothing.
_LEAST_BARE, _BARE_FOR_EACH_LABELLED = 60, 4


# --- What each recording has to teach.


def classify_labels(recording: Recording) -> str:
    """Say which kind of labels a recording has."""
    timeline = recording.label_timeline
    if not timeline:
        return TAGS if recording.tags else BARE
    return PARTIAL if (recording.frame_labels(timeline.labels) < 0).any() else TIMELINE


def select_open_tags(recording: Recording, delay: float = 0) -> list[Tag]:
    """Give the tags that lie in no segment, `delay` earlier. Others add nothing, or mark events."""
    timeline = recording.label_timeline or Timeline()
    tags = (tag for tag in recording.tags if timeline.label_at(tag.time) is None)
    return [Tag(max(tag.time - delay, 0), tag.label) for tag in tags]


def select_to_learn_from(train: Dataset, learn_from: LearnFrom) -> Dataset:
    """Give the recordings that a segmenter trains on."""
    if learn_from == "timelines":
        labelled = train.select_labelled()
        return train.with_recordings(r.with_labels(r.label_timeline) for r in labelled)
    ids = {recording.id for recording in train.select_labelled_or_tagged()}
    if ids and learn_from == "all":
        bare = shuffle_names((r.id for r in train if r.id not in ids and r.feature_source), 0)
        ids.update(bare[: max(_LEAST_BARE, _BARE_FOR_EACH_LABELLED * len(ids))])
    return train.select(lambda recording: recording.id in ids)


def count_labels(used: Dataset) -> dict[str, int]:
    """Count the recordings of each kind, and the tags that training uses."""
    kinds = Counter(map(classify_labels, used))
    return {
        "timelines": kinds[TIMELINE],
        "partial_timelines": kinds[PARTIAL],
        "tagged": kinds[TAGS],
        "tags": sum(len(select_open_tags(r)) for r in used),
        "unlabelled": kinds[BARE],
    }


def describe_labels(counts: Mapping[str, int], tag_delay: float) -> str:
    """Put what `count_labels` gives into words."""
    nouns = {
        "timelines": "timeline",
        "partial_timelines": "partial timeline",
        "tags": "tag",
        "unlabelled": "unlabelled recording",
    }
    parts = {key: format_count(counts[key], noun) for key, noun in nouns.items() if counts[key]}
    if counts["tagged"]:
        parts["tags"] += f" (all the labels of {format_count(counts['tagged'], 'recording')})"
    if tag_delay:
        parts["tags"] += f" that come about {tag_delay:.2f} s late"
    *first, last = parts.values()
    return f"{', '.join(first)} and {last}" if first else last


def report_covered_tags(train: Dataset) -> None:
    """Give notice of tags that disagree with the timeline that they lie in."""
    labels = [
        tag.label
        for recording in train.select_labelled()
        for tag in recording.tags
        if recording.label_timeline
        and recording.label_timeline.label_at(tag.time) not in (None, tag.label)
    ]
    if labels:
        notice(
            f"Left out, since a timeline gives another label there: "
            f"{format_count(len(labels), 'tag')} ({format_list(dict.fromkeys(labels), 3)}). If "
            "they mark steps in a timeline's gaps, pass `gaps='unlabelled'`."
        )


# --- The timelines that tags and features imply.


@dataclass(frozen=True)
class PseudoLabels:
    train: Dataset  # with those timelines in place
    timelines: dict[str, Timeline]  # those that are not wholly a person's, by id
    tag_delay: float = 0.0  # how many seconds late the tags were found to be


def label_tagged_recordings(train: Dataset) -> PseudoLabels:
    """Turn tags into steps, and leave bare recordings so. The features must have been checked."""
    told = train.select_labelled_or_tagged()
    if not (tagged := [recording for recording in told if select_open_tags(recording)]):
        return PseudoLabels(train, {})
    # The time between steps is a class too, whether or not any label shows it.
    pause = train.options.gap_label or next(iter(train.background), BACKGROUND)
    classes, rate = tuple(dict.fromkeys((*train.classes, pause))), train[0].rate
    labels = [recording.frame_labels(classes) for recording in told]
    tags = [_list_tags(recording, classes) for recording in told]
    rows = describe_tokens(map(read_frames, told), pool := _choose_pool(labels, tags))
    delay = estimate_delay(rows, tags, pool, _LONGEST_DELAY * rate) / rate
    tags = [_list_tags(recording, classes, delay) for recording in told]
    tokens = [_to_tokens(*one, pool) for one in zip(rows, labels, tags, strict=True)]
    aligned = align_tags(tokens, len(classes), classes.index(pause))
    found = dict(zip((recording.id for recording in told), aligned, strict=True))
    timelines = {r.id: _fill_timeline(r, found[r.id], pool, classes) for r in tagged}
    if train.options.gap_label is None and pause not in train.classes:
        timelines = {
            name: Timeline((s for s in own if s.label != pause), own.duration)
            for name, own in timelines.items()
        }
    return PseudoLabels(_give_timelines(train, timelines), timelines, delay)


def label_bare_recordings(
    train: Dataset, classes: Sequence[str], guess: Callable[[Recording], Floats]
) -> PseudoLabels:
    """Label the recordings that have no timeline, starting from a network's `guess` (T, C)."""
    labels = [recording.frame_labels(classes) for recording in train]
    no_tags = np.empty((2, 0), dtype=np.int64)
    pool = _choose_pool(labels, [no_tags] * len(labels))
    rows = describe_tokens(map(read_frames, train), pool)
    tokens = [_to_tokens(*one, no_tags, pool) for one in zip(rows, labels, strict=True)]
    bare = [r for r, one in zip(train, tokens, strict=True) if (one.labels < 0).all()]
    guesses = [_take_middles(guess(r), pool) for r in track_recordings("Labelling", bare)]
    found = dict(zip((r.id for r in train), align_guesses(tokens, guesses), strict=True))
    timelines = {r.id: _fill_timeline(r, found[r.id], pool, classes) for r in bare}
    return PseudoLabels(_give_timelines(train, timelines), timelines)


def _give_timelines(train: Dataset, timelines: Mapping[str, Timeline]) -> Dataset:
    return train.with_recordings(
        r.with_labels(timelines[r.id], r.tags) if r.id in timelines else r for r in train
    )


def note_labels(metadata: ModelMetadata, used: Dataset, made: PseudoLabels) -> ModelMetadata:
    """Record every recording that training reads, and which labels people gave them."""

    def summarise(recording: Recording) -> str:
        steps = [(s.start, s.end, s.label) for s in recording.label_timeline or ()]
        checksum = zlib.crc32(repr((steps, select_open_tags(recording))).encode())
        return f"{classify_labels(recording)}:{checksum:08x}"

    return dataclasses.replace(
        metadata,
        labelled_with={r.id: summarise(r) for r in used.select_labelled_or_tagged()},
        trained_on={recording.id: recording.n_frames for recording in used},
        tag_delay=made.tag_delay,
    )


def find_frame(tag: Tag, recording: Recording) -> int:
    """Give the frame on show at a tag. A time that was rounded down still lands on its frame."""
    return min(int(tag.time * recording.rate + 0.05), recording.n_frames - 1)


def _list_tags(recording: Recording, classes: Sequence[str], delay: float = 0) -> Indices:
    """Give (2, n): each open tag's frame and class."""
    tags = select_open_tags(recording, delay)
    rows = [(find_frame(tag, recording), classes.index(tag.label)) for tag in tags]
    return np.array(rows, dtype=np.int64).reshape(-1, 2).T


def _place_tags(tags: Indices, n_tokens: int, pool: int) -> Indices:
    """Give the class tagged at each token. Tags that would share one move apart, in order."""
    placed, rank = np.full(n_tokens, UNLABELLED), np.arange(tags.shape[1])
    places = np.maximum.accumulate(tags[0] // pool - rank).clip(None, n_tokens - len(rank)) + rank
    placed[places.clip(0)] = tags[1]
    return placed


def _choose_pool(labels: Sequence[Indices], tags: Sequence[Indices]) -> int:
    """Give the frames of a token, so that the short steps still last a few tokens."""
    rough = [
        np.where(own >= 0, own, spread_tags(_place_tags(marks, len(own), 1)))
        for own, marks in zip(labels, tags, strict=True)
    ]
    classes, starts, ends = map(np.concatenate, zip(*map(runs, rough), strict=True))
    medians = [np.median((ends - starts)[classes == c]) for c in np.unique(classes[classes >= 0])]
    wanted = int(np.percentile(medians or [1], 20) / _TOKENS_IN_A_SHORT_STEP)
    return max(wanted, math.ceil(sum(map(len, labels)) / _MOST_TOKENS))


def _to_tokens(rows: Floats, labels: Indices, tags: Indices, pool: int) -> Tokens:
    placed = _place_tags(tags, len(rows), pool)
    is_open = (placed >= 0) | np.logical_or.reduceat(labels < 0, np.arange(0, len(labels), pool))
    return Tokens(rows, np.where(is_open, UNLABELLED, _take_middles(labels, pool)), placed)


def _take_middles(frames: NDArray[Any], pool: int) -> NDArray[Any]:
    return frames[np.minimum(np.arange(0, len(frames), pool) + pool // 2, len(frames) - 1)]


def _fill_timeline(
    recording: Recording, probabilities: Floats, pool: int, classes: Sequence[str]
) -> Timeline:
    """Give the recording's own segments, and between them the likeliest with their confidence."""
    places = ((np.arange(recording.n_frames) + 0.5) / pool - 0.5).clip(0, len(probabilities) - 1)
    first, share = places.astype(int), (places % 1).astype(np.float32)[:, None]
    second = np.minimum(first + 1, len(probabilities) - 1)
    chances = probabilities[first] * (1 - share) + probabilities[second] * share
    given = recording.frame_labels(classes)
    is_found = (given < 0) & (probabilities.sum(axis=1)[np.arange(len(given)) // pool] > 0)
    labels = np.where(is_found, chances.argmax(axis=1), UNLABELLED)
    confidence = chances.max(axis=1) / chances.sum(axis=1).clip(1e-9)
    rate, own = recording.rate, Timeline.from_frames(given, recording.rate)
    segments = [Segment(s.start, s.end, classes[int(s.label)]) for s in own]
    segments += [
        Segment(a / rate, b / rate, classes[label], confidence=float(confidence[a:b].mean()))
        for label, a, b in zip(*(part.tolist() for part in runs(labels)), strict=True)
        if label >= 0
    ]
    assert recording.feature_source is not None
    return with_holes(Timeline(segments, recording.n_frames / rate), recording.feature_source.holes)
