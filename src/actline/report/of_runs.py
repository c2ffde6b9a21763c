"""The report on one run, or on several side by side."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from actline.errors import counted
from actline.report.bootstrap import differences
from actline.report.methods import described
from actline.report.parts import Page
from actline.report.sections.classes import classes
from actline.report.sections.forecasts import forecasts
from actline.report.sections.scores import comparison, scores
from actline.report.sections.settings import settings
from actline.report.sections.timelines import timelines
from actline.report.sections.training import training
from actline.report.study import Row, Study
from actline.report.verdict import verdict_of

_TITLES = {"segment": "Finding the steps", "forecast": "Forecasting the steps"}


class Report:
    """`path` is where the page will lie, which its links to videos depend on."""

    def __init__(
        self, runs: Sequence[Path], path: Path, data: Path | None = None, notes: Sequence[str] = ()
    ) -> None:
        self.study = study = Study(runs, data)
        self.differences = differences(study)
        sections = [comparison(study, self.differences)] if self.differences else []
        sections += [timelines(study, path), scores(study)] if study.folds else []
        sections += [forecasts(study)] if study.cells else []
        sections += [classes(study), training(study), settings(study)]
        subtitle = described(study.first)
        if self.differences:
            subtitle = f"A comparison of {counted(len(study.runs), 'run')}"
        self.page = Page(
            title=f"{_TITLES[study.first.task]} in {study.first.data.resolve().name}",
            subtitle=subtitle,
            verdict=verdict_of(study, self.differences),
            sections=sections,
            notes=[*notes, *study.notes],
            signature=study.signature,
        )

    def document(self) -> dict[str, Any]:
        """What `--json` prints of it."""
        study, verdict = self.study, self.page.verdict

        def means(row: Row) -> dict[str, float | None]:
            return {measure.key: row.mean(measure.key) for measure in study.measures}

        methods = [
            {
                "name": method.name,
                "runs": [str(run.path) for run in method.runs],
                "scores": means(row),
                "differences": {
                    key: gap._asdict() for key, gap in self.differences.get(row.name, {}).items()
                },
            }
            for method, row in zip(study.methods, study.rows, strict=True)
        ]
        return {
            "verdict": [verdict.headline, *verdict.points],
            "signature": study.signature or None,
            "folds": study.folds,
            "methods": methods,
            "baselines": [{"name": row.name, "scores": means(row)} for row in study.baselines],
        }
