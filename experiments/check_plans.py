"""Counts the forecasts of a run that could not really happen.

    python experiments/check_plans.py RUN DATA HORIZON [FPS]

RUN is a run of `actline train forecast DATA --inputs labels`. Each test recording of each of its
folds is cut at 20 moments, and forecast for HORIZON seconds. The likeliest plan is checked against
the fold's training timelines, and so is `segments`, which takes each moment apart.
"""

import itertools
import json
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import actline

N_CUTS = 20


def list_order(steps, background):
    return tuple(step.label for step in steps if step.label not in background)


def check_fold(forecaster, train, test, horizon):
    """Give, for each kind of fault, whether each forecast has it."""
    background, frame = train.background, 1 / train.fps
    orders = [list_order(recording.timeline, background) for recording in train]
    pairs = {pair for order in orders for pair in itertools.pairwise(order)}
    texts = ["\n".join(("", *order, "")) for order in orders]
    durations = defaultdict(list)
    for step in itertools.chain.from_iterable(recording.timeline for recording in train):
        durations[step.label].append(step.end - step.start)

    def is_possible(step):
        seen = durations[step.label]
        return min(seen) - frame <= step.end - step.start <= max(seen) + frame

    faults = defaultdict(list)
    for recording, cut in itertools.product(test, range(N_CUTS)):
        at = (cut + 0.5) / N_CUTS * recording.duration
        forecast = forecaster.predict(recording.timeline, at=at, horizon=horizon)
        plan, remaining = forecast.plans[0], forecast.remaining
        latest = list_order(recording.timeline.until(at), background)[-1:]
        for name, steps in (("plan", plan.steps), ("segments", forecast.segments)):
            order = list_order(steps, background)
            # The step that was last seen belongs to the order, unless the forecast begins with it.
            if steps and (steps[0].label in background or order[:1] != latest):
                order = latest + order
            faults[f"{name}: an unseen pair"].append(not pairs >= {*itertools.pairwise(order)})
            whole = "\n".join(("", *order, ""))
            faults[f"{name}: an unseen order"].append(not any(whole in text for text in texts))
            faults[f"{name}: an unseen duration"].append(not all(map(is_possible, steps[1:-1])))
        end = plan.steps[-1].end - at if plan.steps else 0
        is_early = end < min(horizon, remaining.p10) - frame
        faults["plan: ends outside the interval"].append(is_early or end > remaining.p90 + frame)
    return faults


def check_run(run, dataset, horizon):
    """Give the percentage of forecasts with each fault, over all folds."""
    faults = defaultdict(list)
    for folder in sorted(Path(run).glob("fold-*")):
        fold = int(folder.name.removeprefix("fold-"))
        forecaster = actline.load(run, fold=fold, device="cpu")
        for name, found in check_fold(forecaster, *dataset.fold(fold), horizon).items():
            faults[name] += found
    return {name: round(100 * fmean(found), 1) for name, found in faults.items()}


if __name__ == "__main__":
    run, data, horizon, *fps = sys.argv[1:]
    dataset = actline.Dataset.open(data, **({"fps": float(fps[0])} if fps else {}))
    print(json.dumps(check_run(run, dataset, float(horizon)), indent=1))
