"""Which steps there are, and which go right and wrong."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from actline.metrics.counts import Numbers, known_mean, ratio
from actline.reports import charts
from actline.reports.page import Figure, Gain, Section, Table, Value
from actline.reports.runs import Method
from actline.reports.study import Study

_MOST_ROWS = 50


def classes(study: Study) -> Section:
    parts: list[Figure | Table] = [*_distribution(study)]
    if study.folds:
        parts += [*_accuracy(study), *_gains(study)]
        for method in study.detailed:
            parts += _confusion(study, method)
        parts += [*_transitions(study), _table(study)]
    return Section("Steps", "Each kind of step is a class. They run from common to rare.", parts)


def mistakes(study: Study, method: Method) -> list[tuple[str, str, float, float]]:
    """The true and the predicted class, and the percent of its time and of all errors."""
    confusion = study.confusion(method)
    wrong, names = confusion * (1 - np.eye(len(confusion))), study.classes
    worst = np.argsort(-wrong, axis=None, kind="stable")[:_MOST_ROWS].tolist()
    pairs = [(i, j) for i, j in (divmod(index, len(names)) for index in worst) if wrong[i, j]]
    of_class, of_all = (
        100 * ratio(wrong.T, confusion.sum(axis=1)).T,
        100 * ratio(wrong, wrong.sum()),
    )
    return [(names[i], names[j], float(of_class[i, j]), float(of_all[i, j])) for i, j in pairs]


def _training_shares(study: Study) -> Numbers:
    frames = np.array([study.first.train_frames.get(name, 0) for name in study.classes])
    return 100 * ratio(frames, frames.sum())


def _by_class(
    study: Study, name: str, title: str, caption: str, values: Numbers, axis: str, tip: str
) -> Iterator[Figure]:
    known = np.flatnonzero(np.isfinite(values)).tolist()
    bars = [
        charts.Column(label, value, study.palette[label], f"{label}: {tip.format(value)}")
        for label, value in ((study.classes[i], float(values[i])) for i in known)
    ]
    if len(bars) > 99:
        caption += " Not every name fits: hover over a column, or see the table of classes."
    if bars:
        n_head = None if study.is_tail is None else int((~study.is_tail[known]).sum())
        yield Figure(name, title, caption, charts.columns(bars, axis, n_head))


def _distribution(study: Study) -> Iterator[Figure]:
    shares = _training_shares(study)
    if seen := shares[shares > 0].tolist():
        times = max(seen) / min(seen)
        caption = (
            f"In training, the commonest class has {times:,.{int(times < 20)}f} times the time of "
            "the rarest."
        )
        yield from _by_class(
            study,
            *("class-distribution", "Class distribution", caption),
            *(shares, "share of training time (%)", "{:.3g}% of training time"),
        )


def _accuracy(study: Study) -> Iterator[Figure]:
    method = study.methods[0]
    yield from _by_class(
        study,
        "class-accuracy",
        f"Accuracy of each class{study.whose(method)[1]}",
        "The share of each step's time that was given its name.",
        *(study.class_accuracy(method), "accuracy (%)", "{:.1f}% right"),
    )


def _gains(study: Study) -> Iterator[Figure]:
    methods, name = study.methods[1:], study.methods[0].name
    reference = study.class_accuracy(study.methods[0])
    if not methods and study.persisting:
        methods, name = study.methods, "the baseline"
        reference = known_mean(np.array([t.class_accuracy() for t in study.persisting]), 0)
    for method in methods:
        gains, (suffix, owner) = study.class_accuracy(method) - reference, study.whose(method)
        caption = f"Over {name}: {(gains > 0).sum()} classes gain, and {(gains < 0).sum()} lose."
        yield from _by_class(
            study,
            *(f"class-gain{suffix}", f"Gain of each class{owner}", caption),
            *(gains, "gain in accuracy (points)", "{:+.1f} points"),
        )


def _confusion(study: Study, method: Method) -> Iterator[Figure | Table]:
    confusion, (suffix, owner) = study.confusion(method), study.whose(method)
    used = np.flatnonzero(confusion.sum(axis=0) + confusion.sum(axis=1))
    if not len(used):
        return
    confusion, names = confusion[np.ix_(used, used)], [study.classes[i] for i in used.tolist()]
    percent = np.nan_to_num(100 * ratio(confusion, confusion.sum(axis=1, keepdims=True)))
    caption = "Each row shows what one step was taken for. Off the diagonal lie the mistakes."
    caption += " A moment counts once for each horizon that covers it." if study.cells else ""
    caption += " Hover over a cell for its names." if len(names) > 40 else ""
    canvas = charts.heat(percent, names, names, ("true", "predicted"), most=100)
    yield Figure(f"confusion{suffix}", f"Confusion{owner}", caption, canvas)
    if rows := mistakes(study, method):
        header = ["true step", "taken for", "% of its time", "% of all errors"]
        yield Table(f"mistakes{suffix}", f"Commonest mistakes{owner}", "", header, rows)


def _transitions(study: Study) -> Iterator[Table]:
    """Pooled over the reference's folds."""
    frames: Counter[tuple[str | None, str]] = Counter()
    right: Counter[tuple[str | None, str]] = Counter()
    for fold in study.folds_of(study.first):
        for before, label, n_frames, accuracy in fold.transitions:
            frames[before, label] += n_frames
            right[before, label] += round(n_frames * accuracy / 100)
    worst = (frames - right).most_common(_MOST_ROWS)
    rows: Sequence[Sequence[Value]] = [
        [pair[0] or "(the start)", pair[1], frames[pair], 100 * right[pair] / frames[pair]]
        for pair, _ in worst
    ]
    if rows:
        title = f"Hardest transitions{study.whose(study.methods[0])[1]}"
        caption = "A step may be missed only after certain others. The most time lost comes first."
        yield Table("transitions", title, caption, ["after", "step", "frames", "accuracy"], rows)


def _table(study: Study) -> Table:
    accuracy = [study.class_accuracy(method) for method in study.methods]
    found: list[tuple[str, Sequence[Value]]] = [("class", study.classes)]
    if study.is_tail is not None:
        found.append(("group", ["tail" if is_tail else "head" for is_tail in study.is_tail]))
    found.append(("% of training", _training_shares(study).tolist()))
    for method, own in zip(study.methods, accuracy, strict=True):
        found.append((f"accuracy{study.whose(method)[1]}", own.tolist()))
        if method is not study.methods[0]:
            found.append(("gain", [*map(Gain, own - accuracy[0])]))
    if len(study.methods) == 1 and not study.cells:
        f1 = [tally.class_f1() for tally in study.tallies_of(study.methods[0])]
        found.append(("F1@50", known_mean(np.array(f1), 0).tolist()))
    rows = list(zip(*(values for _, values in found), strict=True))
    caption = "Means over the folds whose test recordings have the class."
    return Table("classes", "Classes", caption, [name for name, _ in found], rows)
