"""Results as plain text on stdout."""

import itertools
import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from actline.drawing import printable

if TYPE_CHECKING:
    from actline.data.metadata import ModelMetadata
    from actline.forecast.result import Forecast, Plan
    from actline.timeline import Timeline

_EXTRAS = {
    ("head", "MoC"): ("head", "moc_mean"),
    ("tail", "MoC"): ("tail", "moc_mean"),
    ("plan", "MoC"): ("plans", "moc_mean"),
    ("next", "acc."): ("next", "accuracy"),
    ("next", "calib."): ("next", "calibration_error"),
    ("end", "covered"): ("remaining", "coverage"),
    ("end", "error s"): ("remaining", "error"),
}


def show_json(document: Any) -> None:
    print(json.dumps(document, indent=1, allow_nan=False))


def show_table(rows: Sequence[Sequence[str]], left: int = 0) -> None:
    """Columns set to the right, but for column `left`."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (
            cell.ljust(width) if index == left else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        print("  ".join(padded).rstrip())


def show_scores(rows: Mapping[str, Mapping[str, Any]]) -> None:
    """A row for each named SCORES document, and the first one's signature."""
    first = next(iter(rows.values()))
    figures = {name: _figures(scores) for name, scores in rows.items()}
    columns = list(dict.fromkeys(column for row in figures.values() for column in row))
    table = [["", *(top for top, _ in columns)], ["", *(bottom for _, bottom in columns)]]
    table[0][0], table[1][0] = ("observe", "predict") if "moc" in first else ("", "")
    if "length:unknown" in first["signature"]:
        table[0][0] = "cut every"
    table += [[name, *(_percent(row.get(c)) for c in columns)] for name, row in figures.items()]
    show_table(table)
    print(printable(first["signature"]))


def show_agreement(scores: Mapping[str, Any]) -> None:
    """Kappa and each class's figures, which forecasts don't have."""
    if "kappa" in scores:
        kappa = "undefined" if scores["kappa"] is None else f"{scores['kappa']:.3f}"
        print(f"\nCohen's kappa: {kappa}")
        rows = [
            [one["label"], str(one["frames"]), _percent(one["precision"]), _percent(one["recall"])]
            for one in scores["classes"]
        ]
        show_table([["class", "frames", "precision", "recall"], *rows])


def show_results(results: Mapping[str, Any]) -> None:
    folds, baseline = results["folds"], results["baseline"]
    rows = {f"fold {n}" if n.isdecimal() else n: scores for n, scores in folds.items()}
    if len(folds) > 1:
        rows["mean"] = results["mean"]
    if rows:
        show_scores(rows | {f"baseline: {baseline['name']}": baseline["mean"]})
    edited = (results["mean"] or {}).get("departures", {})
    kinds = [kind for kind in ("skipped", "swapped", "slowed") if edited.get(kind) is not None]
    if kinds:
        shares = ", ".join(f"{edited[kind]:.0f}% of {kind} steps" for kind in kinds)
        print(f"In edited recordings it reports {shares}.")


def show_suggestions(document: Mapping[str, Any]) -> None:
    if not document["recordings"]:
        print("Every recording is fully labelled. Add recordings to have more to choose from.")
        return
    print("Recordings to label, best first:")
    show_table([[str(n), one["id"]] for n, one in enumerate(document["recordings"], 1)], left=1)
    if moments := document["moments"]:
        print("\nMoments to look at:")
        rows = [[one["recording"], f"{one['time']:.2f}", _explain(one)] for one in moments]
        show_table([["recording", "time", "why"], *rows], left=2)


def _explain(moment: Mapping[str, Any]) -> str:
    if "label" not in moment:
        return "the step may change here"
    return f"{moment['reason']}: perhaps {moment['label']} ({_share(moment['probability'])})"


def show_timeline(
    timeline: "Timeline", metadata: "ModelMetadata", *, in_frames: bool = False
) -> None:
    from actline.cli.terminal import show_strip
    from actline.drawing import Palette

    time = "{:.0f}".format if in_frames else "{:.2f}".format
    header = ["start_frame", "end_frame"] if in_frames else ["start", "end"]
    rows = [[time(s.start), time(s.end), s.label, _share(s.confidence)] for s in timeline]
    show_table([[*header, "label", "confidence"], *rows], left=2)
    show_strip(timeline, Palette(metadata.classes, metadata.background), in_frames=in_frames)


def show_forecast(forecast: "Forecast") -> None:
    if forecast.so_far:
        steps = [segment.label for segment in forecast.so_far]
        recent = ", ".join(steps if len(steps) <= 8 else ["...", *steps[-8:]])
        print(printable(f"So far: {recent} (since {forecast.so_far[-1].start:.2f} s)"))
    if forecast.plans:
        _show_plans(forecast.plans)
    else:
        rows = [
            [f"{step.start:.2f}", f"{step.end:.2f}", step.label, _share(step.probability)]
            for step in forecast.segments
        ]
        show_table([["start", "end", "label", "probability"], *rows], left=2)
    if forecast.next:
        likely = [c for c in forecast.next if c.probability >= 0.005]
        candidates = ", ".join(f"{c.label} ({_share(c.probability)})" for c in likely)
        print(printable(f"After the current step: {candidates or 'probably nothing'}"))
    for name, time in (("current step", forecast.step_remaining), ("work", forecast.remaining)):
        if time is not None:
            digits = 0 if time.p90 >= 20 else 1
            low, middle, high = (f"{t:.{digits}f}" for t in (time.p10, time.p50, time.p90))
            print(f"The {name} ends in about {middle} s (four times in five: {low} to {high} s)")


def _show_plans(plans: Sequence["Plan"]) -> None:
    """Print the likeliest in full, and where each of the others parts from it."""
    first, *others = plans
    if not first.steps:
        news = "the work is over" if first.finishes else "no training recording shows what follows"
        print(f"Likeliest ({_share(first.probability)}): {news}")
    else:
        print(f"Likeliest plan (probability {_share(first.probability)}):")
        rows = [[f"{step.start:.2f}", f"{step.end:.2f}", step.label] for step in first.steps]
        rows += [[rows[-1][1], "", "(the work ends)"]] if first.finishes else []
        show_table([["start", "end", "label"], *rows], left=2)
    for plan in others:
        pairs = zip(plan.steps, first.steps, strict=False)
        n_same = sum(1 for _ in itertools.takewhile(lambda p: p[0].label == p[1].label, pairs))
        own = [step.label for step in plan.steps[n_same:]]
        own = [*own[:4], "..."] if len(own) > 5 else own + ["the end"] * plan.finishes
        start = f"after {plan.steps[n_same - 1].label}: " if n_same else ""
        text = start + (", ".join(own) or "no further step within the horizon")
        print(printable(f"Or ({_share(plan.probability)}) {text}"))


def _figures(scores: Mapping[str, Any]) -> dict[tuple[str, str], float | None]:
    """The figures of a table row, by their two lines of heading."""
    if "moc" in scores:
        cells = {(o, p): value for o, row in scores["moc"].items() for p, value in row.items()}
        cells["mean", "MoC"] = scores["moc_mean"]
        return cells | {name: scores[a][b] for name, (a, b) in _EXTRAS.items() if a in scores}
    of_tags = {("tags", "right"): scores["tags"]["accuracy"]} if "tags" in scores else {}
    if "accuracy" not in scores:
        return of_tags
    figures = {("", "accuracy"): scores["accuracy"], ("", "edit"): scores["edit"]}
    figures |= {("", f"F1@{k}"): value for k, value in scores["f1"].items()}
    figures["class", "acc."] = scores["per_class"]["accuracy"]
    figures["class", "F1@50"] = scores["per_class"]["f1"]["50"]
    figures |= {(g, "acc."): scores[g]["accuracy"] for g in ("head", "tail") if g in scores}
    return (
        figures
        | of_tags
        | ({("delay", "s"): scores["delay"]["median"]} if "delay" in scores else {})
    )


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def _share(value: float | None) -> str:
    return "-" if value is None else f"{value:.0%}"
