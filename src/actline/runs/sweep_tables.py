"""A sweep's tables: each row's mean, spread and number of runs."""

import re
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from actline.data.metadata import read_config
from actline.errors import format_list
from actline.files import read_json, write_json, write_text
from actline.formats.table import format_table, markdown_table, markdown_text
from actline.metrics.summary import flatten_scores
from actline.runs.sweep import FORMAT_VERSION, Scoring, Sweep, Training

# --- A sweep's results: each row's mean, spread and number of runs.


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
    "Held-out tags": {"right": "tags.accuracy"},
    "Departures and confidence": {
        "rare transitions": "rare_transitions.accuracy",
        **{kind: f"departures.{kind}" for kind in ("skipped", "swapped", "slowed")},
        "calibration error": "confidence.calibration_error",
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
    "the same, by recording": "remaining.error_by_recording",
}
_PLANS = {
    "likeliest: mean MoC": "plans.moc_mean",
    "nearest: mean MoC": "plans.best_moc_mean",
    "likeliest: probability": "plans.probability",
    "likeliest: was nearest": "plans.nearest",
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
        for key, value in flatten_scores(result.scores):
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
        (row, {**r.repeat, **dict(flatten_scores(r.scores))})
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
        "Plans": _PLANS,
    }
    for observe in dict.fromkeys(name.partition(" ")[0] for name in fractions):
        layout[f"Accuracy of each coming action, having observed {observe}"] = {
            name: f"actions.{observe}.{m}" for m, name in enumerate(_ACTIONS, 1)
        }
    return layout


def _cell(summary: Mapping[str, Any], key: str) -> str:
    mean, spread = summary["mean"].get(key), summary["spread"].get(key)
    return "-" if mean is None else f"{mean:.1f}" + ("" if spread is None else f" ± {spread:.1f}")


# --- Gathers what a sweep's runs have scored, and writes its tables.


def gather_results(sweep: Sweep) -> Results:
    """Those of each row, and then of each trivial baseline, as far as they have been run."""
    results: dict[str, list[Result]] = {row.name: [] for row in sweep.rows}
    baselines: dict[str, dict[object, Result]] = {name: {} for name in results}
    names: dict[str, str] = {}
    for training, scoring in _list_scored(sweep):
        found = read_json(scoring.path)
        own_result, baseline = (
            Result(dict(training.repeat), found[side] | found.get("analyses", {}).get(side, {}))
            for side in ("scores", "baseline")
        )
        results[scoring.row].append(own_result)
        baselines[scoring.row][training.repeat], names[scoring.row] = (
            baseline,
            found["baseline_name"],
        )

    # Rows that are scored on the same data have the same baseline, which is shown once.
    distinct: dict[str, dict[object, Result]] = {}
    for row, own in baselines.items():
        agreeing = (
            d
            for other, d in distinct.items()
            if names.get(other) == names.get(row) and all(d.get(k, r) == r for k, r in own.items())
        )
        same = next(agreeing, None)
        (distinct.setdefault(row, {}) if same is None else same).update(own)
    for row, runs in distinct.items():
        if runs:
            namesakes = sum(names.get(other) == names[row] for other in distinct)
            title = f"baseline: {names[row]}" + (f" ({row})" if namesakes > 1 else "")
            results[title] = list(runs.values())
    return results


def write_tables(sweep: Sweep, failures: Sequence[Mapping[str, str]]) -> dict[str, Any]:
    """Write `<sweep file's name>.md`, `.csv` and `.json`, and return the last."""
    results, title = gather_results(sweep), sweep.spec.title or sweep.path.stem
    made = tables(results, sweep.spec.development_fold)
    used = {scoring.row: _settings_used(t, scoring) for t, scoring in _list_scored(sweep)}
    document = {
        "format_version": FORMAT_VERSION,
        "title": title,
        "rows": [
            {"name": name, "settings": used.get(name), **summary(runs)}
            for name, runs in results.items()
        ],
        "failed": list(failures),
    }
    stem = sweep.path.stem
    write_text(sweep.output / f"{stem}.md", as_markdown(title, notes_on(sweep), made))
    write_text(sweep.output / f"{stem}.csv", as_csv(results))
    write_json(sweep.output / f"{stem}.json", document)
    return document


def notes_on(sweep: Sweep) -> list[str]:
    """What was run, to stand above the tables."""
    folds = sorted({training.fold for training in sweep.trainings})
    datasets = dict.fromkeys(row.data.resolve().name for row in sweep.rows)
    signatures = {r.scores["signature"] for runs in gather_results(sweep).values() for r in runs}
    draws = f"Draws: {format_list(sweep.spec.draws, 20)}. " if sweep.spec.draws else ""
    sizes: dict[str, list[str]] = {}
    for training, scoring in _list_scored(sweep):
        rows = sizes.setdefault(_size(_settings_used(training, scoring)), [])
        rows += [] if scoring.row in rows else [scoring.row]
    return [
        f"Data: {format_list(datasets)}. Folds: {format_list(folds, 20)}. "
        f"Seeds: {format_list(sweep.spec.seeds, 20)}. {draws}Figures are mean ± standard "
        "deviation.",
        *(f"Protocol: {signature}" for signature in sorted(signatures)),
        *(size + (f": {'; '.join(r)}" if len(sizes) > 1 else "") for size, r in sizes.items()),
    ]


def _list_scored(sweep: Sweep) -> list[tuple[Training, Scoring]]:
    return [(t, s) for t in sweep.trainings for s in t.scorings if s.path.exists()]


def _settings_used(training: Training, scoring: Scoring) -> dict[str, Any]:
    """The row's settings, with what training derived from the data."""
    used = read_config(training.run.models(training.fold)[0]).settings
    used |= {k: v for k, v in read_json(scoring.path).items() if k == "parameters"}
    given = {k: v for k, v in scoring.job.settings.items() if k not in ("seed", "model_options")}
    return used | {k: v for k, v in given.items() if v is not None}


def _size(settings: Mapping[str, Any]) -> str:
    widths = [f"{k} {v}" for k, v in settings["model_options"].items() if k.endswith("width")]
    stated = ("recipe", "inputs", "epochs", "parameters")
    others = [f"{key} {settings[key]}" for key in stated if settings.get(key)]
    return ", ".join([f"Model {settings['model']}", *widths, *others])
