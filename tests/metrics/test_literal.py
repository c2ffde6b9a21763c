"""Each metric against a slow and obvious version of it."""

import itertools
from statistics import fmean

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from actline.metrics import Protocol, mean_over_classes, score_segmentation

NAMES = st.sampled_from(["a", "b", "c", "background"])
PIECES = st.tuples(NAMES | st.none(), NAMES, st.integers(1, 6))
# Each recording is its frames' true and predicted labels.
RECORDINGS = st.lists(
    st.lists(PIECES, min_size=1, max_size=10)
    .map(lambda pieces: [(true, guess) for true, guess, n in pieces for _ in range(n)])
    .filter(lambda frames: any(true for true, _ in frames)),
    min_size=1,
    max_size=3,
)


def side(recordings, index):
    return [[frame[index] for frame in frames] for frames in recordings]


def accuracy(frames):
    return 100 * fmean(true == guess for true, guess in frames if true)


def mean_recall(frames):
    classes = {true for true, _ in frames if true}
    return fmean(accuracy([frame for frame in frames if frame[0] == name]) for name in classes)


def segments(frames, index):
    """Each is its label and the set of its frames."""
    runs = itertools.groupby(range(len(frames)), lambda n: frames[n][0] and frames[n][index])
    return [(label, set(run)) for label, run in runs if label not in (None, "background")]


def edit(frames):
    true, guessed = ([label for label, _ in segments(frames, index)] for index in (0, 1))
    cost = {}
    for i, j in itertools.product(range(len(true) + 1), range(len(guessed) + 1)):
        if i and j:
            changed = cost[i - 1, j - 1] + (true[i - 1] != guessed[j - 1])
            cost[i, j] = min(changed, cost[i - 1, j] + 1, cost[i, j - 1] + 1)
        else:
            cost[i, j] = i + j
    return 100 * (1 - cost[len(true), len(guessed)] / max(len(true), len(guessed), 1))


def f1(recordings, threshold, classes="abc"):
    n_matched = n_segments = 0
    for frames in recordings:
        true, guessed = ([s for s in segments(frames, i) if s[0] in classes] for i in (0, 1))
        matched = set()
        for label, own in guessed:
            ious = [len(own & other) / len(own | other) * (name == label) for name, other in true]
            if ious and max(ious) >= threshold:
                matched.add(ious.index(max(ious)))
        n_matched, n_segments = n_matched + len(matched), n_segments + len(true) + len(guessed)
    return 200 * n_matched / max(n_segments, 1)


@given(RECORDINGS)
def test_pooled_scores(recordings):
    scores = score_segmentation(side(recordings, 0), side(recordings, 1))
    frames = [*itertools.chain(*recordings)]
    assert scores["accuracy"] == pytest.approx(accuracy(frames))
    assert scores["edit"] == pytest.approx(fmean(map(edit, recordings)))
    assert scores["per_class"]["accuracy"] == pytest.approx(mean_recall(frames))
    steps = {true for true, _ in frames} - {None, "background"}
    for k in (10, 25, 50):
        assert scores["f1"][str(k)] == pytest.approx(f1(recordings, k / 100))
        by_class = fmean(f1(recordings, k / 100, [name]) for name in steps) if steps else None
        assert scores["per_class"]["f1"][str(k)] == pytest.approx(by_class)


@given(RECORDINGS)
def test_scores_averaged_by_recording(recordings):
    protocol = Protocol(aggregation="per-recording")
    scores = score_segmentation(side(recordings, 0), side(recordings, 1), protocol=protocol)
    assert scores["accuracy"] == pytest.approx(fmean(map(accuracy, recordings)))
    assert scores["f1"]["25"] == pytest.approx(fmean(f1([one], 0.25) for one in recordings))


@given(RECORDINGS, st.sampled_from([0.2, 0.3, 0.5]), st.integers(1, 30), st.booleans())
def test_mean_over_classes(recordings, observe, reach, covered_only):
    forecasts, scored = [], []
    for frames in recordings:
        cut, end = int(observe * len(frames)), int((observe + 0.5) * len(frames))
        forecasts.append([guess for _, guess in frames[cut : cut + reach]])
        for n, (true, guess) in enumerate(frames[cut:end]):
            if n < reach or not covered_only:
                scored.append((true, guess if n < reach else "unreached"))
    assume(any(true for true, _ in scored))
    found = mean_over_classes(
        side(recordings, 0), forecasts, observe=observe, predict=0.5, covered_only=covered_only
    )
    assert found == pytest.approx(mean_recall(scored))
