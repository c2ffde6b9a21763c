"""What the scores come to, in plain words."""

from collections.abc import Iterator

import numpy as np

from actline.data.folds import is_block
from actline.errors import format_count, format_list
from actline.metrics.counts import known_mean
from actline.reports.measures import horizon_name
from actline.reports.page import Tile, Verdict
from actline.reports.sections.classes import mistakes
from actline.reports.study import FEWEST_RECORDINGS, Differences, Row, Study

_SLIGHT = 2  # points: a lead this small is not called better


def verdict_of(study: Study, differences: Differences) -> Verdict:
    if not study.folds and study.first.on_tags:
        ours, theirs, _ = np.mean(study.first.on_tags, axis=0)
        n_tags = round(sum(count for *_, count in study.first.on_tags))
        verb, rival = "names", "Always guessing the commonest one"
        if study.first.task == "forecast":
            verb, rival = "forecasts", "Assuming that the last tagged step just goes on"
        return Verdict(
            "plain" if ours > theirs else "poor",
            "Tested on tags",
            f"It {verb} the right step at {ours:.0f}% of {format_count(n_tags, 'held-out tag')}. "
            f"{rival} gets {theirs:.0f}%.",
            [
                "Tags don't say where steps start and end. To score that too, label two "
                "recordings or more in full."
            ],
        )
    if not study.folds:
        return Verdict(
            "plain",
            "Not tested",
            "The model is trained, but nothing says yet how good it is.",
            [
                "No recording was held out to test it on. Train again with --fold all, or score "
                "it on new labelled recordings with `actline evaluate`."
            ],
        )
    return _of_several(study, differences) if differences else _of_one(study)


def _of_one(study: Study) -> Verdict:
    [row], baseline, key = study.rows, study.baselines[0], study.measures[0].key
    ours, theirs = row.mean(key) or 0, baseline.mean(key) or 0
    digits = 0 if abs(ours - theirs) >= _SLIGHT and ours < 99.5 else 1
    if study.cells:
        headline = (
            f"It forecasts {ours:.{digits}f}% of a typical step's time correctly. Assuming that "
            f"the current step just goes on gets {theirs:.{digits}f}%."
        )
    elif study.is_mostly_background:
        headline = (
            f"It gets {ours:.{digits}f}% of the average class's time right. Always guessing the "
            f"commonest one gets {theirs:.{digits}f}%."
        )
    else:
        headline = (
            f"It names the right step {ours:.{digits}f}% of the time. Always guessing the "
            f"commonest one gets {theirs:.{digits}f}%."
        )
    leads = row.values(key).mean(axis=0) - baseline.values(key)[0]
    points = [*_on_testing(study, row, int((leads > 0).sum())), *_on_classes(study, row)]
    points += _on_forecasts(study, row, baseline) if study.cells else _on_segments(study)
    points += [*_on_departures(row), *_on_delay(row)]
    tiles = _tiles(study, row, baseline)
    if ours <= theirs:
        return Verdict("poor", "No better than the baseline", headline, points, tiles)
    if ours - theirs < _SLIGHT:
        return Verdict("mixed", "About as good as the baseline", headline, points, tiles)
    if (leads <= 0).any():
        return Verdict("mixed", "Better than the baseline in some folds", headline, points, tiles)
    return Verdict("good", "Better than the baseline", headline, points, tiles)


def _tiles(study: Study, row: Row, baseline: Row) -> list[Tile]:
    tiles = []
    for measure in study.measures:
        if measure.plain and (value := row.mean(measure.key)) is not None:
            folds = known_mean(row.values(measure.key), 0)
            marks, low = folds[~np.isnan(folds)].tolist(), baseline.mean(measure.key)
            tiles.append(Tile(measure.plain, measure.name, f"{value:.1f}", value, low, marks))
    return tiles


def _tested_on(study: Study) -> str:
    outcomes = study.outcomes_of(study.first)
    return format_count(len(outcomes), "time block" if is_block(outcomes[0].id) else "recording")


def _on_testing(study: Study, row: Row, n_ahead: int) -> Iterator[str]:
    values, n_folds = row.values(study.measures[0].key), len(study.folds)
    tested = f"Tested on {_tested_on(study)} that it did not learn from"
    if n_folds == 1:
        yield f"{tested}, in one fold. Others may score differently: --fold all tests each in turn."
    else:
        folds = values.mean(axis=0)
        ahead = "each" if n_ahead == n_folds else f"{n_ahead or 'none'} of them"
        yield (
            f"{tested}, in {n_folds} folds. They score from {folds.min():.0f}% to "
            f"{folds.max():.0f}%, and beat the baseline in {ahead}."
        )
    if len(values) > 1:
        runs = values.mean(axis=1)
        yield (
            f"These are means over {len(runs)} {study.methods[0].repeats}, which score from "
            f"{runs.min():.1f}% to {runs.max():.1f}%."
        )


def _on_classes(study: Study, row: Row) -> Iterator[str]:
    if study.is_mostly_background:
        yield (
            f"Background fills {study.background_share:.0%} of the time, so plain accuracy "
            f"({row.mean('accuracy'):.0f}%) says little. Here every class counts alike."
        )
    key = study.measures[0].key.removeprefix("per_class.")
    head, tail = (row.mean(f"{group}.{key}") for group in ("head", "tail"))
    if head is not None and tail is not None:
        common = f"Common steps (the head) are right {head:.0f}% of the time"
        yield f"{common}, and rare ones (the tail) {tail:.0f}%."
    accuracy = study.class_accuracy(study.methods[0])
    known = np.argsort(accuracy)[: np.isfinite(accuracy).sum()].tolist()
    if missed := [f"“{study.classes[i]}”" for i in known if accuracy[i] == 0]:
        yield f"It never gets {format_count(len(missed), 'step')} right: {format_list(missed, 3)}."
    elif hard := [i for i in known[: min(3, len(known) // 2)] if accuracy[i] < 90]:
        named = (f"“{study.classes[i]}” ({accuracy[i]:.0f}%)" for i in hard)
        yield f"Hardest to get right: {format_list(named)}."
    for true, said, share, _ in mistakes(study, study.methods[0])[:1]:
        yield (
            f"The commonest mistake is to say “{said}” during “{true}”, for {share:.0f}% of that "
            "step's time."
        )


def _on_segments(study: Study) -> Iterator[str]:
    tallies = study.tallies[study.first]
    true = int(sum(tally.counts[0].true_segments.sum() for tally in tallies))
    said = int(sum(tally.counts[0].predicted_segments.sum() for tally in tallies))
    if true and not 0.75 <= said / true <= 1.33:
        fault = "breaks steps into pieces" if said > true else "misses steps or runs them together"
        yield f"It {fault}: it marks {said:,} where there are {true:,}."


def _on_departures(row: Row) -> Iterator[str]:
    shares = {kind: row.mean(f"departures.{kind}") for kind in ("skipped", "swapped", "slowed")}
    if known := {kind: share for kind, share in shares.items() if share is not None}:
        listed = format_list(f"{share:.0f}% of {kind} steps" for kind, share in known.items())
        warning = " It leans on the usual routine, so check departures by eye."
        yield f"In edited recordings it reports {listed}.{warning * (min(known.values()) < 50)}"


def _on_delay(row: Row) -> Iterator[str]:
    noticed, median = row.mean("delay.noticed"), row.mean("delay.median")
    if noticed is not None and median is not None:
        yield (
            f"It never reads ahead. It notices {noticed:.0f}% of new steps, typically "
            f"{_seconds(median)} after they begin."
        )


def _seconds(time: float) -> str:
    return f"{time:.3g} s" if time < 100 else f"{time:,.0f} s"


def _on_forecasts(study: Study, row: Row, baseline: Row) -> Iterator[str]:
    reads_features = study.first.settings.get("inputs") == "features"
    if reads_features and study.folds_of(study.first)[0].baseline_name == "persist":
        yield "The baseline is told the current step, which the model has to recognise for itself."
    if not study.cells[0].is_on_a_clock:
        yield (
            "This is the papers' test, which tells the model how long each recording will be. To "
            "see what to expect in use, train with --length-unknown."
        )
        return
    ahead = [(row.mean(c.key) or 0) > (baseline.mean(c.key) or 0) for c in study.cells]
    if any(ahead) and not all(ahead):
        behind = (horizon_name(c) for c, leads in zip(study.cells, ahead, strict=True) if not leads)
        yield f"Looking {format_list(behind)} ahead, it does no better than the baseline."
    error, coverage = row.mean("remaining.error"), row.mean("remaining.coverage")
    if error is not None and coverage is not None:
        usual = baseline.mean("remaining.error")
        guess = "" if usual is None else f", and a guess from the usual length by {_seconds(usual)}"
        yield (
            f"Its time until the work ends is off by {_seconds(error)} on average{guess}. The "
            f"range that it gives should hold 80% of the time, and holds {coverage:.0f}%."
        )


def _of_several(study: Study, differences: Differences) -> Verdict:
    main, (reference, *others) = study.measures[0], study.rows
    rival = max(others, key=lambda row: row.mean(main.key) or 0)
    gap = differences[rival.name][main.key]
    ahead, behind = (rival, reference) if gap.difference > 0 else (reference, rival)
    headline = (
        f"“{ahead.name}” scores {ahead.mean(main.key):.1f} in {main.name}, against "
        f"{behind.mean(main.key):.1f} for “{behind.name}”."
    )
    tested = f"the same {_tested_on(study)}, in {format_count(len(study.folds), 'fold')}"
    if gap.low is None or gap.high is None:
        need = f"{FEWEST_RECORDINGS} test recordings or more, two in each fold"
        points = [f"Tested on {tested}. Intervals need {need}, so any gap may be chance."]
    else:
        low, high = (gap.low, gap.high) if ahead is rival else (-gap.high, -gap.low)
        points = [
            f"On {tested}, the lead is {abs(gap.difference):.1f} points. With other recordings "
            f"like these it would probably be {low + 0:.1f} to {high + 0:.1f} (a 95% interval)."
        ]
        points += [_against(study, row, differences) for row in others[:5]]
    points += _on_baseline(study)
    if any(len(method.runs) == 1 for method in study.methods):
        points.append(
            "Training again with another seed also moves scores, which no interval shows."
        )
    tiles = []
    for row in sorted(study.rows, key=lambda row: -(row.mean(main.key) or 0))[:6]:
        value, marks = row.mean(main.key) or 0, row.values(main.key).mean(axis=0).tolist()
        usual = study.baselines[0].mean(main.key) if len(study.baselines) == 1 else None
        tiles.append(Tile(row.name, main.name, f"{value:.1f}", value, usual, marks))
    if gap.sign:
        return Verdict("good", "A clear difference", headline, points, tiles)
    return Verdict("mixed", "No clear difference", headline, points, tiles)


def _against(study: Study, row: Row, differences: Differences) -> str:
    own = differences[row.name]
    clauses = []
    for sign, word in ((1, "better"), (-1, "worse")):
        names = [
            m.name for m in study.measures if m.plain and m.key in own and own[m.key].sign == sign
        ]
        clauses += [f"clearly {word} in {format_list(names, 6)}"] if names else []
    found = ", and ".join(clauses) or "not clearly different in any main score"
    return f"Against “{study.rows[0].name}”, “{row.name}” is {found}."


def _on_baseline(study: Study) -> Iterator[str]:
    key = study.measures[0].key
    behind = [
        f"“{row.name}”"
        for row, method in zip(study.rows, study.methods, strict=True)
        if (row.mean(key) or 0)
        <= np.mean([f.baseline[key] for f in study.folds_of(method.runs[0])])
    ]
    trivial = "assuming that the step goes on" if study.cells else "guessing the commonest step"
    yield (
        f"No better than {trivial}: {format_list(behind)}." if behind else f"Each beats {trivial}."
    )
