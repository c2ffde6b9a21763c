"""A sweep's results: each row's mean, spread and number of runs."""

import re
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from actline.formats.table import format_table
from actline.runs.figures import figures_of
from actline.runs.markdown import markdown_table, markdown_text

_ACTIONS = ("first", "second", "third", "fourth")
_F1 = {f"F1@{k}": f"f1.{k}" for k in (10, 25, 50)}
_SEGMENTATION = {
    "Overall": {"accuracy": "accuracy", "edit": "edit", **_F1},
    "Per class": {
        name: f"per_class.{key}" for name, key in (_F1 | {"accuracy": "accuracy"}).items()
    },
    "Head and tail": {
        f"{group} {name}": f"{group}.{key}"
        for name, key in (("accuracy", "accuracy"), ("F1@25", "f1.25"))
        for group in ("head", "tail")
    },
    "Until a new step is noticed": {
        "steps noticed": "delay.noticed",
        "median (s)": "delay.median",
        "90th percentile (s)": "delay.p90",
    },
}
_PLANNING = {
    "next: accuracy": "next.accuracy",
    "next: calibration error": "next.calibration_error",
    "steps: calibration error": "segments.calibration_error",
    "step's end: coverage": "step_remaining.coverage",
    "work's end: coverage": "remaining.coverage",
    "work's end: error (s)": "remaining.error",
}


@dataclass(frozen=True)
class Result:
    """One row's scores on one run."""

    repeat: Mapping[str, int]  # its fold, seed and perhaps draw
    scores: Mapping[str, Any]


Results = Mapping[str, Sequence[Result]]  # by row


def summary(results: Sequence[Result]) -> dict[str, Any]:
    """`runs`, and the `mean` and `spread` (the sample standard deviation) of every figure."""
    values: dict[str, list[float]] = {}
    for result in results:
        for key, value in figures_of(result.scores):
            values.setdefault(key, []).append(value)
    return {
        "runs": len(results),
        "mean": {key: statistics.fmean(found) for key, found in values.items()},
        "spread": {k: statistics.stdev(v) if len(v) > 1 else None for k, v in values.items()},
    }


def tables(results: Results, development_fold: int | None) -> dict[str, list[list[str]]]:
    """Rows of text under a header row, by title."""
    made = _tables(results)
    rest = {
        row: [r for r in runs if r.repeat["fold"] != development_fold]
        for row, runs in results.items()
    }
    if rest != results and any(rest.values()):
        made |= {f"{t}, without fold {development_fold}": v for t, v in _tables(rest).items()}
    return made


def as_markdown(title: str, notes: Sequence[str], made: Mapping[str, list[list[str]]]) -> str:
    lines = [f"# {markdown_text(title)}", "", *(f"- {markdown_text(note)}" for note in notes)]
    for name, rows in made.items():
        is_text = [index == 0 for index in range(len(rows[0]))]
        lines += ["", f"## {name}", "", markdown_table(rows, is_text)]
    return "\n".join(lines) + "\n"


def as_csv(results: Results) -> str:
    """A line for each row, fold and seed, for statistics of one's own."""
    lines = [
        (row, {**r.repeat, **dict(figures_of(r.scores))})
        for row, runs in results.items()
        for r in runs
    ]
    keys = list(dict.fromkeys(key for _, figures in lines for key in figures))
    return format_table(
        ["row", *keys],
        ([row, *(figures.get(key, "") for key in keys)] for row, figures in lines),
    )


def _tables(results: Results) -> dict[str, list[list[str]]]:
    summaries = {row: summary(runs) for row, runs in results.items()}
    keys = list(dict.fromkeys(key for s in summaries.values() for key in s["mean"]))
    if not keys:
        return {"No run has finished": [["", "runs"], *([row, "0"] for row in results)]}
    made = {}
    for title, columns in (_anticipation(keys) if "moc_mean" in keys else _SEGMENTATION).items():
        # Rows under another protocol have tables of their own.
        own = [key for key in columns.values() if key != "moc_mean"]
        rows = {row: s for row, s in summaries.items() if not s["runs"] or s["mean"].keys() & own}
        if any(s["runs"] for s in rows.values()):
            made[title] = [
                ["", *columns, "runs"],
                *(
                    [row, *(_cell(s, key) for key in columns.values()), str(s["runs"])]
                    for row, s in rows.items()
                ),
            ]
    return made


def _anticipation(keys: Sequence[str]) -> dict[str, dict[str, str]]:
    """Each table's title, and the key of each of its columns."""

    def cells(pattern: str) -> dict[str, str]:
        matches = (re.fullmatch(pattern, key) for key in keys)
        return {" → ".join(match.groups()): match[0] for match in matches if match}

    fractions, mean = cells(r"moc\.(\d\.\d+)\.(\d\.\d+)"), {"mean": "moc_mean"}
    layout = {
        "MoC, by observed → predicted fraction": fractions | mean,
        "MoC with the length unknown, by horizon": cells(r"moc\.[\d.]+s\.(.+)") | mean,
        "Mean MoC of head and tail": {group: f"{group}.moc_mean" for group in ("head", "tail")},
        "Next step and time remaining": _PLANNING,
    }
    for observe in dict.fromkeys(name.partition(" ")[0] for name in fractions):
        layout[f"Accuracy of each coming action, having observed {observe}"] = {
            name: f"actions.{observe}.{m}" for m, name in enumerate(_ACTIONS, 1)
        }
    return layout


def _cell(summary: Mapping[str, Any], key: str) -> str:
    mean, spread = summary["mean"].get(key), summary["spread"].get(key)
    return "-" if mean is None else f"{mean:.1f}" + ("" if spread is None else f" ± {spread:.1f}")
