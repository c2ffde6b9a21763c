"""Scores `actline check` against the mistakes that two public datasets mark.

    python experiments/mistakes.py DATA

DATA holds captaincook4d/ and assembly101-mistakes/. Only this script reads their columns of
mistakes: `check` reads start, end and label. docs/results-checks.md has the results.
"""

import csv
import itertools
import logging
import sys
from collections import Counter, defaultdict
from pathlib import Path

import actline
from actline.analysis.procedure import THRESHOLD


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_steps(data):
    """Give each recording's rows, in order of their starts."""
    return {
        path.stem: sorted(read_csv(path), key=lambda row: float(row["start"]))
        for path in sorted((data / "annotations").glob("*.csv"))
    }


def read_side(data, side, fold):
    lines = (data / "splits" / f"{side}.split{fold}.bundle").read_text().split()
    return [Path(line).stem for line in lines]


def check(data, train, test):
    """Give the findings of each test recording, down to a low score."""
    files = [[data / "annotations" / f"{name}.csv" for name in side] for side in (test, train)]
    return {r["id"]: r["findings"] for r in actline.check(*files, threshold=0.1)["recordings"]}


def score_step(row, findings, kinds):
    """Give the best score among the findings that have the step's label and overlap it."""
    start, end = float(row["start"]), float(row["end"])
    own = (f for f in findings if f["kind"] in kinds and f["label"] == row["label"].strip())
    return max((f["score"] for f in own if f["start"] < end and start < f["end"]), default=0)


def compute_f1(found, true):
    return 200 * len(found & true) / (len(found) + len(true))


# --- CaptainCook4D: steps out of order, and steps that were skipped.


def apply_baselines(steps, recipes, train, test):
    """Flag pairs that over 80% of training has reversed, and miss what over 60% of a recipe has."""
    orders = {name: [*dict.fromkeys(row["label"] for row in steps[name])] for name in steps}
    pairs = Counter(pair for name in train for pair in itertools.combinations(orders[name], 2))
    sizes = Counter(recipes[name] for name in train)
    has = Counter((recipes[name], label) for name in train for label in orders[name])
    misordered, skipped = set(), set()
    for name in test:
        for a, b in itertools.combinations(orders[name], 2):
            if pairs[b, a] > 0.8 * (pairs[a, b] + pairs[b, a]):
                misordered |= {(name, i) for i, r in enumerate(steps[name]) if r["label"] in (a, b)}
        usual = (
            key[1] for key, n in has.items() if key[0] == recipes[name] and n > 0.6 * sizes[key[0]]
        )
        skipped |= {(name, label.strip()) for label in usual if label not in orders[name]}
    return misordered, skipped


def score_cooking(data, splits, thresholds):
    """Give the F1 of order and of skipped steps, for the baselines and for each threshold."""
    steps = read_steps(data)
    recipes = {row["recording"]: row["recipe"] for row in read_csv(data / "recordings.csv")}
    found = defaultdict(lambda: (set(), set()))
    for train, test in splits:
        findings = check(data, train, test)
        flagged = {"baselines": apply_baselines(steps, recipes, train, test)}
        for least in thresholds:
            rows = ((name, i, row) for name in test for i, row in enumerate(steps[name]))
            sure = [(name, f) for name in test for f in findings[name] if f["score"] >= least]
            flagged[least] = (
                {(n, i) for n, i, row in rows if score_step(row, findings[n], ["order"]) >= least},
                {(name, f["label"]) for name, f in sure if f["kind"] == "skipped"},
            )
        for method, sets in flagged.items():
            for gathered, own in zip(found[method], sets, strict=True):
                gathered |= own
    tested = {name for _, test in splits for name in test}
    skips = read_csv(data / "skipped.csv")
    truths = (
        {(n, i) for n in tested for i, row in enumerate(steps[n]) if row["order_mistake"] == "1"},
        {(row["recording"], row["label"].strip()) for row in skips if row["recording"] in tested},
    )
    return {method: [*map(compute_f1, sets, truths)] for method, sets in found.items()}


def split_for_development(data):
    """Hold out one recording of each recipe at a time, among those that no fold tests on."""
    recipes = {row["recording"]: row["recipe"] for row in read_csv(data / "recordings.csv")}
    names = sorted(set(read_side(data, "train", 1)) & set(read_side(data, "train", 2)))
    by_recipe = defaultdict(list)
    for name in names:
        by_recipe[recipes[name]].append(name)
    tests = ([*filter(None, own)] for own in itertools.zip_longest(*by_recipe.values()))
    return [([name for name in names if name not in test], test) for test in tests]


def split_fold(data, fold):
    return read_side(data, "train", fold), read_side(data, "test", fold)


# --- Assembly101: mistakes of any kind.


def score_assembly(data, thresholds):
    """Give the recall and the false alarms a recording, over the five folds' test sides."""
    steps, scored = read_steps(data), []
    kinds = ["order", "repeated", "unexpected", "slow", "fast"]
    skips = []  # the dataset marks no skipped step, so each is a false alarm
    for fold in range(1, 6):
        train, test = split_fold(data, fold)
        findings = check(data, train, test)
        scored += [(row, score_step(row, findings[n], kinds)) for n in test for row in steps[n]]
        skips += [f["score"] for name in test for f in findings[name] if f["kind"] == "skipped"]
    flagged = {"every detach": ([r for r, _ in scored if r["label"].startswith("detach")], 0)}
    for least in thresholds:
        rows = [row for row, score in scored if score >= least]
        flagged[least] = rows, sum(score >= least for score in skips)
    n_mistakes = sum(row["mistake"] == "1" for row, _ in scored)
    results = {}
    for method, (rows, n_skips) in flagged.items():
        hits = sum(row["mistake"] == "1" for row in rows)
        alarms = (len(rows) - hits) / len(steps), n_skips / len(steps)
        results[method] = [100 * hits / n_mistakes, *alarms]
    return results


def show(title, results):
    print(f"\n{title}")
    for method, figures in results.items():
        print(f"{method!s:>14}", *(f"{figure:6.2f}" for figure in figures))


def main(root):
    logging.disable(logging.WARNING)  # the notices on overlapping steps
    cooking, thresholds = root / "captaincook4d", (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
    development = score_cooking(cooking, split_for_development(cooking), thresholds)
    show("CaptainCook4D, development: F1 of order and of skipped", development)
    for fold in (1, 2):
        results = score_cooking(cooking, [split_fold(cooking, fold)], [THRESHOLD])
        show(f"CaptainCook4D, fold {fold}", results)
    results = score_assembly(root / "assembly101-mistakes", thresholds)
    show("Assembly101: recall; false alarms a recording, on steps and as skipped", results)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
