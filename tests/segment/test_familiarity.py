"""Input that is unlike the training data is marked, and ordinary input is not."""

import json

import numpy as np
import pytest

from actline import Dataset, Forecaster, Segmenter
from actline.segment.familiarity import Familiarity, FamiliarityStream
from helpers import TINY_PLANNER, TINY_TCN, dataset_of, write_lines

RNG = np.random.default_rng(0)
PATTERNS = 2 + RNG.normal(size=(4, 10))
FAULTS = {
    "frozen": lambda x: x[[0] * len(x)],
    "one sensor frozen": lambda x: np.where(np.arange(10) < 4, x[0], x),
    "black": lambda x: 0 * x,
    "larger units": lambda x: 3 * x,
    "smaller units": lambda x: x / 3,
    "swapped columns": lambda x: x[:, ::-1],
    "shuffled frames": lambda x: np.random.default_rng(1).permutation(x),
    "noise": lambda x: np.random.default_rng(1).normal(x.mean(0), x.std(0), x.shape),
}


def work(seed, slowing=1):
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.tile(np.arange(4), 5), slowing * rng.integers(10, 20, 20))
    return PATTERNS[labels] + 0.4 * rng.normal(size=(len(labels), 10)), labels


def fitted_to(recordings):
    familiarity = Familiarity(recordings[0][0].shape[1], 4)
    familiarity.fit(lambda index: recordings[index][0], [labels for _, labels in recordings])
    return familiarity


@pytest.fixture(scope="module")
def familiarity():
    return fitted_to([work(seed) for seed in range(6)])


def test_ordinary_reversed_slow_and_brief_work_is_familiar(familiarity):
    for seed in range(10, 20):
        features, slow = work(seed)[0], work(seed, slowing=5)[0]
        for x in (features, features[::-1], slow, features[:20], features[:1]):
            assert familiarity.find(x) == []


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_marked(familiarity, fault):
    features = FAULTS[fault](work(10)[0])
    assert sum(end - start for start, end in familiarity.find(features)) > 0.8 * len(features)


def test_a_passing_fault_is_placed_to_within_a_block_and_seen_live(familiarity):
    features, size = work(10)[0], familiarity.block_frames
    features[100:200] = features[100]
    [(start, end)] = familiarity.find(features)
    assert abs(start - 100) < size and abs(end - 200) < size
    stream = FamiliarityStream(familiarity)
    marked = np.flatnonzero([stream.feed(row[None]) for row in features])
    assert marked.tolist() == list(range(start + 3 * size - 1, end + size - 1))


@pytest.mark.parametrize("n_frames", [2, 9, 20, 300])
@pytest.mark.parametrize("change", [lambda x: x, lambda x: 0 * x, lambda x: np.tile(x, 60)])
def test_one_recording_of_any_length_or_width_is_familiar_to_itself(n_frames, change):
    features, labels = (part[:n_frames] for part in work(0))
    assert fitted_to([(change(features), labels)]).find(change(features)) == []


@pytest.mark.slow
def test_segment_forecast_and_watch_say_so(actline, tmp_path):
    data = dataset_of({str(n): (x, [*map(str, y)]) for n, (x, y) in enumerate(map(work, range(4)))})
    segmenter = Segmenter("mstcn", causal=True, epochs=1, model_options=TINY_TCN)
    segmenter.fit(data, progress=False)
    forecaster = Forecaster(segmenter=segmenter, causal=True, epochs=1, model_options=TINY_PLANNER)
    forecaster.fit(data, progress=False).save(model := tmp_path / "model")
    np.save(good := tmp_path / "good.npy", features := work(10)[0][:150])
    np.save(black := tmp_path / "black.npy", 0 * features)

    for file, expected in ((good, []), (black, [(0, 75)])):
        results = [
            actline("segment", model, file, "--json"),
            actline("forecast", model, file, "--horizon", 5, "--json"),
            actline("watch", model, file),
        ]
        [entry] = results[0].json["recordings"]
        for document in (entry, results[1].json):
            assert [(one["start"], one["end"]) for one in document["unfamiliar"]] == expected
        assert json.loads(results[2].out.splitlines()[-1])["unfamiliar"] == bool(expected)
        assert [r.err.count("unlike the training data") for r in results] == [len(expected)] * 3
        assert any(one["confidence"] for one in entry["segments"]) == (not expected)
        assert [(s.start, s.end) for s in segmenter.find_unfamiliar(file)] == expected


@pytest.mark.slow
def test_a_hole_is_neither_usual_nor_unfamiliar(tmp_path):
    def write(name, features, missing=()):
        rows = (f"{n},{','.join(map(str, x))}" for n, x in enumerate(features) if n not in missing)
        return write_lines(tmp_path / name, [",".join(["time", *"abcdefghij"]), *rows])

    def train(name, missing):
        for n, (features, labels) in enumerate(map(work, range(4))):
            write(f"{name}/features/{n}.csv", features, () if n else missing)
            write_lines(tmp_path / f"{name}/groundTruth/{n}.txt", [f"step{c}" for c in labels])
        segmenter = Segmenter("mstcn", epochs=1, model_options=TINY_TCN)
        return segmenter.fit(Dataset.open(tmp_path / name, fps=1), progress=False)

    hole, features = range(60, 200), work(10)[0]
    assert not train("whole", ()).find_unfamiliar(write("hole.csv", features, hole))
    features[210:] = features[210]
    [found] = train("patchy", hole).find_unfamiliar(write("frozen.csv", features, range(20, 60)))
    assert abs(found.start - 210) < 24 and found.end == len(features)
