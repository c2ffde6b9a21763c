"""Prints what each part of the weakly supervised method adds, with a 95% interval.

    python experiments/paired_differences.py runs/tables/weak-50salads.csv ...

Each file is the CSV of a sweep `weak-*.toml`. Two rows are compared on the same fold and draw.
The draws of one fold share their test recordings, so their differences are averaged first, and the
interval is Student's over folds. With one fold it is over draws, and ignores who was tested.
"""

import csv
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean, stdev

from scipy import stats

# Each row, and the row that lacks only its part.
COMPARISONS = [
    ("subset", None),
    ("weak-labels", "subset"),
    ("pseudo", "weak-labels"),
    ("linear", "pseudo"),
    ("adaptive", "pseudo"),
    ("attention", "adaptive"),
    ("regulariser", "attention"),
    ("regulariser", "weak-labels"),
    ("baseline: persist", None),
]


def read_scores(path):
    """Give each row's mean MoC, by fold and draw."""
    scores = defaultdict(dict)
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        for line in csv.DictReader(file):
            scores[line["row"]][line["fold"], line["draw"]] = float(line["moc_mean"])
    return scores


def compare(scores, reference):
    """Give the mean difference, and half the width of its interval."""
    has_folds = len({fold for fold, _ in scores}) > 1
    by_unit = defaultdict(list)
    for (fold, draw), score in scores.items():
        by_unit[fold if has_folds else draw].append(score - reference[fold, draw])
    means = [fmean(differences) for differences in by_unit.values()]
    return fmean(means), stats.t.ppf(0.975, len(means) - 1) * stdev(means) / len(means) ** 0.5


def main(paths):
    sweeps = [read_scores(path) for path in paths]
    for row, other in COMPARISONS:
        cells = [row, other or ""]
        for scores in sweeps:
            cells += [f"{fmean(scores[row].values()):.1f}", ""]
            if other:
                mean, margin = compare(scores[row], scores[other])
                cells[-1] = f"{mean:+.1f} ({mean - margin:+.1f} to {mean + margin:+.1f})"
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main(sys.argv[1:])
