"""The commands that turn timelines into answers. Only a forecaster to draw needs torch."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import actline
from actline.cli import options as o
from actline.cli.options import BACKGROUND, RATE, READING, TIMELINES, DataFlags, with_data_flags
from actline.cli.show import show_json, show_table
from actline.drawing import format_length, printable
from actline.errors import format_count, format_list

_INPUTS = Argument(metavar="INPUT...", help="Datasets, annotation files, or folders of them.")
_Data = Annotated[
    Path | None,
    Option("--data", metavar="DATA", help="The inputs' dataset, for its metadata and videos."),
]


@with_data_flags(TIMELINES)
def stats(
    inputs: Annotated[list[Path], _INPUTS],
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="OUT", help="A .csv of the segments, or an .html page."),
    ] = None,
    by: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Compare by a column of recordings.csv, or by group."),
    ] = None,
    person: Annotated[
        str | None,
        Option(metavar="COLUMN", help="The unit of the intervals. Default: person, or group."),
    ] = None,
    cycle: Annotated[
        str | None,
        Option(metavar="STEP", help="The step that starts a cycle. Default: it is found."),
    ] = None,
    data: _Data = None,
    playable: o.Playable = False,
    *,
    data_flags: DataFlags,
    as_json: o.Json = False,
) -> None:
    """Say how long steps take, in which orders they come, and who differs."""
    document = actline.stats(
        inputs,
        output,
        by=by,
        person=person,
        cycle=cycle,
        data=data,
        playable=playable,
        **data_flags,
    )
    if as_json:
        show_json(document)
    elif output is None:
        _show_statistics(document)


@with_data_flags(TIMELINES)
def check(
    against: Annotated[
        Path,
        Option(
            metavar="DATA|MODEL|FILE.toml",
            help="The procedure: learnt from timelines, kept in a model, or written down.",
        ),
    ],
    inputs: Annotated[list[Path] | None, _INPUTS] = None,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="OUT",
            help="A .csv of the findings, an .html page, or a .toml of the learnt procedure.",
        ),
    ] = None,
    fold: Annotated[
        int | None,
        Option(metavar="N", help="Learn from this fold's training side, or take its model."),
    ] = None,
    threshold: Annotated[
        float | None, Option(metavar="SCORE", help="The least score to report. Default: 0.5.")
    ] = None,
    data: _Data = None,
    playable: o.Playable = False,
    *,
    data_flags: DataFlags,
    as_json: o.Json = False,
) -> None:
    """Find skipped, misordered, repeated, unexpected, slow and fast steps."""
    given = o.keep_given(fold=fold, threshold=threshold, data=data) | data_flags
    document = actline.check(inputs or None, against, output, playable=playable, **given)
    if as_json:
        show_json(document)
    elif output is None:
        _show_findings(document["recordings"])


@with_data_flags(RATE + BACKGROUND + READING)
def render(
    video: Annotated[Path, Argument(metavar="VIDEO", help="A video file.")],
    timeline: Annotated[
        Path, Argument(metavar="TIMELINE", help="Its annotation file, or a folder or dataset.")
    ],
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="OUT.mp4", help="The video with its steps drawn on it."),
    ] = None,
    clips: Annotated[
        Path | None, Option(metavar="DIR", help="Write a clip of each instance of a step.")
    ] = None,
    step: Annotated[
        list[str] | None, Option(metavar="LABEL", help="Only this step's clips; may be repeated.")
    ] = None,
    forecast: Annotated[
        Path | None,
        Option(
            metavar="MODEL|FILE",
            help="Draw what comes next: a forecaster, or what watch or forecast --json printed.",
        ),
    ] = None,
    *,
    data_flags: DataFlags,
    recording: o.Recording = None,
) -> None:
    """Draw a timeline on its video, or cut a clip of each step."""
    actline.render(
        video,
        timeline,
        output,
        clips=clips,
        steps=step or None,
        forecast=actline.load(forecast) if forecast and forecast.is_dir() else forecast,
        recording=recording,
        **data_flags,
    )


def _format_time(time: float | None) -> str:
    return "-" if time is None else f"{time:.{2 if abs(time) < 10 else 1}f}"


def _show_statistics(document: dict[str, Any]) -> None:
    from actline.reports.stats_report import name_measure

    def length(time: float) -> str:
        return format_length(time, in_frames=document["unit"] == "frames")

    keys: tuple[str, ...] = ("mean", "sd", "min", "median", "max", "first")
    rows = [
        [s["label"], str(s["count"]), *(_format_time(s[key]) for key in keys), f"{s['share']:.1%}"]
        for s in document["steps"]
    ]
    show_table([[f"step (in {document['unit']})", "count", *keys, "share"], *rows])
    print(
        f"\n{format_count(len(document['recordings']), 'recording')}, "
        f"{length(document['duration'])} in all, of which {document['idle']['share']:.1%} is idle."
    )
    if cycles := document["cycles"]:
        low, usual, high = (length(cycles[key]) for key in ("min", "median", "max"))
        between = f"{format_count(cycles['count'], 'cycle')} from “{cycles['step']}”"
        print(printable(f"{between}: usually {usual}, and from {low} to {high}."))
    for order in (order for order in document["orders"][:3] if order["recordings"] > 1):
        print(printable(f"{order['recordings']} have the order: {format_list(order['steps'], 12)}"))
    if outliers := document["outliers"]:
        print(f"{format_count(len(outliers), 'outlier')}, which a page (-o stats.html) shows.")
    if comparison := document["comparison"]:
        keys = ("mean", "low", "high")
        rows = [
            [
                f"{name_measure(measure)}: {group['name']}",
                str(group["n"]),
                *(
                    _format_time(own.get(k))
                    for own in (group, group["difference"] or {})
                    for k in keys
                ),
            ]
            for measure in comparison["measures"]
            for group in measure["groups"]
        ]
        unit, first = comparison["person"] or "recording", comparison["groups"][0]["name"]
        words = f"Each {unit} counts once. Intervals are 95%, and differences from {first}."
        print(f"\n{printable(words)}")
        show_table([[f"by {comparison['by']}", "n", *keys, "difference", *keys[1:]], *rows])


def _show_findings(recordings: list[dict[str, Any]]) -> None:
    for one in recordings:
        if recordings[1:] and (one["findings"] or one["doubtful"]):
            print(printable(f"# {one['id']}"))
        for key in ("findings", "doubtful"):
            if key == "doubtful" and one[key]:
                print("May be only the model's doubt:")
            for finding in one[key]:
                print(
                    printable(f"{finding['kind']:<10} {finding['score']:.2f}  {finding['message']}")
                )
    n_findings = sum(len(one["findings"]) for one in recordings)
    among = format_count(len(recordings), "recording")
    n_departing = sum(bool(one["findings"]) for one in recordings)
    print(
        f"{format_count(n_findings, 'finding')}, in {n_departing:,} of {among}."
        if n_findings
        else f"No findings in {among}."
    )
