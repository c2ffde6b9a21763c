import itertools
import tempfile
from collections import Counter
from unittest.mock import Mock

import numpy as np
import pytest

import actline
from actline import Forecaster, InputError, Segment, Timeline
from actline.forecast import weakly_supervised
from actline.forecast.samples import draw_fully_labelled
from actline.forecast.weakly_supervised import SUPERVISIONS
from actline.training import tensors
from helpers import CLASSES, TINY_FORECASTERS, TINY_PLANNER, dataset_of, kitchen, weights_digest


def fitted(data, model="lstm", **settings):
    defaults = {"model": model, "epochs": 2, "model_options": TINY_FORECASTERS[model]}
    return Forecaster(**defaults | settings).fit(data, progress=False)


@pytest.fixture(scope="module")
def data():
    return dataset_of(kitchen())


@pytest.fixture(
    scope="module", params=itertools.product(TINY_FORECASTERS, ["features", "labels"]), ids=str
)
def forecaster(request, data):
    model, inputs = request.param
    return fitted(data, model, supervision="adaptive", inputs=inputs)


@pytest.mark.slow
@pytest.mark.parametrize("horizon", [0.01, 7.3, 500])
def test_a_forecast_fills_its_horizon(forecaster, data, horizon):
    forecast = forecaster.predict(data[0], at=5.2, horizon=horizon)
    steps = forecast.segments
    assert (steps[0].start, steps[-1].end) == (5.2, 5.2 + horizon)
    assert all(a.end == b.start and a.label != b.label for a, b in itertools.pairwise(steps))
    assert all(step.end > step.start and 0 < step.probability <= 1 for step in steps)
    assert sum(candidate.probability for candidate in forecast.next) == pytest.approx(1)


def test_a_forecast_reads_nothing_after_its_moment_not_even_the_length(forecaster):
    features, labels = kitchen()["rec0"]
    whole, part = dataset_of({"whole": (features, labels), "part": (features[:14], labels[:14])})
    assert forecaster.predict(whole, at=7, horizon=9) == forecaster.predict(part, horizon=9)
    assert forecaster.predict(whole, at=7, horizon=9) != forecaster.predict(whole, at=6, horizon=9)


def test_a_saved_forecaster_answers_the_same(forecaster, data, tmp_path):
    forecaster.save(tmp_path / "m")
    loaded = actline.load(tmp_path / "m")
    assert loaded.predict(data[1], at=6, horizon=9) == forecaster.predict(data[1], at=6, horizon=9)


@pytest.mark.parametrize(
    ("moment", "message"),
    [
        ({"at": 0, "horizon": 5}, "Nothing of rec0 has been seen"),
        ({"at": 999, "horizon": 5}, "before `at=999`"),
        ({"at": 5, "horizon": 0}, "`horizon` must be a number above 0"),
        ({"at": 5, "horizon": 1e12}, "frames"),
    ],
)
def test_impossible_moments_are_refused(forecaster, data, moment, message):
    with pytest.raises(InputError, match=message):
        forecaster.predict(data[0], **moment)


def test_persist_repeats_the_last_label_and_claims_no_probability(data):
    timeline = Timeline([Segment(0, 4, "cut"), Segment(4, 9, "mix")])
    persist = Forecaster("persist").fit(data)
    assert persist.predict(timeline, at=4, horizon=3).to_dict() == {
        "at": 4,
        "horizon": 3,
        "segments": [{"label": "cut", "start": 4, "end": 7, "probability": None}],
        "next": None,
        "step_remaining": None,
        "remaining": None,
        "plans": None,
        "outrun": False,
    }


def test_an_unknown_observed_label_is_named(data):
    with pytest.raises(InputError, match=r"'Cut'.*did you mean 'cut'"):
        fitted(data, inputs="labels").predict(Timeline([Segment(0, 4, "Cut")]), horizon=3)


@pytest.mark.slow
@pytest.mark.parametrize("model", TINY_FORECASTERS)
def test_each_supervision_attention_and_seed_gives_its_own_repeatable_weights(
    data, tmp_path, model
):
    variants = [{"supervision": name, "attention": False} for name in SUPERVISIONS]
    variants.remove({"supervision": "segmenter", "attention": False})  # see test_joined.py
    variants += [{"supervision": "adaptive", "attention": True}] * (model != "one-shot")
    variants += [variants[-1] | {"attention_weight": 0}] * (model != "one-shot")
    variants += [variants[-1] | {"seed": 1}]
    digests = []
    for settings in [*variants, variants[-1]]:
        fitted(data, model, **settings).save(tmp_path / "m")
        digests.append(weights_digest(tmp_path / "m"))
    assert digests[-1] == digests[-2]
    assert len(set(digests)) == len(variants)


@pytest.mark.slow
@pytest.mark.parametrize("model", TINY_FORECASTERS)
def test_examples_on_disk_give_the_weights_of_those_in_memory(data, tmp_path, monkeypatch, model):
    monkeypatch.setattr(weakly_supervised, "_EXAMPLES_PER_PASS", 3)
    fitted(data, model, supervision="adaptive").save(tmp_path / "memory")
    monkeypatch.setattr(tensors, "_MOST_VALUES_IN_MEMORY", 0)
    monkeypatch.setattr(tempfile, "TemporaryFile", opened := Mock(wraps=tempfile.TemporaryFile))
    fitted(data, model, supervision="adaptive").save(tmp_path / "disk")
    assert opened.call_count >= 3  # the summaries, and the teacher's classes and durations
    assert weights_digest(tmp_path / "disk") == weights_digest(tmp_path / "memory")


@pytest.mark.parametrize("model", [*TINY_FORECASTERS, "planner"])
def test_cuts_asked_together_get_the_answers_that_they_get_alone(data, model):
    options = TINY_FORECASTERS.get(model, TINY_PLANNER)
    forecaster = Forecaster(model, inputs="labels", epochs=1, model_options=options)
    forecaster.fit(data, progress=False)
    seen = [forecaster._observe(data[0], at, None)[0] for at in (1, 16, 9)]
    for one, together in zip(seen, forecaster.fitted.forecast(seen, None, 30), strict=True):
        [alone] = forecaster.fitted.forecast([one], None, 30)
        assert together.spans == alone.spans
        assert together.probabilities == pytest.approx(alone.probabilities, abs=1e-5)
        assert together.remaining == pytest.approx(alone.remaining, abs=1e-3)


@pytest.mark.parametrize("settings", [{"recipe": "paper"}, {"min_updates": 0}], ids=str)
def test_the_three_steps_follow_the_papers_schedule(data, settings):
    history = fitted(data, supervision="adaptive", epochs=None, **settings).history
    rates = itertools.groupby(history, lambda record: (record["phase"], round(record["rate"], 6)))
    assert [(*key, len(list(epochs))) for key, epochs in rates] == [
        ("conditional", 1e-3, 5),
        ("conditional", 1e-4, 10),
        ("refinement", 1e-3, 3),
        ("refinement", 1e-4, 17),
        ("primary", 1e-4, 20),
    ]


def test_the_conditional_module_gets_half_of_the_recordings_with_all_their_cuts(data, monkeypatch):
    taught = {}

    def note(stages, name, module, schedule, full, *_, **__):
        taught[name] = Counter(stages._table.ids[row] for row in full)

    monkeypatch.setattr(weakly_supervised.StageTrainer, "train_stage", note)
    fitted(data, supervision="adaptive", full_fraction=0.5)
    assert list(taught["refinement"].values()) == [40] * 4
    assert list(taught["conditional"].values()) == [40] * 2


@pytest.mark.slow
@pytest.mark.parametrize("inputs", ["features", "labels"])
@pytest.mark.parametrize("classes", [[*CLASSES, "odd"], None])
def test_hidden_labels_change_no_weight_and_visible_ones_do(tmp_path, inputs, classes):
    settings = {"supervision": "adaptive", "inputs": inputs, "full_fraction": 0.5}
    made = kitchen()
    full = draw_fully_labelled(dataset_of(made), 0.5, draw=0)
    weak = sorted(made.keys() - full)

    def digest(names=(), part=None):
        changed, rng = dict(made), np.random.default_rng(0)
        for name in names:
            features, labels = made[name][0].copy(), np.array(made[name][1], dtype=object)
            cut = int(0.3 * len(labels))
            chosen = part(np.arange(len(labels)), cut)
            labels[chosen] = rng.choice(["odd", "serve"], chosen.sum())
            features[cut:] = rng.normal(size=features[cut:].shape)
            changed[name] = features, labels.tolist()
        fitted(dataset_of(changed, classes=classes), **settings).save(tmp_path / "m")
        return weights_digest(tmp_path / "m")

    hidden = (lambda t, cut: t > cut) if inputs == "labels" else (lambda t, cut: t != cut)
    assert digest(weak, hidden) == digest()
    assert digest(weak[:1], lambda t, cut: t == cut) != digest()  # a tag
    assert digest(full[:1], lambda t, cut: t > cut) != digest()  # a fully labelled future


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"supervision": "full", "full_fraction": 0.5}, "`supervision='subset'`"),
        ({"supervision": "adaptive", "full_fraction": 1}, "there are none"),
        ({"model": "persist", "inputs": "features"}, "`inputs='labels'`"),
        ({"model": "persist", "supervision": "adaptive"}, "persist learns nothing"),
        ({"model": "one-shot", "attention": True}, "no duration attention"),
        ({"model": "lstm", "observe": 0.001, "recipe": "paper"}, "`observe`"),
        ({"model": "lstm", "recipe": "papers"}, "did you mean 'paper'"),
        ({"model": "lstm", "recipe": "paper", "min_updates": 9}, "Leave out one of the two"),
        ({"model": "persist", "recipe": "paper"}, "Leave it out"),
    ],
)
def test_combinations_that_make_no_sense_are_refused(data, settings, message):
    with pytest.raises(InputError, match=message):
        Forecaster(**settings).fit(data)


def test_aggregates_needs_a_rate():
    with pytest.raises(InputError, match="`fps`"):
        Forecaster("aggregates").fit(dataset_of(kitchen(), fps=None))


def test_a_backbone_trained_on_a_clock_takes_no_notice_of_fractions_or_lengths(data, tmp_path):
    digests = set()
    for observe in (0.3, 0.95):
        model = fitted(data, "one-shot", supervision="pseudo", length_unknown=True, observe=observe)
        model.save(tmp_path / "m")
        digests.add(weights_digest(tmp_path / "m"))
    assert len(digests) == 1

    model = fitted(data, "one-shot", inputs="labels", length_unknown=True, learning_rate=0.03)
    seen = model._observe(data[0], 6.0, None)[0]
    [unknown] = model.fitted.forecast([seen], None, 20)
    assert len(unknown.spans) > 1 and model.fitted.forecast([seen], 400, 20) == [unknown]
