"""Gathers what a sweep's runs have scored, and writes its tables."""

from collections.abc import Mapping, Sequence
from typing import Any

from actline.errors import listed
from actline.files import read_json, write_json, write_text
from actline.runs.sweep import table
from actline.runs.sweep.plan import Scoring, Sweep, Training
from actline.runs.sweep.spec import FORMAT_VERSION
from actline.training.model_folder import CONFIG


def results_of(sweep: Sweep) -> table.Results:
    """Those of each row, and then of each trivial baseline, as far as they have been run."""
    results: dict[str, list[table.Result]] = {row.name: [] for row in sweep.rows}
    baselines: dict[str, dict[object, table.Result]] = {name: {} for name in results}
    names: dict[str, str] = {}
    for training, scoring in _scored(sweep):
        found = read_json(scoring.path)
        own_result, baseline = (
            table.Result(
                dict(training.repeat), found[side] | found.get("analyses", {}).get(side, {})
            )
            for side in ("scores", "baseline")
        )
        results[scoring.row].append(own_result)
        baselines[scoring.row][training.repeat], names[scoring.row] = (
            baseline,
            found["baseline_name"],
        )

    # Rows that are scored on the same data have the same baseline, which is shown once.
    distinct: dict[str, dict[object, table.Result]] = {}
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
    results, title = results_of(sweep), sweep.spec.title or sweep.path.stem
    made = table.tables(results, sweep.spec.development_fold)
    used = {scoring.row: _settings_used(t, scoring) for t, scoring in _scored(sweep)}
    document = {
        "format_version": FORMAT_VERSION,
        "title": title,
        "rows": [
            {"name": name, "settings": used.get(name), **table.summary(runs)}
            for name, runs in results.items()
        ],
        "failed": list(failures),
    }
    stem = sweep.path.stem
    write_text(sweep.output / f"{stem}.md", table.as_markdown(title, notes_on(sweep), made))
    write_text(sweep.output / f"{stem}.csv", table.as_csv(results))
    write_json(sweep.output / f"{stem}.json", document)
    return document


def notes_on(sweep: Sweep) -> list[str]:
    """What was run, to stand above the tables."""
    folds = sorted({training.fold for training in sweep.trainings})
    datasets = dict.fromkeys(row.data.resolve().name for row in sweep.rows)
    signatures = {r.scores["signature"] for runs in results_of(sweep).values() for r in runs}
    draws = f"Draws: {listed(sweep.spec.draws, 20)}. " if sweep.spec.draws else ""
    sizes: dict[str, list[str]] = {}
    for training, scoring in _scored(sweep):
        rows = sizes.setdefault(_size(_settings_used(training, scoring)), [])
        rows += [] if scoring.row in rows else [scoring.row]
    return [
        f"Data: {listed(datasets)}. Folds: {listed(folds, 20)}. "
        f"Seeds: {listed(sweep.spec.seeds, 20)}. {draws}Figures are mean ± standard deviation.",
        *(f"Protocol: {signature}" for signature in sorted(signatures)),
        *(size + (f": {'; '.join(r)}" if len(sizes) > 1 else "") for size, r in sizes.items()),
    ]


def _scored(sweep: Sweep) -> list[tuple[Training, Scoring]]:
    return [(t, s) for t in sweep.trainings for s in t.scorings if s.path.exists()]


def _settings_used(training: Training, scoring: Scoring) -> dict[str, Any]:
    """The row's settings, with what training derived from the data."""
    used = read_json(training.run.models(training.fold)[0] / CONFIG)["settings"]
    used |= {k: v for k, v in read_json(scoring.path).items() if k == "parameters"}
    given = {k: v for k, v in scoring.job.settings.items() if k not in ("seed", "model_options")}
    return used | {k: v for k, v in given.items() if v is not None}


def _size(settings: Mapping[str, Any]) -> str:
    widths = [f"{k} {v}" for k, v in settings["model_options"].items() if k.endswith("width")]
    others = [
        f"{key} {settings[key]}" for key in ("inputs", "epochs", "parameters") if settings.get(key)
    ]
    return ", ".join([f"Model {settings['model']}", *widths, *others])
