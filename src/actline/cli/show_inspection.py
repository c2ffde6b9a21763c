"""What `inspect` found, as plain text."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from actline.cli.show import show_results, show_table
from actline.drawing import printable
from actline.errors import format_count, format_list

Document = Mapping[str, Any]

_MOST_ROWS = 20


def show_inspection(document: Document) -> None:
    show = {"annotations": _annotations, "dataset": _dataset, "model": _model, "run": _run}
    show["recording"] = _recording
    show[document["kind"]](document)
    problems = document["problems"]
    print(f"\n{format_count(len(problems), 'problem')}:" if problems else "\nNo problems found.")
    for problem in problems:
        _say(f"{problem['severity']}: {problem['message']}")


def _annotations(file: Document) -> None:
    _say(f"{file['path']}: {file['format']}, {format_count(len(file['recordings']), 'recording')}")
    if file["tracks"] is None:
        summaries = [
            [r["id"], r["n_segments"], r["n_tags"], len(r["tracks"]), format_list(r["media"], 1)]
            for r in file["recordings"]
        ]
        _table(["recording", "segments", "tags", "tracks", "media"], summaries)
        print("Choose one with --recording to see its tracks.")
        return
    if file["recording"]:
        _say(f"Recording: {file['recording']}")
    if file["media"]:
        _say(f"Media: {format_list(file['media'])}")
    _gaps(file["gaps"])
    for name, track in file["tracks"].items():
        rows = [(s["start"], s["end"], s["label"]) for s in track["segments"]]
        rows += [(tag["time"], tag["time"], tag["label"]) for tag in track["tags"]]
        counts = ", ".join(format_count(len(track[f"{n}s"]), n) for n in ("segment", "tag"))
        print()
        _say(f"Track {name!r}: {counts}, {format_count(len({row[2] for row in rows}), 'label')}")
        cells = [
            [f"{a:.3f}", f"{b:.3f}" if b > a else "tag", label] for a, b, label in sorted(rows)
        ]
        _table(["start", "end", "label"], cells, left=2, spaced=False)


def _recording(file: Document) -> None:
    length = f", {file['seconds']:,.1f} s at {file['fps']:g} fps" if file["fps"] else ""
    width = f", features {file['feature_width']} wide" if file["feature_width"] else ""
    _say(f"{file['path']}: {format_count(file['frames'], 'frame')}{length}{width}")
    _streams(file["streams"])


def _streams(streams: Sequence[Document]) -> None:
    for stream in streams:
        facts = ["video"] * stream["is_video"]
        facts += [f"{stream['fps']:g} rows a second"] if stream["fps"] else []
        facts += [f"timed by a clock in {stream['clock_unit']}"] if stream["clock_unit"] else []
        if stream["poses"]:
            facts.append(f"poses of {stream['poses']}, which give {stream['n_features']} features")
        elif stream["columns"]:
            facts.append(f"the columns {format_list(stream['columns'], 8)}")
        if streams[1:] or (facts and not stream["is_video"]):
            _say(f"Stream {stream['name']!r}: {'; '.join(facts) or 'an array'}.")


def _dataset(data: Document) -> None:
    recordings, classes = data["recordings"], data["classes"]
    n_labelled = sum(r["n_segments"] > 0 for r in recordings)
    _say(
        f"{data['path']}: {format_count(len(recordings), 'recording')} ({n_labelled:,} with a "
        f"timeline), {format_count(len(classes), 'class')}, {_rate_and_width(data)}"
    )
    _streams(data["streams"])
    if not (data["feature_width"] or data["extractor"] or data["problems"]):
        print("With no videos or features, only a forecaster can be trained on it.")
    gaps = [r["gap_share"] for r in recordings if r["gap_share"] is not None]
    _gaps(
        data["gaps"],
        f" On average they are {sum(gaps) / len(gaps):.0%} of a recording." if gaps else "",
    )
    rows = [
        [
            r["id"],
            _whole(r["frames"]),
            _tenths(r["seconds"]),
            r["n_segments"],
            r["n_tags"],
            _share(r["gap_share"]),
        ]
        for r in recordings
    ]
    _table(["recording", "frames", "seconds", "segments", "tags", "gaps"], rows)
    rows = [
        [
            c["label"],
            _share(c["share"], 1),
            _whole(c["frames"]),
            c["n_segments"],
            c["n_recordings"],
            "tail" if c["tail"] else "head",
        ]
        for c in sorted(classes, key=lambda c: -c["share"])
    ]
    _table(["class", "share", "frames", "segments", "recordings", "group"], rows, most=len(rows))
    if data["imbalance"]:
        print(f"Imbalance: the commonest class is {data['imbalance']:,.1f} times the rarest.")
    rows = [[f"{t['from']} -> {t['to']}", t["count"]] for t in data["rare_transitions"]]
    _table(["rare transition", "times"], rows, most=10)
    rows = [[n, f["train"], f["test"], len(f["untrained"])] for n, f in data["folds"].items()]
    _table(
        ["drawn fold" if data["folds_drawn"] else "fold", "train", "test", "untrained classes"],
        rows,
    )


def _model(model: Document) -> None:
    _say(f"{model['path']}: a {model['task']}, {_rate_and_width(model)}")
    n_recordings, n_weights = len(model["trained_on"]), _whole(model["n_weights"])
    print(f"Trained on {format_count(n_recordings, 'recording')}; {n_weights} weights.")
    _streams(model["streams"])
    _settings(model["settings"])
    if held := model["segmenter"]:
        print(f"It holds a segmenter of {_whole(held['n_weights'])} weights.")
    rows = [[c["label"], _whole(c["frames"])] for c in model["classes"]]
    _table(["class", "training frames"], rows, most=len(rows))


def _run(run: Document) -> None:
    _say(f"{run['path']}: a run of `train {run['task']}` on {(run['data'] or {}).get('path')}")
    _settings(run["settings"] or {})
    _say(f"Models: {format_list(run['models'], 12) or 'none'}")
    if run["results"] and run["results"].get("folds"):
        print()
        show_results(run["results"])


def _gaps(label: str | None, more: str = "") -> None:
    meaning = (
        "unlabelled: training and scores leave them out"
        if label is None
        else f"{label!r} (see --gaps)"
    )
    _say(f"Gaps between annotations are taken as {meaning}.{more}")


def _rate_and_width(facts: Document) -> str:
    rate = f"{facts['fps']:g} fps" if facts["fps"] else "no stated rate"
    width = facts["feature_width"] or (facts.get("segmenter") or {}).get("feature_width")
    if extractor := facts["extractor"] or (facts.get("segmenter") or {}).get("extractor"):
        return f"videos read at {rate} by {extractor}"
    return f"{rate}, {f'features {width} wide' if width else 'no features'}"


def _settings(settings: Document) -> None:
    stated = (f"{k} = {json.dumps(v)}" for k, v in settings.items() if v not in (None, {}))
    _say(f"Settings: {', '.join(stated)}")


def _table(
    header: Sequence[str],
    rows: Sequence[Sequence[object]],
    *,
    left: int = 0,
    most: int = _MOST_ROWS,
    spaced: bool = True,
) -> None:
    if rows:
        print(end="\n" if spaced else "")
        show_table([header, *([str(cell) for cell in row] for row in rows[:most])], left)
    if len(rows) > most:
        print(f"and {len(rows) - most:,} more, which --json lists")


def _say(line: str) -> None:
    print(printable(line))


def _whole(value: int | None) -> str:
    return "-" if value is None else f"{value:,}"


def _tenths(value: float | None) -> str:
    return "-" if value is None else f"{value:,.1f}"


def _share(value: float | None, decimals: int = 0) -> str:
    return "-" if value is None else f"{value:.{decimals}%}"
