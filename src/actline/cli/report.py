"""`actline report`."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from actline.cli import options as o
from actline.cli.show import show_json
from actline.drawing.text import printable
from actline.errors import ActlineError, counted, log, notice


def report(
    runs: Annotated[
        list[Path],
        Argument(metavar="RUN...", help="Run folders. Several are compared with the first."),
    ],
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Default: report.html in the run, or for several runs in the current folder.",
        ),
    ] = None,
    figures: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            callback=o.check_folder,
            help="Also write figures as SVG and PDF, and tables as CSV, Markdown and LaTeX.",
        ),
    ] = None,
    data: Annotated[
        Path | None,
        Option(metavar="DIR", help="Where the dataset lies now, for the links to its videos."),
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Write one HTML page about a run, or comparing several. It works offline."""
    from actline.report.of_runs import Report
    from actline.report.page import check_page_path, write_page
    from actline.runs.folder import REPORT

    path = output or (runs[0] if len(runs) == 1 else Path()) / REPORT
    check_page_path(path)
    made = Report(runs, path, data)
    for note in made.page.notes:
        notice(note)
    write_page(made.page, path)
    log.info("The report is in %s", path)
    files: list[Path] = []
    if figures is not None:
        from actline.report.files import write_parts

        files = write_parts(made.page, figures)
        log.info("Wrote %s to %s", counted(len(files), "file"), figures)
    if as_json:
        show_json({"report": str(path), **made.document(), "files": list(map(str, files))})
    else:
        verdict = made.page.verdict
        for line in (verdict.headline, *(f"- {point}" for point in verdict.points)):
            print(printable(line))


def report_on_training(run: Path, notes: Sequence[str] = ()) -> None:
    """No failure here may make a finished training look failed."""
    from actline.runs.folder import REPORT

    try:
        from actline.report.of_runs import Report
        from actline.report.page import write_page

        write_page(Report([run], run / REPORT, notes=notes).page, run / REPORT)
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
