"""The default reports what happened, and says truly how sure it is."""

import json

import numpy as np
import pytest
import torch

from actline import Segmenter, evaluate
from actline.devices import plain_operators
from actline.metrics.planning import calibration_error
from actline.segment.confidence import Calibration, FrameLabels
from actline.segment.crops import Tape
from actline.segment.network import StreamState
from actline.segment.spliced import Members, SplicedEnsemble
from actline.segment.spliced_training import Splicer
from actline.segment.training import TrainingSet
from actline.timeline import runs
from actline.training.loop import Trainer
from helpers import TINY_MODELS, dataset_of, features_for, kitchen, write_dataset, write_lines

STEPS = ["pick", "place", "screw", "check"]
CPU = torch.device("cpu")


def perform(steps, rng, stalled=None):
    """Features in which the nearest class mean is right about 95% of the time, and labels."""
    labels = [s for s in steps for _ in range(rng.integers(20, 40) * (5 if s == stalled else 1))]
    return features_for(labels, STEPS, rng, noise=0.34, width=8), labels


@pytest.fixture(scope="module")
def segmenter():
    rng = np.random.default_rng(0)
    routine = dataset_of({f"day{n}": perform(STEPS, rng) for n in range(10)})
    return Segmenter().fit(routine, progress=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("steps", "stalled"),
    [
        (["pick", "place", "check"], None),
        (["pick", "screw", "place", "check"], None),
        (STEPS, "place"),
        (STEPS[::-1], None),
        (["pick", "place", "screw", "place", "screw", "check"], None),
        (["screw"], "screw"),
        (["pick"], None),
        (["pick", "place"], "pick"),
    ],
)
def test_it_reports_work_that_training_never_showed(segmenter, steps, stalled):
    rng = np.random.default_rng(1)
    found = [segmenter.predict(perform(steps, rng, stalled)[0]) for _ in range(20)]
    assert sum([segment.label for segment in timeline] == steps for timeline in found) >= 19


@pytest.mark.slow
def test_it_passes_the_edit_test(segmenter):
    rng = np.random.default_rng(2)
    scores = evaluate(segmenter, dataset_of({f"new{n}": perform(STEPS, rng) for n in range(5)}))
    assert min(scores["departures"][kind] for kind in ("skipped", "swapped", "slowed")) >= 95
    assert scores["confidence"]["calibration_error"] < 8


def draw_orders(vigilance):
    """The moves from each step to the next in crops of one routine, and the steps' lengths."""
    labels = [str(step) for step in range(9) for _ in range(10)]
    data = TrainingSet.of(dataset_of({"a": (np.eye(90, 3), labels)}), CPU)
    tape = Tape(data, 1, SplicedEnsemble(3, 9), causal=False)
    rows, _ = Splicer(tape, vigilance).draw(200, 128, np.random.default_rng(0))
    found = [runs(own) for own in tape.label_tokens(rows)]
    moves = np.concatenate([np.diff(steps) % 9 for steps, _, _ in found])
    return moves, np.concatenate([ends - starts for _, starts, ends in found])


def test_vigilance_sets_how_often_crops_depart_from_the_routine():
    moves, lengths = draw_orders(0)
    assert set(moves) == {1} and lengths.max() <= 14
    moves, lengths = draw_orders(1)
    assert set(moves) == {1, 2, 9 - 1} and 0.4 < np.mean(moves == 1) < 0.7 and lengths.max() > 50
    assert np.sum(moves == 2) > 2 * np.sum(moves == 9 - 1)  # a swap has two, and a skip one


@pytest.mark.parametrize("make_past", [lambda: None, StreamState])
@pytest.mark.parametrize("n_tokens", [1, 5, 40])
def test_the_fast_members_equal_the_plain_ones(make_past, n_tokens):
    torch.manual_seed(0)
    members, x = Members(2, 5, 3, 4, 8).double(), torch.randn(3, n_tokens, 5).double()

    def run():
        outputs = members(x.requires_grad_(), None, make_past())
        loss = sum(output.sin().sum() for output in outputs)
        return outputs, torch.autograd.grad(loss, [x, *members.parameters()])

    fast = run()
    with plain_operators():
        torch.testing.assert_close(fast, run())


@pytest.mark.slow
def test_the_member_that_calibrates_learns_nothing_from_the_held_out_recordings():
    prepared = Segmenter(model_options=TINY_MODELS["spliced"]).prepare(dataset_of(kitchen(5)))
    phases = []

    class Collector(Trainer):
        def run(self, phase):
            return phases.append(phase) or []

    prepared.fit(Collector(seed=0, device=CPU))
    seen = [set(), set()]
    for batch in phases[0].batches(0, np.random.default_rng(0)):
        for own, labels in zip(seen, phases[0].fetch(batch)[1], strict=True):
            own.update(batch[1][(labels >= 0).any(dim=1).numpy()].tolist())
    assert [len(own) for own in seen] == [4, 5]


def segments_of(probability, support):
    """One-frame segments, alternately of two classes."""
    return FrameLabels(np.arange(len(support)) % 2, *np.array([probability, probability, support]))


def test_calibration_corrects_a_network_that_is_too_sure():
    rng, calibration = np.random.default_rng(0), Calibration()
    decoded = segments_of(stated := rng.uniform(0.6, 0.99, 4000), np.ones(4000))
    is_right = rng.random(4000) < stated**3
    assert calibration_error(calibration.rate(decoded), is_right) > 20
    calibration.fit([(decoded, np.where(is_right, decoded.labels, 2))], 1)
    assert calibration_error(calibration.rate(decoded), is_right) < 5


def test_confidence_falls_where_the_frames_dissent_from_the_context():
    calibration = Calibration()
    calibration.fit([], 1)
    agreed, disputed = calibration.rate(segments_of([0.6, 0.6], [1, 0.1]))
    assert disputed < agreed - 0.1


@pytest.mark.slow
def test_a_run_begun_with_the_earlier_default_goes_on_with_it(actline, tmp_path):
    options = [f"model_options.{name} = {n}" for name, n in TINY_MODELS["ensemble"].items()]
    config, run = write_lines(tmp_path / "tiny.toml", ["epochs = 1", *options]), tmp_path / "run"
    command = ["train", "segment", write_dataset(tmp_path / "data"), "--config", config, "-o", run]
    actline(*command, "--model", "ensemble")
    assert actline(*command, "--fold", 2, "--json").json["folds"].keys() == {"1", "2"}
    used = json.loads((run / "run.json").read_text())["settings_used"]
    assert [settings["model"] for settings in used.values()] == ["ensemble"] * 2
