"""The methods learn, on synthetic data whose answer is known."""

import numpy as np
import pytest
import torch

from actline import Dataset, Forecaster, Recording, Tag
from actline.forecast.inputs import Observation
from actline.forecast.weakly_supervised import StageTrainer
from actline.runs.protocols import score_fractions
from helpers import frames

pytestmark = pytest.mark.slow

SMALL = {"width": 32}


def recordings_of(plans, n, seed=0):
    """Each plan in turn, at a random pace."""
    paces = np.random.default_rng(seed).integers(2, 6, n)
    return Dataset(
        Recording(f"{seed}-{i}", labels=np.repeat(plans[i % len(plans)], pace).tolist(), fps=1)
        for i, pace in enumerate(paces)
    )


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("planner", {"width": 32, "n_members": 1}),
        ("lstm", SMALL),
        ("one-shot", SMALL),
        ("aggregates", {"width": 32, "coupling_width": 8, "decoder_width": 32, "dropout": 0.0}),
    ],
)
def test_where_the_past_settles_the_future_full_supervision_reaches_a_moc_of_90(model, options):
    plans = [
        frames("take cup", 15, "boil", 30, "brew", 20, "pour", 35),
        frames("take pan", 15, "boil", 25, "fry", 28, "serve", 32),
        frames("take bowl", 20, "mix", 32, "pour", 48),
    ]
    forecaster = Forecaster(model, "full", "labels", epochs=12, model_options=options)
    forecaster.fit(recordings_of(plans, 60), progress=False)
    scores = score_fractions([forecaster.fitted], recordings_of(plans, 12, seed=1), [0.3], None)
    assert scores["scores"]["moc_mean"] >= 90
    assert scores["baseline"]["moc_mean"] < 70
    by_action = scores["analyses"]["baseline"]["actions"]["0.3"]
    assert by_action == {"1": 100, "2": 0, "3": 0, "4": None}
    assert scores["analyses"]["scores"]["actions"]["0.3"]["2"] == 100


def test_where_only_the_tag_settles_it_the_conditional_module_follows_its_tag(monkeypatch):
    plans = [frames("wait", 30, "tea", 20, "stir", 50), frames("wait", 30, "egg", 20, "fry", 50)]
    modules, original = [], StageTrainer.make_labeller

    def watched(stages, conditional, refinement):
        modules.append(conditional)
        return original(stages, conditional, refinement)

    monkeypatch.setattr(StageTrainer, "make_labeller", watched)
    forecaster = Forecaster(
        "lstm", "adaptive", "labels", full_fraction=0.5, epochs=5, model_options=SMALL
    ).fit(recordings_of(plans, 40), progress=False)

    index = forecaster.classes.index
    waiting = np.eye(len(forecaster.classes), dtype=np.float32)[[index("wait")] * 30]
    summary = torch.from_numpy(modules[0].summarise(waiting, 1))[None]
    for tag, follows in (("tea", "stir"), ("egg", "fry")):
        steps = modules[0](summary, torch.tensor([index(tag)]))
        assert steps.log_probs[0, 1, index(follows)].exp() > 0.8


def test_weak_recordings_teach_what_the_fully_labelled_ones_never_show():
    """One tool appears only in weak recordings, whose tags say what it is used for."""

    def recording(name, tool, dish, step, weak):
        labels = frames("wait", 30, dish, 20, step, 50)
        features = np.tile(np.eye(3)[tool], (100, 1))
        known = {"tags": [Tag(30, dish)]} if weak else {"labels": labels}
        return Recording(name, features, fps=1, **known)

    full = [recording(f"tea{i}", 0, "tea", "stir", False) for i in range(4)]
    full += [recording(f"egg{i}", 1, "egg", "fry", False) for i in range(4)]
    answers = []
    for dish, step in (("tea", "stir"), ("egg", "fry")):
        weak = [recording(f"weak{i}", 2, dish, step, True) for i in range(8)]
        forecaster = Forecaster("lstm", epochs=10, model_options=SMALL)
        forecaster.fit(Dataset(full + weak), progress=False)
        seen = Observation(weak[0].features[:30], forecaster.classes, fps=1)
        answers.append(tuple(forecaster.fitted.forecast([seen], 100, 50)[0].actions[:2]))
    assert answers == [("tea", "stir"), ("egg", "fry")]
