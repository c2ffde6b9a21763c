"""The report on one run, or on several side by side."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from actline.errors import ActlineError, InputError, format_count, log, notice
from actline.files import StrPath, user_path
from actline.formats.saving import check_output_folder
from actline.reports.page import Page, check_page_path, write_page
from actline.reports.runs import describe_run
from actline.reports.sections.classes import classes
from actline.reports.sections.forecasts import forecasts
from actline.reports.sections.scores import comparison, scores
from actline.reports.sections.timelines import timelines
from actline.reports.sections.training import settings, training
from actline.reports.study import Row, Study, compute_differences
from actline.reports.verdict import verdict_of
from actline.run_folder import REPORT

_TITLES = {"segment": "Finding the steps", "forecast": "Forecasting the steps"}


def report(
    runs: StrPath | Sequence[StrPath],
    output: StrPath | None = None,
    *,
    figures: StrPath | None = None,
    data: StrPath | None = None,
    playable: bool = False,
) -> dict[str, Any]:
    """Write one HTML page about a run, or one that compares several. It works offline.

    This is `actline report`, and it needs no PyTorch.

    Args:
        runs: A run folder that `train` wrote, or several, which are compared with the first.
        output: The page to write. By default it is report.html in the run, or for several runs
            in the current folder.
        figures: A folder to which each figure is also written as SVG and PDF, and each table as
            CSV, Markdown and LaTeX.
        data: Where the dataset lies now, if it has moved, for the links to its videos.
        playable: Whether to make copies, beside the page, of videos that browsers can't play.

    Returns:
        The page's path as `report`, its `verdict` in sentences, the scores of the `methods` and
        `baselines`, and any `files` written to `figures`.

    Example:
        `actline.report(["baseline", "steps"], "comparison.html")`
    """
    folders = [*map(user_path, [runs] if isinstance(runs, str | os.PathLike) else runs)]
    if not folders:
        raise InputError("There is no run to report on. Give one or more run folders.")
    path, figure_folder, dataset = (
        None if p is None else user_path(p) for p in (output, figures, data)
    )
    path = path or (folders[0] if len(folders) == 1 else Path()) / REPORT
    check_page_path(path)
    check_output_folder(figure_folder)
    made = Report(folders, dataset)
    for note in made.page.notes:
        notice(note)
    write_page(made.page, path, playable=playable)
    log.info("The report is in %s", path)
    files: list[Path] = []
    if figure_folder is not None:
        from actline.reports.figure_files import write_parts  # it brings in matplotlib

        files = write_parts(made.page, figure_folder)
        log.info("Wrote %s to %s", format_count(len(files), "file"), figure_folder)
    return {"report": str(path), **made.document(), "files": list(map(str, files))}


def report_on_training(run: Path, notes: Sequence[str] = ()) -> None:
    """No failure here may make a finished training look failed."""
    try:
        write_page(Report([run], notes=notes).page, run / REPORT)
    except Exception as error:
        is_known = isinstance(error, ActlineError | OSError)
        cause = str(error) if is_known else f"{type(error).__name__}: {error}"
        again = shlex.join(["actline", "report", str(run)])
        notice(
            f"The run is whole, but its report was not written ({cause.rstrip('.')}). "
            f"Once that is put right, `{again}` writes it."
        )
    else:
        log.info("The report is in %s", run / REPORT)


class Report:
    def __init__(
        self, runs: Sequence[Path], data: Path | None = None, notes: Sequence[str] = ()
    ) -> None:
        self.study = study = Study(runs, data)
        self.differences = compute_differences(study)
        sections = [comparison(study, self.differences)] if self.differences else []
        sections += [timelines(study), scores(study)] if study.folds else []
        sections += [forecasts(study)] if study.cells else []
        sections += [classes(study), training(study), settings(study)]
        subtitle = describe_run(study.first)
        if self.differences:
            subtitle = f"A comparison of {format_count(len(study.runs), 'run')}"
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
