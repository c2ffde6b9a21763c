"""The default forecaster, from labels."""

import itertools

import numpy as np
import onnxruntime
import pytest
import torch

import actline
from actline import Dataset, Forecaster, InputError, Recording, Segment, Timeline
from actline.forecast.planner_training import CutSampler, Jitter, PlannerSample
from actline.forecast.samples import draw_fully_labelled
from actline.runs.clock import score_on_a_clock
from helpers import CLASSES, TINY_PLANNER, dataset_of, frames, kitchen, weights_digest

pytestmark = pytest.mark.slow


def breakfasts(n, seed):
    """Three in four are tea. Boiling takes 20 to 40 s, and a pause comes before the last step."""
    rng = np.random.default_rng(seed)
    made = []
    for index in range(n):
        dish = "egg" if index % 4 == 0 else "tea"
        labels = frames("fetch", 10, "boil", rng.integers(20, 41), dish, 20)
        labels += frames("background", 5, "serve", 10, "background", 15)
        made.append(Recording(f"{seed}-{index}", labels=labels, fps=1))
    return Dataset(made)


def so_far(*runs):
    return Timeline.from_frames(frames(*runs), fps=1)


def quick(data, **settings):
    defaults = {"inputs": "labels", "epochs": 1, "model_options": TINY_PLANNER}
    return Forecaster(**defaults | settings).fit(data, progress=False)


@pytest.fixture(scope="module")
def planner():
    options = {"width": 32, "n_members": 2}
    return Forecaster(epochs=14, model_options=options).fit(breakfasts(80, 0), progress=False)


def test_it_is_the_default_unless_a_setting_names_the_papers_method():
    assert Forecaster(full_fraction=0.2).settings["model"] == "planner"
    assert Forecaster(supervision="subset").settings["model"] == "lstm"
    assert Forecaster(attention=True).settings["model"] == "lstm"


def test_the_next_step_has_its_true_probability(planner):
    first, second, *_ = planner.predict(so_far("fetch", 10, "boil", 12), horizon=5).next
    assert (first.label, second.label) == ("tea", "egg")
    assert (first.probability, second.probability) == pytest.approx((0.75, 0.25), abs=0.1)


def test_a_pause_is_no_next_step_and_after_the_last_nothing_is_likely(planner):
    past = ("fetch", 10, "boil", 30, "tea", 20)
    assert planner.predict(so_far(*past), horizon=5).next[0].label == "serve"
    done = planner.predict(so_far(*past, "background", 5, "serve", 10, "background", 6), horizon=60)
    assert sum(candidate.probability for candidate in done.next) < 0.2
    assert done.remaining.p50 < 2
    assert [step.label for step in done.segments] == ["background"]


def test_the_intervals_hold_what_is_left(planner):
    forecast = planner.predict(so_far("fetch", 10, "boil", 5), horizon=5)
    for interval, (low, high) in (
        (forecast.step_remaining, (15, 35)),
        (forecast.remaining, (50, 70)),
    ):
        assert low - 8 < interval.p10 < interval.p50 < interval.p90 < high + 8
        assert interval.p50 == pytest.approx((low + high) / 2, abs=5)


def test_on_a_clock_it_beats_persist_and_is_calibrated(planner):
    found = score_on_a_clock(planner.fitted, breakfasts(40, 1))
    scores, baseline = found["scores"], found["baseline"]
    assert scores["moc_mean"] > baseline["moc_mean"] + 25
    assert 70 < scores["remaining"]["coverage"] < 97
    assert scores["remaining"]["error"] < baseline["remaining"]["error"]
    assert scores["next"]["calibration_error"] < 10 and "next" not in baseline


def test_a_forecast_fills_any_horizon_and_a_longer_one_begins_alike(planner):
    past = so_far("fetch", 10, "boil", 7)
    forecasts = [planner.predict(past, horizon=h).segments for h in (0.01, 47.5, 1e6)]
    for horizon, steps in zip((0.01, 47.5, 1e6), forecasts, strict=True):
        assert (steps[0].start, steps[-1].end) == (17, 17 + horizon)
        assert all(a.end == b.start and a.label != b.label for a, b in itertools.pairwise(steps))
        assert all(0 <= step.probability <= 1 for step in steps)
    near, far = ([(step.label, step.start) for step in steps] for steps in forecasts[1:])
    assert len(near) > 1 and near == far[: len(near)]


def test_it_reads_nothing_after_its_moment_and_answers_the_same_once_saved(planner, tmp_path):
    planner.save(tmp_path / "m")
    whole = actline.load(tmp_path / "m").predict(breakfasts(1, 2)[0], at=15, horizon=30)
    assert whole == planner.predict(so_far("fetch", 10, "boil", 5), horizon=30)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Constant folding")
def test_its_network_exports_to_onnx(planner, tmp_path):
    def inputs(n_cuts, n_segments, n_times):
        labels = torch.randint(-1, 6, (n_cuts, n_segments))
        context = torch.randint(2, (n_cuts, 3)).float()
        return labels, torch.rand(labels.shape) / 4, context, torch.rand(n_cuts, n_times)

    torch.manual_seed(0)
    names = ["labels", "durations", "context", "times"]
    axes = {name: {0: "cuts", 1: "segments"} for name in names[:2]}
    axes |= {"context": {0: "cuts"}, "times": {0: "cuts", 1: "times"}}
    path, network = tmp_path / "planner.onnx", planner.network.eval()
    torch.onnx.export(
        network, inputs(2, 3, 4), path, input_names=names, dynamic_axes=axes, dynamo=False
    )
    session = onnxruntime.InferenceSession(path)
    for given in (inputs(1, 1, 1), inputs(5, 9, 30)):
        found = session.run(None, {n: x.numpy() for n, x in zip(names, given, strict=True)})
        for exported, expected in zip(found, network(*given), strict=True):
            np.testing.assert_allclose(exported, expected.detach(), atol=1e-3)


@pytest.mark.parametrize("known", [False, True])
def test_cuts_have_the_targets_that_the_frames_give(known):
    labels = np.array(frames(1, 10, 0, 5, -1, 5, 2, 20, 0, 10))
    cutter = CutSampler([PlannerSample(labels, 50, None, is_whole=True)], 100, 3, background={0})
    rng, unit = np.random.default_rng(0), 50 if known else 100
    cuts = cutter.draw(
        np.zeros(200, int), rng, vary=Jitter(0), shortest=0.02, known=known, recognised=False
    )
    moments = cuts.durations.sum(dim=1).numpy() * unit
    assert (labels[moments.astype(int)] >= 0).all()
    later = (moments[:, None] + cuts.times.numpy() * unit).astype(int)
    assert (cuts.future.numpy() == np.append(labels, 3)[later.clip(max=50)]).mean() > 0.999
    assert cuts.next.tolist() == np.where(moments < 20, 2, 3).tolist()
    step_ends = np.array([10, 15, 40, 50])[np.searchsorted([10, 15, 40], moments)]
    expected = np.stack([step_ends - moments, np.maximum(40 - moments, 0)], axis=1)
    np.testing.assert_allclose(cuts.remaining * unit, expected, atol=1e-3)


@pytest.mark.parametrize("classes", [[*CLASSES, "odd"], None])
def test_hidden_labels_change_no_weight_and_visible_ones_do(tmp_path, classes):
    made = kitchen(10)
    weak = sorted(made.keys() - draw_fully_labelled(dataset_of(made), 0.5, draw=0))

    def digest(change):
        changed = dict(made)
        for name in weak:
            labels = np.array(made[name][1], dtype=object)
            labels[change(np.arange(len(labels)), int(0.3 * len(labels)))] = "serve"
            labels[-1] = "odd" if change(1, 0) else labels[-1]
            changed[name] = made[name][0], labels.tolist()
        quick(dataset_of(changed, classes=classes), full_fraction=0.5).save(tmp_path / "m")
        return weights_digest(tmp_path / "m")

    untouched = digest(lambda t, cut: t < 0)
    assert digest(lambda t, cut: t > cut) == untouched
    assert digest(lambda t, cut: t == cut) != untouched


@pytest.mark.parametrize(
    "timelines",
    [
        [["a"]],
        [["a"] * 9] * 5,
        [["background"] * 9] * 5,
        [frames("a", 3, "b", 1)],
        [frames(None, 4, "a", 3, None, 9, "b", 2, None, 3)] * 6,
        [frames("a", 1, "b", 1) * 400, frames("b", 2, "a", 3)] * 3,
    ],
    ids=["one frame", "one class", "no step", "one recording", "partly labelled", "many steps"],
)
def test_odd_training_sets_give_a_sound_forecast(timelines):
    data = Dataset(Recording(str(i), labels=y, fps=1) for i, y in enumerate(timelines))
    past = Timeline([Segment(0, 2, data.classes[0])], duration=3)
    forecast = quick(data).predict(past, horizon=4)
    assert forecast.segments[-1].end == 7 and 0 <= forecast.segments[0].probability <= 1
    assert 0 <= forecast.remaining.p10 <= forecast.remaining.p90 < np.inf


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "planner", "supervision": "adaptive"}, "no conditional module"),
        ({"model": "planner", "attention": True}, "no duration attention"),
        ({"model": "planner", "supervision": "segmenter"}, "`inputs='features'`"),
        ({"segmenter": "a/folder"}, "actline.load"),
    ],
)
def test_what_makes_no_sense_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        quick(dataset_of(kitchen()), **settings)


def stopping_early(n, seed):
    """As `breakfasts`, with no label after the first 25 s."""
    made = []
    for r in breakfasts(n, seed):
        labels = r.timeline.until(25)
        made.append(Recording(r.id, labels=Timeline(labels, r.duration), fps=1))
    return made


def test_labels_that_stop_early_are_no_end_of_the_work_and_a_short_gap_is_a_pause():
    def targets(*runs):
        labels = np.array(frames(*runs))
        cutter = CutSampler([PlannerSample(labels, 100, "a", True)], 100, 3, background=())
        cuts = cutter.draw(
            np.zeros(50, int), np.random.default_rng(0), vary=Jitter(0), shortest=0.01
        )
        timed = (cuts.remaining >= 0).tolist()
        return {(step, *known) for step, known in zip(cuts.next.tolist(), timed, strict=True)}

    assert targets(0, 20, 1, 20, -1, 60) == {(1, True, False), (-1, False, False)}
    assert targets(0, 30, -1, 40, 2, 30) == {(-1, False, True), (3, True, True)}
    assert targets(0, 40, -1, 10, 1, 40, -1, 10) == {(1, True, True), (3, True, True)}


def test_how_the_work_ends_is_learnt_only_from_recordings_that_show_it(caplog):
    mixed = quick(Dataset([*stopping_early(8, 1), *breakfasts(4, 2)]))
    assert "The labels of 8 recordings" in caplog.text
    assert mixed.classes[mixed.network.closing] == "background"
    assert np.isfinite(mixed.predict(so_far("fetch", 5), horizon=5).remaining.p50)
    unfinished = quick(Dataset(stopping_early(8, 1)))
    assert unfinished.predict(so_far("fetch", 5), horizon=5).remaining is None
    assert "remaining" not in score_on_a_clock(unfinished.fitted, breakfasts(2, 3))["baseline"]


def test_a_test_recording_is_not_scored_on_what_its_labels_leave_open(planner):
    whole = breakfasts(4, 1)
    alone = score_on_a_clock(planner.fitted, whole)
    beside = score_on_a_clock(planner.fitted, Dataset([*whole, *stopping_early(4, 2)]))
    assert beside["scores"]["remaining"] == alone["scores"]["remaining"]
    assert beside["baseline"]["remaining"] == alone["baseline"]["remaining"]
    assert beside["scores"]["next"]["accuracy"] >= alone["scores"]["next"]["accuracy"]
