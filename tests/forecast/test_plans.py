"""The default forecaster's plans could really happen."""

import itertools
import json

import numpy as np
import pytest
import torch

import actline
from actline import Dataset, Forecaster, InputError, Recording, Timeline
from actline.forecast.planner import PlannerFollower
from actline.forecast.result import FramePlan
from actline.formats.frame_spans import Span
from actline.runs.clock import choose_tick
from actline.runs.protocols import score_plans
from helpers import TINY_PLANNER, frames

pytestmark = pytest.mark.slow

CYCLE = ("pick", "place", "press")


def cycles(n, rng):
    return [label for label in CYCLE * n for _ in range(rng.integers(3, 8))]


def drink(name, rng):
    boiling = rng.integers(20, 41)
    return frames("boil", boiling, name, 20, "background", 5, "serve", 10, "background", 15)


def timeline(labels):
    return Timeline.from_frames(labels, fps=1)


def fit(timelines, **settings):
    data = Dataset(Recording(str(i), labels=y, fps=1) for i, y in enumerate(timelines))
    defaults = {"epochs": 6, "model_options": {"width": 24, "n_members": 2}}
    return Forecaster(**defaults | settings).fit(data, progress=False)


def order_of(plan):
    return tuple(step.label for step in plan.steps)


@pytest.fixture(scope="module")
def line():
    rng = np.random.default_rng(0)
    return fit([cycles(rng.integers(18, 23), rng) for _ in range(12)])


@pytest.fixture(scope="module")
def kitchen():
    rng = np.random.default_rng(0)
    return fit([drink("coffee" if i % 4 == 0 else "tea", rng) for i in range(40)])


def test_each_order_is_a_plan_with_its_probability_and_ends_with_the_work(kitchen):
    forecast = kitchen.predict(timeline(frames("boil", 10)), horizon=300)
    tea, coffee = forecast.plans
    assert order_of(tea) == ("boil", "tea", "background", "serve")
    assert order_of(coffee) == ("boil", "coffee", "background", "serve")
    assert tea.probability == pytest.approx(0.75, abs=0.12)
    assert tea.probability + coffee.probability == pytest.approx(1)
    assert tea.finishes and [step.end - step.start for step in tea.steps[1:]] == [20, 5, 10]
    assert tea.steps[0].end == pytest.approx(10 + forecast.step_remaining.p50, abs=4)
    assert tea.steps[-1].end == pytest.approx(10 + forecast.remaining.p50, abs=4)


def test_a_plan_stops_at_its_horizon(kitchen):
    first = kitchen.predict(timeline(frames("boil", 10)), at=9.9, horizon=30.3).plans[0]
    assert (first.steps[0].start, first.steps[-1].end) == (9.9, 9.9 + 30.3) and not first.finishes


def test_a_plan_begins_with_a_step_that_has_only_just_begun(kitchen):
    past = timeline(frames("boil", 30, "coffee", 20))
    for at, label in ((30, "boil"), (30.2, "coffee")):
        assert kitchen.predict(past, at=at, horizon=9).plans[0].steps[0].label == label


def test_a_pause_leads_to_what_follows_the_step_before_it(kitchen):
    done = drink("tea", np.random.default_rng(1))
    [over] = kitchen.predict(timeline(done[:-12]), horizon=60).plans
    assert (over.steps, over.finishes) == ((), True)
    [pausing] = kitchen.predict(timeline(done[:-27]), horizon=60).plans
    assert order_of(pausing) == ("background", "serve")


@pytest.mark.parametrize("n_cycles", [1, 8, 160])
def test_on_cyclic_work_a_plan_cycles_to_its_horizon(line, n_cycles, caplog):
    past = timeline(cycles(n_cycles, np.random.default_rng(1)))
    forecast = line.predict(past, horizon=100)
    first = forecast.plans[0]
    assert first.steps[-1].end == past.duration + 100 and not first.finishes
    for plan in forecast.plans:
        assert order_of(plan) == (("press", "pick", "place") * 12)[: len(plan.steps)]
        assert all(3 <= step.end - step.start <= 7 for step in plan.steps[1:-1])
    assert forecast.outrun == ("the longest in training" in caplog.text) == (n_cycles == 160)
    if forecast.outrun:
        assert forecast.remaining.p90 > past.duration


def test_a_step_that_outlasts_all_in_training_has_no_narrow_interval(kitchen):
    forecast = kitchen.predict(timeline(frames("boil", 700)), horizon=60)
    assert forecast.outrun and forecast.step_remaining.p90 > 700
    assert forecast.remaining.p50 >= forecast.step_remaining.p50 > 100


def test_a_camera_that_is_left_running_does_not_restart_the_work(kitchen):
    past = drink("tea", np.random.default_rng(1)) + ["background"] * 700
    forecast = kitchen.predict(timeline(past), horizon=60)
    assert forecast.plans[0].steps == () and forecast.remaining.p50 < 15


@pytest.mark.parametrize("seed", range(6))
def test_whatever_the_data_plans_are_sound_and_in_orders_of_training(seed):
    rng = np.random.default_rng(seed)
    names = np.array(["a", "b", "c", "d", "background", None][: 4 + seed % 3])

    def make(n):
        return ["a", *np.repeat(rng.choice(names, n), rng.integers(1, 9, n)).tolist()]

    timelines = [make(rng.integers(1, 9)) for _ in range(rng.integers(1, 7))]
    forecaster = fit(timelines, epochs=1, model_options=TINY_PLANNER)
    seen = {p for y in timelines for p in itertools.pairwise(s.label for s in timeline(y))}
    for _ in range(15):
        past = [y if y in forecaster.classes else "a" for y in make(rng.integers(0, 30))]
        horizon = float(rng.choice([0.2, 7, 1e5]))
        forecast = forecaster.predict(timeline(past), horizon=horizon)
        shares = [plan.probability for plan in forecast.plans]
        assert shares == sorted(shares, reverse=True) and sum(shares) == pytest.approx(1)
        assert 1 <= len(shares) <= 5
        for plan in forecast.plans:
            times = [t for step in plan.steps for t in (step.start, step.end)]
            assert [len(past), *times, len(past) + horizon] == sorted(
                [len(past), *times, len(past) + horizon]
            )
            assert seen >= set(itertools.pairwise(order_of(plan)))
        json.dumps(forecast.to_dict(), allow_nan=False)


def test_live_the_plan_follows_the_steps_and_is_seldom_made_afresh(line, monkeypatch):
    analogues, made = line.network.plan_source.analogues, []
    original = analogues.make_plans
    monkeypatch.setattr(
        analogues, "make_plans", lambda *a, **k: made.append(1) or original(*a, **k)
    )
    follow = PlannerFollower(line.network, line.fitted.metadata)
    for label in cycles(4, np.random.default_rng(2)):
        with torch.inference_mode():
            times, plan = follow(np.array([line.classes.index(label)]))
        first = CYCLE.index(label)
        assert tuple(span.label for span in plan.spans) == (CYCLE * 3)[first : first + 6]
        assert plan.spans[0].end == pytest.approx(times.step_remaining[1], abs=2)
    assert len(made) == 12


def test_the_terminal_shows_the_likeliest_plan_and_the_others(actline, kitchen, tmp_path):
    kitchen.save(tmp_path / "model")
    (tmp_path / "now.csv").write_text("start,end,label\n0,10,boil\n")
    command = ["forecast", tmp_path / "model", tmp_path / "now.csv", "--horizon", 300]
    lines = actline(*command).out.splitlines()
    assert lines[0].startswith("Likeliest plan") and lines[6].endswith("(the work ends)")
    assert lines[7].endswith("coffee, background, serve, the end")
    first = actline(*command, "--json").json["plans"][0]
    assert list(first) == ["probability", "steps", "finishes"]
    assert list(first["steps"][0]) == ["label", "start", "end"]


@pytest.mark.parametrize("timelines", [[], [""], ["99 0 5"]])
def test_damaged_training_timelines_are_refused(kitchen, tmp_path, timelines):
    kitchen.save(tmp_path / "m")
    config = json.loads((path := tmp_path / "m" / "config.json").read_text())
    config["data"]["timelines"] = timelines
    path.write_text(json.dumps(config))
    with pytest.raises(InputError, match="damaged"):
        actline.load(tmp_path / "m").predict(timeline(["boil"]), horizon=5)


def test_plans_are_scored_as_the_likeliest_and_as_the_nearest():
    test = Dataset([Recording("r", labels=frames("a", 2, "b", 4, "background", 2), fps=1)])
    plans = [
        FramePlan(0.7, [Span(0, 6, "a")], finishes=True),
        FramePlan(0.3, [Span(0, 1, "a"), Span(1, 6, "b")], finishes=True),
    ]
    future = test[0].untrimmed_labels(test.classes)
    assert score_plans([(plans, future, {"all": 8})], test)["plans"] == pytest.approx(
        {"moc_mean": 200 / 3, "best_moc_mean": 250 / 3, "probability": 70, "nearest": 0}
    )


@pytest.mark.parametrize(("seconds", "tick"), [(5, 1), (400, 10), (2400, 120), (28_800, 1800)])
def test_the_clocks_horizons_suit_the_work(kitchen, seconds, tick):
    test = Dataset(Recording(f"t{i}", labels=["boil"] * seconds, fps=1) for i in range(41))
    assert choose_tick(kitchen.fitted.metadata, test) == tick
