"""Each test recording, truth against prediction."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from actline.data.videos import find_videos
from actline.drawing import SIZE, Canvas, Steps, Text, draw_strips, shorten, text_width, time_text
from actline.errors import InputError
from actline.formats.frame_spans import Span
from actline.metrics.tally import Cut, Outcome
from actline.reports import charts
from actline.reports.measures import share_name
from actline.reports.page import Figure, Section, Table, Value
from actline.reports.study import Study
from actline.reports.viewer import Viewer
from actline.run_folder import cuts_to_draw

_LEADS = {
    "segment": "What happened, above what the model said. Red marks where they differ.",
    "forecast": "What happened, above what the model forecast from the part that it had seen. "
    "A plan is the likeliest whole future. The other strips take each moment apart, and their "
    "bands show the chance that the model gave each step.",
}

Said = Sequence[tuple[str, Outcome]]  # about one recording, by each method; the reference first


def timelines(study: Study) -> Section:
    folds, said = [], []
    names = [method.name for method in study.methods]
    if len(names) == 1:
        names = ["forecast" if study.cells else "predicted"]
    for number in study.folds:
        by_method = (method.runs[0].folds[number].outcomes for method in study.methods)
        for outcomes in zip(*by_method, strict=True):
            said.append(list(zip(names, outcomes, strict=True)))
            folds.append(number)
    scores = _scores(study)
    orders = {f"worst {name} first": values for name, values in scores.items()}
    if len(study.methods) > 1:
        rival = _scores(study, 1)
        gains = [b - a for a, b in zip(scores["accuracy"], rival["accuracy"], strict=True)]
        orders[f"{study.methods[1].name} loses most"] = gains
        orders[f"{study.methods[1].name} gains most"] = [-gain for gain in gains]
    else:
        orders["best accuracy first"] = [-value for value in scores["accuracy"]]

    viewer, videos = Viewer(study.palette), _videos(study.first.data)
    for index, (fold, own) in enumerate(zip(folds, said, strict=True)):
        first = own[0][1]
        known = ((name, v[index]) for name, v in scores.items() if not np.isnan(v[index]))
        viewer.add(
            first.id,
            [*(f"{name} {value:.0f}" for name, value in known), f"fold {fold}"],
            rate=first.fps,
            end=first.n_frames,
            video=videos.get(first.id),
            truth=first.truth,
            tracks=[viewer.track(name, one.predicted) for name, one in own if one.predicted],
            cuts=[_cut(viewer, own, first.cuts[i]) for i in cuts_to_draw(len(first.cuts))],
        )
    parts: list[Figure | Table] = [*_examples(study, said, scores), _histogram(study)]
    parts.append(_table(folds, said, scores))
    lead = _LEADS[study.first.task]
    if len(study.runs) > 1:
        lead += f" Scores are those of {study.first.name}."
    return Section("Timelines", lead, parts, viewer.document(orders))


def _videos(data: Path) -> dict[str, Path]:
    try:
        return find_videos(data)
    except (InputError, OSError):  # a dataset that has changed must not cost the whole report
        return {}


def _scores(study: Study, method: int = 0) -> dict[str, list[float]]:
    scores: dict[str, list[float]] = {}
    for tally in study.tallies[study.methods[method].runs[0]]:
        for name, values in tally.by_recording().items():
            scores.setdefault(name, []).extend(values.tolist())
    return scores


def _answers(said: Said, cut: Cut) -> Iterator[tuple[str, Cut]]:
    for name, outcome in said:
        same = (c for c in outcome.cuts if (c.at, c.observe) == (cut.at, cut.observe))
        yield from ((name, own) for own in same if own.spans)


def _cut(viewer: Viewer, said: Said, cut: Cut) -> dict[str, Any]:
    fps = said[0][1].fps
    name = share_name(cut.observe) if cut.observe else time_text(cut.at / (fps or 1))
    tracks = []
    for method, own in _answers(said, cut):
        tracks += [viewer.track(_name_plan(method, said), own.plan)] if own.plan else []
        tracks.append(viewer.track(method, own.spans, chances=own.chances))
    return {"name": name, "at": cut.at, "tracks": tracks}


def _name_plan(method: str, said: Said) -> str:
    return "plan" if len(said) == 1 else f"{method}, plan"


def _examples(
    study: Study, said: Sequence[Said], scores: dict[str, list[float]]
) -> Iterator[Figure]:
    accuracy = np.array(scores["accuracy"])
    ranked = np.argsort(accuracy, kind="stable")[: np.isfinite(accuracy).sum()].tolist()
    if len(ranked) < 3:
        chosen = dict.fromkeys(ranked, "")
    else:
        chosen = {ranked[0]: "worst: ", ranked[len(ranked) // 2]: "median: ", ranked[-1]: "best: "}
    canvas, labels = Canvas(charts.FULL), set()
    names = [_name_plan(name, said[0]) if study.cells else name for name, _ in said[0]]
    left = min(16 + max(text_width(name, SIZE) for name in (*names, said[0][0][0])), 260)
    left = max(left, 50)
    for index, rank in chosen.items():
        first = said[index][0][1]
        rows = [("truth", first.truth), *((n, o.predicted) for n, o in said[index])]
        if first.cuts:
            drawn = cuts_to_draw(len(first.cuts))
            del rows[1:]
            for name, cut in _answers(said[index], first.cuts[drawn[len(drawn) // 2]]):
                rows += [(_name_plan(name, said[index]), cut.plan)] if cut.plan else []
                rows.append((name, cut.spans))
        strips = [(name, _steps(spans, first)) for name, spans in rows]
        labels |= {label for _, steps in strips for _, _, label in steps}
        title = f"{rank}{first.id} (accuracy {accuracy[index]:.0f})"
        canvas.add(Text(left, canvas.height + 12, shorten(title, SIZE, 880)))
        canvas.height += 24
        duration, in_frames = first.n_frames / (first.fps or 1), first.fps is None
        draw_strips(canvas, strips, duration, study.palette, left=left, in_frames=in_frames)
    canvas.legend([(label, study.palette[label]) for label in sorted(labels)], left)
    if chosen:
        yield Figure("examples", "Examples", "Chosen by rank, not by eye.", canvas)


def _steps(spans: Sequence[Span], outcome: Outcome) -> Steps:
    rate, last = outcome.fps or 1, outcome.n_frames
    return [(a / rate, min(b, last) / rate, label) for a, b, label in spans if a < last]


def _histogram(study: Study) -> Figure:
    edges, groups = range(0, 101, 20), []
    for index, method in enumerate(study.methods):
        accuracy = np.concatenate([t.by_recording()["accuracy"] for t in study.tallies_of(method)])
        counts = np.histogram(accuracy[np.isfinite(accuracy)], edges)[0]
        shares = (100 * counts / max(counts.sum(), 1))[:, None].tolist()
        groups.append(charts.Group(method.name, charts.series_colour(index), shares))
    names = [f"{low} to {high}" for low, high in itertools.pairwise(edges)]
    canvas = charts.grouped_columns(names, groups, "accuracy", "share of recordings (%)")
    caption = "A good mean can hide a few recordings that go badly wrong."
    return Figure("recordings", "Spread over recordings", caption, canvas)


def _table(folds: Sequence[int], said: Sequence[Said], scores: dict[str, list[float]]) -> Table:
    order = np.argsort(scores["accuracy"], kind="stable").tolist()
    rows: list[list[Value]] = [
        [said[i][0][1].id, folds[i], *(values[i] for values in scores.values())] for i in order
    ]
    links = [(i, 0, said[i][0][1].n_frames) for i in order]
    caption = "Worst first. Click one to see its timeline."
    return Table("recordings", "Recordings", caption, ["recording", "fold", *scores], rows, links)
