"""What `actline check` does: departures from a procedure, as a document, a table or a page."""

import dataclasses
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from actline.analysis.inputs import Labelled, Sources, Timelines, read_timelines
from actline.analysis.procedure import THRESHOLD, Checked, Finding, Procedure
from actline.analysis.procedure_file import write_procedure
from actline.analysis.reference import read_reference, report_false_alarms
from actline.drawing import Palette
from actline.errors import InputError, format_count, format_list, log, notice, suggest_spelling
from actline.files import StrPath, user_path
from actline.formats.saving import write_table
from actline.reports.page import (
    Page,
    Section,
    Table,
    Tile,
    Time,
    Value,
    Verdict,
    choose_output,
    write_page,
)
from actline.reports.viewer import Viewer
from actline.settings import Unit, check_value
from actline.timeline import rate_needed

_KINDS = {
    "skipped": "Skipped",
    "order": "Out of order",
    "repeated": "Repeated",
    "unexpected": "Unexpected",
    "slow": "Slow",
    "fast": "Fast",
}


def check(
    inputs: Sources | None,
    against: Any,
    output: StrPath | None = None,
    *,
    fold: int | None = None,
    threshold: float = THRESHOLD,
    data: StrPath | None = None,
    playable: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Find skipped, misordered, repeated, unexpected, slow and fast steps.

    This is `actline check`, and it needs no PyTorch.

    Args:
        inputs: The timelines to check, in any form that `stats` takes. With None, `output` must
            be a .toml file.
        against: The procedure. That is a .toml file; a model, a run or their folder, for what the
            model was trained on; or timelines to learn it from, in any form that `inputs` takes.
        output: A .csv file of the findings, an .html page, or a .toml file, to which the learnt
            procedure is written.
        fold: Learn from the training side of this fold of a dataset, or take this fold's model.
        threshold: The least score that is reported.
        data: The dataset that the inputs belong to, for its options and videos.
        playable: Whether to make copies, beside the page, of videos that browsers can't play.
        **options: How to read the files, as for `stats`. By default they are read as the
            procedure's own timelines were.

    Returns:
        What `--json` prints: `unit`, and `recordings`, each with its `id`, the `task` that it was
        held against, its `findings`, and as `doubtful` those that may be a model's own errors.

    Example:
        >>> from actline import Timeline
        >>> usual = [Timeline.from_frames(["wash", "cut", "serve"], fps=1)] * 5
        >>> today = Timeline.from_frames(["cut", "serve"], fps=1)
        >>> [finding] = check(today, usual)["recordings"][0]["findings"]
        >>> finding["kind"], finding["label"]
        ('skipped', 'wash')
    """
    path = None if output is None else user_path(output)
    kind = choose_output(path, (".csv", ".html", ".toml"), playable=playable)
    threshold = check_value(threshold, Unit, "`threshold`")
    if inputs is None and kind != ".toml":
        raise InputError(
            "There is nothing to check. Give timelines, or a .toml file as `output` to write the "
            "procedure to."
        )
    cache: dict[Any, Any] = {}  # a dataset is often checked against itself
    procedure, implied = read_reference(against, options, fold=fold, cache=cache)
    if path is not None and kind == ".toml":
        if not any(task.n_recordings for task in procedure.tasks):
            raise InputError(f"{against} is a written procedure already. Copy that file instead.")
        write_procedure(procedure, path)
        log.info("Wrote %s to %s", format_count(len(procedure.tasks), "task"), path)
    if inputs is None:
        return {"unit": "frames" if procedure.in_frames else "seconds", "recordings": []}

    timelines = read_timelines(inputs, options, implied=implied, data=data, cache=cache)
    report_false_alarms(against, fold, procedure)
    procedure = _adapt(procedure, timelines)
    checked = [_check_one(one, procedure, threshold) for one in timelines.recordings]
    if path is not None and kind != ".toml":
        read = [file for key in cache for file in key if isinstance(file, Path)]  # `against` too
        dataclasses.replace(timelines, files=[*timelines.files, *read]).check_spared_by(path)
        if kind == ".csv":
            _write_findings(timelines, checked, path)
        else:
            name = Path(against).resolve().name if isinstance(against, str | os.PathLike) else None
            write_page(_build_page(timelines, checked, procedure, name), path, playable=playable)
        n_findings = sum(len(own.findings) for own in checked)
        log.info("Wrote %s to %s", format_count(n_findings, "finding"), path)
    recordings = [
        {
            "id": one.id,
            "task": own.task,
            "findings": [*map(dataclasses.asdict, own.findings)],
            "doubtful": [*map(dataclasses.asdict, own.doubtful)],
        }
        for one, own in zip(timelines.recordings, checked, strict=True)
    ]
    return {"unit": timelines.unit, "recordings": recordings}


def _check_one(one: Labelled, procedure: Procedure, threshold: float) -> Checked:
    checked = procedure.check(one.instances, threshold=threshold)
    findings = [
        dataclasses.replace(f, message=f"{f.message} It may lie in time that nobody labelled.")
        if one.partial and f.kind == "skipped"
        else f
        for f in checked.findings
    ]
    return checked._replace(findings=findings)


def _adapt(procedure: Procedure, timelines: Timelines) -> Procedure:
    """Give the procedure in the timelines' unit, and with their background as well as its own."""
    labels, known = timelines.labels, procedure.labels
    if labels.isdisjoint(known) and not labels <= {*procedure.background}:
        notice(
            f"No label of {timelines.name} ({format_list(sorted(labels), 3)}) is a step of the "
            f"procedure ({format_list(known, 3)}). Are they of the same work?"
        )
    else:
        unused = [label for label in known if label not in labels]
        for label in sorted(labels - {*known, *procedure.background})[:20]:
            if hint := suggest_spelling(label, unused):
                notice(f"The procedure has no step {label!r}{hint}.")
    if procedure.in_frames != timelines.in_frames:
        notice("Durations are not checked, since the frames' rate is unknown. State it with `fps`.")
        procedure = procedure.without_lengths()
    own = [label for label in timelines.options.background if label not in known]
    background = [*procedure.background, *own]
    return dataclasses.replace(procedure, background=background, in_frames=timelines.in_frames)


def _write_findings(timelines: Timelines, checked: Sequence[Checked], path: Path) -> None:
    if timelines.in_frames:
        raise rate_needed(f"Writing seconds to {path}")
    header = ["recording", *(field.name for field in dataclasses.fields(Finding)), "doubtful"]
    rows = [
        [one.id, *dataclasses.astuple(finding), is_doubtful]
        for one, own in zip(timelines.recordings, checked, strict=True)
        for is_doubtful, findings in enumerate((own.findings, own.doubtful))
        for finding in findings
    ]
    write_table(path, header, rows)


# --- The page. The one that `segment` writes has the same marks and tables.


def list_flags(checked: Checked) -> list[tuple[float, str]]:
    """Give the marks to draw above a timeline. A skipped step's lies on the step after it."""
    return [(f.end if f.kind == "skipped" else f.start, f.message) for f in checked.findings]


def tabulate_findings(
    recordings: Sequence[Labelled], checked: Sequence[Checked]
) -> Iterator[Table]:
    kinds: Mapping[str, tuple[str, str]] = {
        "findings": ("Departures", "The surest come first. Click one to see it."),
        "doubtful": (
            "May be only the model's doubt",
            "These rest on segments that are brief or unsure, or on boundaries that may be off.",
        ),
    }
    for name, (title, caption) in kinds.items():
        found = [(i, finding) for i, own in enumerate(checked) for finding in getattr(own, name)]
        found.sort(key=lambda pair: -round(pair[1].score, 1))
        rows: list[list[Value]] = [
            [recordings[i].id, f.kind, f.message, Time(round(f.score, 2))] for i, f in found
        ]
        header, links = (
            ["recording", "kind", "finding", "score"],
            [(i, f.start, f.end) for i, f in found],
        )
        if rows:
            yield Table(name, title, caption, header, rows, links, is_wide=True)


def describe_findings(checked: Sequence[Checked]) -> Iterator[str]:
    """Say what is commonest, and how much is in doubt."""
    counts = Counter(pair for own in checked for pair in {(f.kind, f.label) for f in own.findings})
    for (kind, label), n in sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:4]:
        yield f"“{label}” is {_KINDS[kind].lower()} in {format_count(n, 'recording')}."
    if n_doubtful := sum(len(own.doubtful) for own in checked):
        yield f"Listed apart, as they may be only the model's doubt: {n_doubtful:,} more."


def _build_page(
    timelines: Timelines, checked: Sequence[Checked], procedure: Procedure, against: str | None
) -> Page:
    viewer = Viewer(Palette({*timelines.labels, *procedure.labels}, procedure.background))
    for one, own in zip(timelines.recordings, checked, strict=True):
        facts = [
            format_count(len(own.findings), "finding"),
            *[own.task] * bool(procedure.tasks[1:]),
        ]
        viewer.add_timeline(one, facts, list_flags(own))
    orders = {"most findings first": [-len(own.findings) for own in checked]}
    sections = [
        Section(
            "Findings",
            "A score, from 0 to 1, says how surely the work departed from the procedure.",
            [*tabulate_findings(timelines.recordings, checked)],
        ),
        Section("Timelines", "A mark shows a finding.", timelines=viewer.document(orders)),
    ]
    counts = Counter[str](finding.kind for own in checked for finding in own.findings)
    tiles = [Tile(title, "steps", f"{counts[kind]:,}") for kind, title in _KINDS.items()]
    n_departing, among = sum(bool(own.findings) for own in checked), len(checked)
    points = [*describe_findings(checked)]
    if n_departing:
        headline = (
            f"The work departs from the procedure in {n_departing:,} of "
            f"{format_count(among, 'recording')}."
        )
        verdict = Verdict("mixed", format_count(counts.total(), "finding"), headline, points, tiles)
    else:
        headline = f"The work follows the procedure in {format_count(among, 'recording')}."
        verdict = Verdict("good", "No findings", headline, points, tiles)
    subtitle = f"Against {against or 'the timelines given'}"
    if n_learnt := sum(task.n_recordings for task in procedure.tasks):
        tasks = format_count(len(procedure.tasks), "task")
        subtitle += f": {tasks}, learnt from {format_count(n_learnt, 'recording')}"
    return Page(f"Check of {timelines.name}", subtitle, verdict, sections)
