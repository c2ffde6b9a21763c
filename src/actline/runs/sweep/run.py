"""Runs a sweep: what is left of its trainings, and then its tables."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from actline.errors import ActlineError, InputError, listed, log
from actline.files import is_vacant, make_folder, read_json, write_json, write_text
from actline.runs.segmentation import SegmentationJob, score_together
from actline.runs.sweep import table
from actline.runs.sweep.plan import Scoring, Training, plan
from actline.runs.sweep.spec import FORMAT_VERSION, Spec
from actline.runs.train import readable, train_run
from actline.training.model_folder import CONFIG


class Sweep:
    """Several sweep files may share one `output`, and then share the runs they have in common."""

    def __init__(self, path: Path, output: Path, *, data: Path | None, device: str) -> None:
        self.path, self.output = path, output
        self.spec = Spec.read(path)
        if not (is_vacant(output) or _is_sweep(output)):
            raise InputError(
                f"{output} exists and is neither a sweep's folder nor empty. Choose a new one."
            )
        self.rows = self.spec.expanded(path, data)
        self.trainings = plan(self.spec, self.rows, output, str(path), device)
        self.failures: list[dict[str, str]] = []

    def run(self) -> None:
        """A training that fails is noted, and the rest go on."""
        left = [training for training in self.trainings if not training.is_done]
        make_folder(self.output / "runs")
        for number, training in enumerate(left, 1):
            log.info("[%d/%d] %s", number, len(left), training)
            try:
                _finish(training, self.output / "shared")
            except Exception as error:
                known = isinstance(error, ActlineError | OSError)
                reason = str(error) if known else f"{type(error).__name__}: {error}"
                log.info("Failed: %s", reason)
                self.failures.append({"run": str(training), "error": reason})

    def results(self) -> table.Results:
        """Those of each row, and then of each trivial baseline, as far as they have been run."""
        results: dict[str, list[table.Result]] = {row.name: [] for row in self.rows}
        baselines: dict[str, dict[object, table.Result]] = {name: {} for name in results}
        names: dict[str, str] = {}
        for training, scoring in self._scored():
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
                if names.get(other) == names.get(row)
                and all(d.get(k, r) == r for k, r in own.items())
            )
            same = next(agreeing, None)
            (distinct.setdefault(row, {}) if same is None else same).update(own)
        for row, runs in distinct.items():
            if runs:
                namesakes = sum(names.get(other) == names[row] for other in distinct)
                title = f"baseline: {names[row]}" + (f" ({row})" if namesakes > 1 else "")
                results[title] = list(runs.values())
        return results

    def write_tables(self) -> dict[str, Any]:
        """Write `<sweep file's name>.md`, `.csv` and `.json`, and return the last."""
        results, title = self.results(), self.spec.title or self.path.stem
        made = table.tables(results, self.spec.development_fold)
        used = {scoring.row: _settings_used(t, scoring) for t, scoring in self._scored()}
        document = {
            "format_version": FORMAT_VERSION,
            "title": title,
            "rows": [
                {"name": name, "settings": used.get(name), **table.summary(runs)}
                for name, runs in results.items()
            ],
            "failed": self.failures,
        }
        stem = self.path.stem
        write_text(self.output / f"{stem}.md", table.as_markdown(title, self.notes(), made))
        write_text(self.output / f"{stem}.csv", table.as_csv(results))
        write_json(self.output / f"{stem}.json", document)
        return document

    def notes(self) -> list[str]:
        """What was run, to stand above the tables."""
        folds = sorted({training.fold for training in self.trainings})
        datasets = dict.fromkeys(row.data.resolve().name for row in self.rows)
        signatures = {r.scores["signature"] for runs in self.results().values() for r in runs}
        draws = f"Draws: {listed(self.spec.draws, 20)}. " if self.spec.draws else ""
        sizes: dict[str, list[str]] = {}
        for training, scoring in self._scored():
            rows = sizes.setdefault(_size(_settings_used(training, scoring)), [])
            rows += [] if scoring.row in rows else [scoring.row]
        return [
            f"Data: {listed(datasets)}. Folds: {listed(folds, 20)}. "
            f"Seeds: {listed(self.spec.seeds, 20)}. {draws}Figures are mean ± standard deviation.",
            *(f"Protocol: {signature}" for signature in sorted(signatures)),
            *(size + (f": {'; '.join(r)}" if len(sizes) > 1 else "") for size, r in sizes.items()),
        ]

    def _scored(self) -> list[tuple[Training, Scoring]]:
        return [(t, s) for t in self.trainings for s in t.scorings if s.path.exists()]


def _finish(training: Training, shared: Path) -> None:
    dataset = readable(training.dataset, training.job)
    if not training.is_trained:
        train_run(
            training.job,
            dataset,
            training.run.path,
            str(training.fold),
            final=False,
            shared=shared,
        )
    test = dataset.fold(training.fold)[1]._labelled()
    folder = training.run.part(training.fold)
    left = {scoring.path: scoring.job for scoring in training.scorings if not scoring.path.exists()}
    results: Iterable[dict[str, Any]]
    if decoders := [job for job in left.values() if isinstance(job, SegmentationJob)]:
        results = score_together(decoders, test, folder)
    else:
        results = (job.score(test, folder, keep_output=False) for job in left.values())
    for path, scores in zip(left, results, strict=True):
        write_json(path, scores)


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


def _is_sweep(folder: Path) -> bool:
    return (folder / "runs").is_dir()
