"""Chooses which columns of a stream's files are features: never a clock, and never a label."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actline.data.feature_files import FeatureFile
from actline.data.features import Features, LoadedFeatures
from actline.data.poses import NO_POSES, VERSION, PoseLayout
from actline.data.stream_spec import StreamSpec
from actline.errors import Faults, InputError, format_count, format_list, notice, suggest_spelling
from actline.formats.table import LABEL_HEADERS, header_name

_AXIS = re.compile(r"(?<![a-z])[xyz](?![a-z])", re.IGNORECASE)
_LABEL = re.compile(
    rf"(true_|gt_)?({'|'.join(LABEL_HEADERS)}|labels|target|annotation|ground_truth|gt)"
    r"(_?(id|idx|index|no|num|number|code))?"
)
_PART_OF_A_DATE = re.compile("(year|month|day|hour|minute|(milli|micro)?second)s?")
_LEAST_AGREEMENT = 0.95  # of a column with the labels, for it to be them
_MOST_ROWS_COMPARED = 20_000  # of each file


# --- In training: what all of a stream's files share.


def choose_columns(
    spec: StreamSpec,
    files: Mapping[str, FeatureFile],
    classes: Collection[str],
    stated: Sequence[str] | None,
    faults: Faults,
) -> StreamSpec:
    """Leave out the columns that are clocks or labels by their names, or by rising steadily."""
    usual_width, _ = Counter(f.features.width for f in files.values()).most_common(1)[0]
    tables = {name: file for name, file in files.items() if file.lines is not None}
    if not tables:
        return replace(spec, width=usual_width)
    titles = {name: _list_titles(file) for name, file in tables.items()}
    if stated and (own := [t for t in stated if any(t in found for found in titles.values())]):
        return _with_titles(spec, own, tables)

    rising = [
        {ticks.name for ticks in file.ticks if ticks.column is not None and ticks.rises_steadily()}
        for file in tables.values()
    ]
    every = list(dict.fromkeys(title for found in titles.values() for title in found))
    pairs = list(zip(titles.values(), rising, strict=True))
    clocks = [t for t in every if all(t in steady for found, steady in pairs if t in found)]
    parts = [t for t in every if _PART_OF_A_DATE.fullmatch(header_name(t))]
    clocks += [t for t in parts if t not in clocks] if len(parts) > 1 else []
    labels = [t for t in every if _names_a_label(t, classes, tables)]
    layout = spec.layout
    if len(clocks) + len(labels) >= len(every) or (layout and usual_width == layout.width):
        clocks, labels = [], labels if len(labels) < len(every) else []
    _report_left_out(clocks, "rises steadily, as a clock does")
    _report_left_out(labels, "holds labels")

    kept = {
        name: [t for t in found if t not in (*clocks, *labels)] for name, found in titles.items()
    }
    named = {name: own for name, own in kept.items() if tables[name].features.columns} or kept
    commonest, _ = Counter(frozenset(own) for own in named.values()).most_common(1)[0]
    first = next(name for name, own in named.items() if frozenset(own) == commonest)
    for name, own in named.items():
        if (extra := [title for title in own if title not in commonest]) and commonest < {*own}:
            problem = f"has {format_list(map(repr, extra))}, which {tables[first].name} lacks"
            remedy = "Give every file the same columns, or choose with `feature_columns`."
            faults.add(InputError(f"{tables[name].name} {problem}. {remedy}"), name)
    return _with_titles(spec, kept[first], {first: tables[first]})


def _list_titles(file: FeatureFile) -> list[str]:
    """Without a header, columns go by their numbers in the file."""
    if file.features.columns:
        return list(file.features.columns)
    known = {ticks.column: ticks.name for ticks in file.ticks}
    return [known.get(n, f"feature {n + 1}") for n in range(file.features.width)]


def _with_titles(
    spec: StreamSpec, titles: Sequence[str], tables: Mapping[str, FeatureFile]
) -> StreamSpec:
    file = next(iter(tables.values()))
    if file.features.columns:
        return replace(spec, width=len(titles), columns=tuple(titles))
    positions = tuple(n for n, title in enumerate(_list_titles(file)) if title in titles)
    is_all = len(positions) == file.features.width
    return replace(spec, width=len(positions), positions=None if is_all else positions)


def _names_a_label(title: str, classes: Collection[str], tables: Mapping[str, FeatureFile]) -> bool:
    """SimBA keeps its behaviours, and its probabilities of them, among the features."""
    name, known = header_name(title), {header_name(label) for label in classes}
    bare = re.sub(r"^probability_|_prediction$", "", name)
    if name != bare and not known.isdisjoint((bare, name.removeprefix("probability_"))):
        return True
    if not (_LABEL.fullmatch(name) or (name in known and not name.isdecimal())):
        return False
    columns = (
        file.features.frames()[:, file.features.columns.index(title)]
        for file in tables.values()
        if file.features.columns and title in file.features.columns
    )
    with np.errstate(invalid="ignore"):
        return not any(np.any(column % 1) for column in columns)


def _report_left_out(titles: Sequence[str], cause: str) -> None:
    if titles:
        notice(
            f"Left out of the features, since {'each' if titles[1:] else 'it'} {cause}: "
            f"{format_list(map(repr, titles), 10)}. To choose the features, pass `feature_columns`."
        )


def drop_copies_of_labels(
    spec: StreamSpec, labelled: Sequence[tuple[FeatureFile, NDArray[np.int64]]]
) -> StreamSpec:
    """Leave out a column of whole numbers that codes the labels, or marks one class.

    `labelled` pairs each file with its rows' classes, which are -1 where there is none.
    """
    labelled = [(file, labels) for file, labels in labelled if file.lines is not None]
    if not labelled or spec.poses:
        return spec
    parts = []
    for file, labels in labelled:
        rows = np.flatnonzero(labels >= 0)
        rows = rows[:: len(rows) // _MOST_ROWS_COMPARED + 1]
        parts.append((file.features.frames()[rows][:, find_positions(file, spec)], labels[rows]))
    values, labels = (np.concatenate(own) for own in zip(*parts, strict=True))
    with np.errstate(invalid="ignore"):
        is_whole = ~np.any(values % 1, axis=0)
    # Where nothing is measured finely, a column that matches the labels may be all that there is.
    if is_whole.all() or not len(labels):
        return spec
    copies = [n for n in np.flatnonzero(is_whole).tolist() if _is_copy(values[:, n], labels)]
    file = labelled[0][0]
    titles = [_list_titles(file)[n] for n in find_positions(file, spec)]
    _report_left_out([titles[n] for n in copies], "repeats the labels")
    kept = [title for n, title in enumerate(titles) if n not in copies]
    return _with_titles(spec, kept, {"": file}) if copies else spec


def _is_copy(column: NDArray[Any], labels: NDArray[np.int64]) -> bool:
    codes, coded = np.unique(column, return_inverse=True)
    classes, classed = np.unique(labels, return_inverse=True)
    if not 2 <= len(codes) <= len(classes) + 2 or len(classes) < 2:
        return False
    counts = np.zeros((len(codes), len(classes)))
    np.add.at(counts, (coded, classed), 1)
    if len(codes) == 2:  # it marks one class
        overlap = counts / (counts.sum(axis=0) + counts.sum(axis=1, keepdims=True) - counts)
        least = overlap[1].max() if len(classes) > 2 else overlap.max(axis=1).min()
        return bool(least >= _LEAST_AGREEMENT)
    agreement = min(counts.max(axis=axis).sum() for axis in (0, 1)) / len(labels)
    shares = (counts.max(axis=0) / counts.sum(axis=0)).mean()
    return bool(agreement >= _LEAST_AGREEMENT and shares >= 0.9)


def choose_poses(
    spec: StreamSpec, files: Collection[FeatureFile], stated: str | None
) -> StreamSpec:
    """The layout that a pose tool's files have, or else the one that is stated."""
    found = [file.poses for file in files if file.poses]
    if stated == NO_POSES or not (found or stated):
        return spec
    if not found:
        return replace(spec, poses=str(PoseLayout.parse(stated or "")), pose_version=VERSION)
    usual = Counter((len(poses.individuals), poses.point_names) for poses in found)
    key = max(usual, key=lambda key: (usual[key], key[0]))
    poses = next(p for p in found if (len(p.individuals), p.point_names) == key)
    _, n_individuals, n_points, n_values = poses.points.shape
    n_individuals = PoseLayout.parse(stated).n_individuals if stated else n_individuals
    individuals = (*poses.individuals, *map(str, range(n_individuals)))[:n_individuals]
    layout = PoseLayout(n_individuals, n_points, n_values - 1, True, len(poses.landmark_names))
    owners = [(i, p) for i in individuals for p in poses.point_names]
    owners += [("single", name) for name in poses.landmark_names]
    coordinates = (*"xyz"[: n_values - 1], "likelihood")
    return replace(
        spec,
        width=layout.width,
        columns=tuple(f"{i} {p} {c}".strip() for i, p in owners for c in coordinates),
        poses=str(PoseLayout.parse(str(layout))),
        pose_version=VERSION,
        individuals=individuals,
        points=poses.point_names,
        landmarks=poses.landmark_names,
    )


# --- For any file: the columns that a stream's spec asks for.


def find_positions(file: FeatureFile, spec: StreamSpec) -> list[int]:
    """By name where both have names. Else by place, less clocks and labels if that makes it fit."""
    features = file.features
    own, wanted, every = features.columns, spec.columns, list(range(features.width))
    _check_pose_order(file, spec)
    if own and wanted and own != wanted and not spec.points:
        if lacking := [name for name in wanted if name not in own]:
            hint = suggest_spelling(lacking[0], {*own} - {*wanted})
            raise InputError(
                f"{file.name} lacks {format_list(map(repr, lacking))}{hint}, which training reads. "
                "Give every file the same columns."
            )
        if len(set(wanted)) == len(wanted):
            return [own.index(name) for name in wanted]
    if spec.positions and features.width > max(spec.positions) and features.width != spec.width:
        return list(spec.positions)
    if spec.width in (None, features.width):
        return every
    clocks = {ticks.column for ticks in file.ticks if ticks.rises_steadily()}
    labels = {n for n, name in enumerate(own or ()) if _LABEL.fullmatch(header_name(name))}
    if len(kept := [n for n in every if n not in clocks | labels]) == spec.width:
        return kept
    if layout := spec.layout:
        raise InputError(
            f"{file.name} has the shape {features.stored_shape}, but poses of {layout} take "
            f"{layout.width} columns. Check `poses`, and that any likelihoods are stated with +1."
        )
    return every  # whoever knows the other widths refuses it


def _check_pose_order(file: FeatureFile, spec: StreamSpec) -> None:
    """The right number of values in another order would give features that mean nothing."""
    features, layout = file.features, spec.layout
    if layout is None or file.poses or not isinstance(features, LoadedFeatures):
        return
    axes = [found[0].lower() for name in features.columns or () if (found := _AXIS.search(name))]
    if axes[:2] == ["x", "x"] and "y" in axes:
        raise InputError(
            f"{file.name} has several x columns in a row, but `poses` reads each point's x and y "
            "side by side. Reorder the columns."
        )
    sizes = layout.n_individuals, layout.n_points, layout.n_coordinates + layout.has_likelihood
    own, wanted = ([n for n in shape if n > 1] for shape in (features.frame_shape, sizes))
    if own != wanted and sorted(own) == sorted(wanted):
        raise InputError(
            f"{file.name} has frames of the shape {features.frame_shape}, but poses of {layout} "
            f"are {sizes}: individuals, points, coordinates. Transpose it, or check `poses`."
        )


def select_columns(file: FeatureFile, spec: StreamSpec) -> Features:
    features, positions = file.features, find_positions(file, spec)
    if positions == list(range(features.width)):
        return features
    assert isinstance(features, LoadedFeatures)
    names = features.columns and tuple(features.columns[n] for n in positions)
    return features.with_values(features.unfilled()[:, positions], names)


def arrange_poses(file: FeatureFile, spec: StreamSpec) -> NDArray[np.float32]:
    """A pose tool's points, as rows of the spec's layout. What the file lacks is unseen."""
    poses, layout = file.poses, spec.layout
    assert poses is not None and layout is not None
    _, n_individuals, n_points, n_values = poses.points.shape
    wanted = spec.points or poses.point_names
    lacking = [name for name in wanted if name not in poses.point_names]
    if len(wanted) != layout.n_points or n_values - 1 != layout.n_coordinates or lacking:
        raise InputError(
            f"{file.name} has {n_points} points in {n_values - 1}D "
            f"({format_list(poses.point_names)}), but training reads {layout.n_points} in "
            f"{layout.n_coordinates}D{f', with {format_list(lacking)}' if lacking else ''}. Track "
            "every recording with the same skeleton."
        )
    if {*(spec.individuals or [None])} <= {*poses.individuals}:
        order = [poses.individuals.index(name) for name in spec.individuals or ()]
    else:
        n_seen = (~np.isnan(poses.points[..., 0])).sum(axis=(0, 2))
        order = sorted(np.argsort(-n_seen, kind="stable")[: layout.n_individuals].tolist())
    if n_individuals != layout.n_individuals:
        notice(
            f"{file.name} has {format_count(n_individuals, 'individual')}, and training reads "
            f"{layout.n_individuals}. "
            + ("The rest count as unseen." if len(order) < layout.n_individuals else "")
            + ("The others are left out." if len(order) < n_individuals else "")
        )
    n_own = layout.n_individuals * layout.n_points
    shape = len(poses.points), n_own + layout.n_landmarks, n_values
    rows = np.full(shape, np.nan, dtype=np.float32)
    points = poses.points[:, order][:, :, [poses.point_names.index(name) for name in wanted]]
    rows[:, : len(order) * len(wanted)] = points.reshape(len(rows), -1, n_values)
    for place, name in enumerate(spec.landmarks or (), n_own):
        if name in poses.landmark_names:
            rows[:, place] = poses.landmarks[:, poses.landmark_names.index(name)]
    return rows[..., : layout.n_coordinates + layout.has_likelihood].reshape(len(rows), -1)
