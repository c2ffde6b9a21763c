"""Recordings, their classes and their folds."""

import copy
import dataclasses
import functools
import hashlib
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Self, overload

from actline.data.assembly101 import implied_options, read_assembly101
from actline.data.folder import Contents, check_same_width, read_folder
from actline.data.folds import Fold, draw_blocks, draw_folds, group_of
from actline.data.label_files import assembly101_root
from actline.data.options import VIDEO_OPTIONS, DataOptions
from actline.data.recording import Recording
from actline.errors import Faults, InputError, format_list, notice, suggest_spelling
from actline.files import StrPath, user_path
from actline.formats.annotation import Annotation, report_alike
from actline.limits import check_totals
from actline.settings import check_settings, check_value
from actline.timeline import BACKGROUND, frame_at, label_text


class Dataset(Collection[Recording]):
    """A sequence of recordings that share a rate and classes. Index it by position, slice or id.

    `Dataset.open` reads one from a folder.

    Args:
        recordings: The recordings.
        classes: The names of the classes. By default they are the labels in use, sorted.
        background: The labels that mean no step. Edit and F1 leave them out.
        groups: A regular expression that takes a person or place from each id. Drawn folds keep
            each such group on one side.
        tail: The rare classes. By default they are those with under the mean training frames.

    Example:
        >>> Dataset([Recording("a", labels=["mix", "cut"], fps=1)]).classes
        ('cut', 'mix')
    """

    def __init__(
        self,
        recordings: Iterable[Recording],
        *,
        classes: Sequence[str | int] | None = None,
        background: Sequence[str | int] = (BACKGROUND,),
        groups: str | None = None,
        tail: Sequence[str | int] | None = None,
    ) -> None:
        self._recordings = tuple(recordings) if isinstance(recordings, Iterable) else (recordings,)
        if not all(isinstance(recording, Recording) for recording in self._recordings):
            raise InputError("Dataset takes Recordings. For a folder, use Dataset.open(folder).")
        self._declared_classes = None if classes is None else tuple(map(label_text, classes))
        if numbers := sorted({n for recording in self for n in recording.class_numbers}):
            self._name_numbered_classes(numbers)
        if self._has_named_classes and (
            stray := [n for n in self.classes[len(self._declared_classes or ()) :] if n.isdecimal()]
        ):
            notice(
                f"The labels {format_list(stray)} are taken as classes of their own. Only a "
                "list of integers, one for each frame, is read as positions among the classes."
            )
        self.given_folds: Mapping[int, Fold] | None = None
        self.path: Path | None = None
        self.truths: Mapping[str, Annotation] = {}  # see `Contents.truths`
        self.fold_number: int | None = None  # of the fold that this is one side of

        rates = {recording.fps for recording in self}
        if len(rates) > 1:
            raise InputError(f"A dataset has one frame rate, but these have {format_list(rates)}.")
        for name, times in Counter(recording.id for recording in self).items():
            if times > 1:
                raise InputError(f"{times} recordings have the id {name!r}. Give each its own.")
        check_totals("The dataset", len(self.classes), sum(r.n_frames for r in self))
        given: dict[str, Any] = {"groups": groups}
        for name, labels in (("background", background), ("tail", tail)):
            is_list = isinstance(labels, list | tuple)
            given[name] = [*map(self._name_label, labels or ())] if is_list else labels
        given["fps"] = next(iter(rates), None)
        self.options = DataOptions(**check_settings(DataOptions, given, "Dataset options"))

    @classmethod
    def open(
        cls,
        path: StrPath,
        *,
        fps: float | None = None,
        background: Sequence[str] | None = None,
        gaps: str | None = None,
        groups: str | None = None,
        tail: Sequence[str] | None = None,
        track: str | Sequence[str] | None = None,
        overlaps: str | None = None,
        points: str | None = None,
        extractor: StrPath | None = None,
        sample_fps: float | None = None,
        detail: str | None = None,
        crop: Sequence[float] | None = None,
        columns: Mapping[str, str | int] | str | None = None,
        time_unit: str | None = None,
        streams: str | Sequence[str] | None = None,
        poses: str | None = None,
        feature_columns: str | Sequence[str] | None = None,
        clock: str | None = None,
        clock_unit: str | None = None,
        origin: str | None = None,
        skip_bad: bool | None = None,
    ) -> Self:
        """Read a dataset folder. Each option that is None comes from the folder's `actline.toml`.

        Videos are only measured here. Their features are extracted when a model first needs them.
        Where each fold has its own features, `fold(n)` gives that fold's, and the dataset as a
        whole has the first fold's.

        Args:
            path: The folder, laid out as docs/datasets.md describes.
            fps: The frames a second of the files that count frames.
            background: The labels that mean no step. Edit and F1 leave them out.
            gaps: What a stretch with no annotation is: "background" or "unlabelled".
            groups: A regular expression that takes a person or place from each id.
            tail: The rare classes.
            track: The tier or subject to read from annotation files, or a list of them to join.
            overlaps: The rule for segments that overlap: "later", "earlier" or "combine".
            points: What point events are: "tags", or the "starts" of steps.
            extractor: What turns videos into features: "builtin", or an image model's name or path.
            sample_fps: How many frames a second are taken from videos.
            detail: How closely an image model looks at videos: "fast", or "full" for every frame
                at the model's own size.
            crop: The region of the picture to read. It is the left, top, right and bottom edge,
                each as a share of the picture.
            columns: What the columns of annotation tables are, such as `{"label": "Step"}`.
            time_unit: The unit of the tables' times, where they state none, such as "ms".
            streams: The inputs to use together: "videos", "features", or folders inside them.
            poses: Says that the features are poses, as "2x5x2+1": individuals, points and
                coordinates, with +1 if a likelihood follows each point. "none" derives nothing.
            feature_columns: The columns to read. By default they are all but clocks and labels.
            clock: The column that times the feature files' rows, or "none".
            clock_unit: Its unit: "s", "ms", "us", "ns", "min", "h", "frames" or "rows".
            origin: What the labels' times count from, if the clock starts late: "clock" or
                "first-row". By default it is whichever fits.
            skip_bad: Whether to leave out a recording that has a fault, with a notice.

        Example:
            `train, test = actline.Dataset.open("kitchen").fold(1)`
        """
        stated: dict[str, Any] = {
            "fps": fps,
            "background": background,
            "gaps": gaps,
            "groups": groups,
        }
        stated |= {"tail": tail, "track": track, "overlaps": overlaps, "points": points}
        name = os.fspath(extractor) if isinstance(extractor, os.PathLike) else extractor
        stated |= {"extractor": name, "sample_fps": sample_fps, "detail": detail, "crop": crop}
        stated |= {"columns": columns, "time_unit": time_unit, "streams": streams, "poses": poses}
        stated |= {"feature_columns": feature_columns, "clock": clock, "clock_unit": clock_unit}
        stated |= {"origin": origin, "skip_bad": skip_bad}
        # Features are read later, perhaps from another working directory.
        return cls.read(user_path(path).absolute(), stated, Faults())[0]

    def __len__(self) -> int:
        return len(self._recordings)

    def __iter__(self) -> Iterator[Recording]:
        return iter(self._recordings)

    def __contains__(self, item: object) -> bool:
        return any(item is recording or item == recording.id for recording in self)

    @overload
    def __getitem__(self, key: int | str) -> Recording: ...
    @overload
    def __getitem__(self, key: slice) -> Self: ...
    def __getitem__(self, key: int | str | slice) -> Recording | Self:
        if isinstance(key, slice):
            return self.with_recordings(self._recordings[key])
        if isinstance(key, str):
            return {recording.id: recording for recording in self}[key]
        return self._recordings[key]

    def __repr__(self) -> str:
        return f"<Dataset: {len(self)} recordings, {len(self.classes)} classes>"

    @property
    def fps(self) -> float | None:
        """The rate of the recordings' frames: for videos, that at which they are read."""
        return self.options.sample_fps or self.options.fps

    @property
    def background(self) -> tuple[str, ...]:
        """The labels that edit and F1 leave out."""
        return self.options.background

    @property
    def classes(self) -> tuple[str, ...]:
        """The classes that were declared, followed by any other label that the recordings use."""
        return self.extend_classes(label for r in self for label in r.label_names)

    @property
    def folds(self) -> tuple[int, ...]:
        """The fold numbers: those of the split files, or else up to five drawn ones."""
        return tuple(self._folds)

    def fold(self, number: int) -> tuple[Self, Self]:
        """Give two datasets: the training and the test recordings of the fold `number`."""
        if check_value(number, int, "A fold's number") not in self._folds:
            raise InputError(
                f"{self.name} has no fold {number}. "
                + (
                    f"Its folds are {format_list(self.folds, 10)}."
                    if self.folds
                    else "Folds need labelled recordings from two groups or more."
                )
            )
        fold = self._folds[number]
        train, test = self.with_recordings(fold.train), self.with_recordings(fold.test)
        train.fold_number = test.fold_number = number
        return train, test

    def select(self, which: Iterable[str] | Callable[[Recording], bool]) -> Self:
        """Give a dataset of some of the recordings, with the same options and declared classes.

        Its folds are drawn anew from those recordings.

        Args:
            which: The ids to keep, in the order wanted. Or a function that takes a `Recording`
                and says whether to keep it.

        Example:
            >>> dataset = Dataset(Recording(name, labels=["cut"]) for name in ("a1", "a2", "b1"))
            >>> [r.id for r in dataset.select(lambda r: r.id.startswith("a"))]
            ['a1', 'a2']
            >>> len(dataset.select(["b1"]))
            1
        """
        if callable(which):
            return self.with_recordings(filter(which, self))
        by_id = {recording.id: recording for recording in self}
        ids = dict.fromkeys([which] if isinstance(which, str) else which)
        for name in ids:
            if name not in by_id:
                raise InputError(
                    f"{self.name} has no recording {name!r}{suggest_spelling(str(name), by_id)}. "
                    f"Give ids such as {format_list(by_id, 3)}."
                )
        return self.with_recordings(by_id[name] for name in ids)

    def frame_counts(self) -> dict[str, int]:
        """Count the labelled frames of each class."""
        counts = dict.fromkeys(self.classes, 0)
        for recording in self:
            for segment in recording.label_timeline or ():
                start, end = (frame_at(t, recording.rate) for t in (segment.start, segment.end))
                counts[segment.label] += end - start
        return counts

    # The rest is for actline's own use.

    @property
    def _has_named_classes(self) -> bool:
        return not all(name.isdecimal() for name in self._declared_classes or ())

    def _name_label(self, label: str | int) -> str:
        """Give a label as text. An integer is a position, if the classes have names."""
        text, names = label_text(label), self._declared_classes or ()
        is_position = not isinstance(label, str) and self._has_named_classes
        return names[int(label)] if is_position and 0 <= int(label) < len(names) else text

    def _name_numbered_classes(self, numbers: Sequence[int]) -> None:
        """Take integer labels as positions among the classes, unless they are the classes."""
        names = self._declared_classes
        if names is None:
            self._declared_classes = tuple(map(str, numbers))  # as text, 10 would come before 2
        elif self._has_named_classes:
            if numbers[-1] >= len(names):
                raise InputError(
                    f"A recording has the label {numbers[-1]}, but the {len(names)} classes are "
                    f"numbered 0 to {len(names) - 1}. Add the class, or correct the label."
                )
            self._recordings = tuple(recording.name_classes(names) for recording in self)

    @classmethod
    def read(
        cls, root: Path, stated: Mapping[str, Any], faults: Faults, *, from_videos: bool = False
    ) -> tuple[Self, Contents]:
        options, contents = read_layout(root, stated, faults, from_videos=from_videos)
        dataset = cls(contents.recordings, classes=contents.classes)
        dataset.options, dataset.given_folds, dataset.path = options, contents.folds, root
        dataset.truths = contents.truths
        with faults.collect():
            check_options(dataset.name, options, dataset.classes, contents)
        return dataset, contents

    @property
    def name(self) -> str:
        return str(self.path or "The dataset")

    @functools.cached_property
    def _folds(self) -> Mapping[int, Fold]:
        return self.given_folds or draw_folds(self._recordings, self.options.groups)

    @property
    def has_features(self) -> bool:
        return any(recording.feature_source is not None for recording in self)

    def find_truths(self, folder: Path) -> Mapping[str, Annotation]:
        """Its own reading of the labels in `folder`, if they can't be read file by file."""
        own = {self.path, *(a.path.parent for a in self.truths.values() if a.path)}
        return self.truths if any(path and path.samefile(folder) for path in own) else {}

    def extend_classes(self, labels: Iterable[str]) -> tuple[str, ...]:
        """Only `labels` add to the mapping, so that hidden ones can't shape a network."""
        declared = self._declared_classes or ()
        return (*declared, *sorted(set(labels) - set(declared)))

    def with_recordings(self, recordings: Iterable[Recording]) -> Self:
        subset = copy.copy(self)
        subset._recordings, subset.given_folds = tuple(recordings), None
        vars(subset).pop("_folds", None)
        return subset

    def drop(self, ids: Collection[str]) -> Self:
        """With the same folds, less those recordings."""

        def kept(recordings: Iterable[Recording]) -> tuple[Recording, ...]:
            return tuple(recording for recording in recordings if recording.id not in ids)

        rest = self.with_recordings(kept(self))
        folds = {n: Fold(kept(fold.train), kept(fold.test)) for n, fold in self._folds.items()}
        vars(rest)["_folds"], rest.given_folds = folds, self.given_folds and folds
        return rest

    def with_time_blocks(self) -> Self:
        """Give a dataset that has no folds those of `draw_blocks`, if it is one long recording."""
        blocked = copy.copy(self)
        vars(blocked)["_folds"] = self._folds or draw_blocks(self._recordings)
        return blocked

    def select_labelled(self) -> Self:
        return self.with_recordings(recording for recording in self if recording.label_timeline)

    def select_labelled_or_tagged(self) -> Self:
        return self.with_recordings(r for r in self if r.label_timeline or r.tags)

    def check_videos(self) -> None:
        for recording in self if self.options.sample_fps else ():
            if recording.feature_source is None:
                with self._blame(recording):
                    raise InputError(
                        f"{recording.label_source} has no video: nothing in videos/ is named "
                        f"{recording.id}. Add it, or remove the labels."
                    )

    def _blame(self, recording: Recording) -> AbstractContextManager[None]:
        """A folder's recording that has a fault can be left out, which the message then says."""
        faults = Faults()
        faults.skips = False if self.path else None
        return faults.collect(recording.id)

    def check_classes(self) -> None:
        """Refuse to train on recordings that give a model nothing to tell apart."""
        tagged = {tag.label for r in self if not r.label_timeline for tag in r.tags}
        seen = [name for name, frames in self.frame_counts().items() if frames or name in tagged]
        if len(seen) < 2:
            raise InputError(
                f"{self.name}: the training recordings have "
                + (f"only the label {format_list(seen)}" if seen else "no labelled frame")
                + ". Label two classes or more, in groundTruth/, annotations/ or tags.csv."
            )

    def keep_plain_poses(self) -> Self:
        """With a pose tool's own columns in the place of the features derived from them."""

        def keep_plain(recording: Recording) -> Recording:
            source = recording.feature_source
            if source is None or not source.streams or source.streams[1:]:
                return recording
            if not source.streams[0].points:
                return recording
            plain = copy.copy(recording)
            plain.feature_source = source.as_read
            return plain

        return self.with_recordings(map(keep_plain, self))

    def check_features(self) -> int:
        """The width of the features, once every recording is known to have usable ones."""
        if not self.has_features:
            raise InputError(
                f"{self.name} has no features. Put a video for each recording in videos/, or a "
                "feature file in features/. For folders inside those, pass `streams`."
            )
        self.check_videos()
        widths = Counter(r.feature_source.width for r in self if r.feature_source is not None)
        [(width, _)] = widths.most_common(1)
        paths = (
            r.feature_source.path
            for r in self
            if r.feature_source is not None and r.feature_source.path
        )
        own_set = next((f"{p.parent.name}/" for p in paths if p.parent.name != "features"), "")
        for recording in self:
            features = recording.feature_source
            with self._blame(recording):
                if features is None:
                    raise InputError(
                        f"{recording.label_source} has no features: {recording.id}.npy is missing "
                        f"from features/{own_set}. Add it, or remove the recording."
                    )
                check_same_width(features, width)
                features.check()
        return width

    def compute_fingerprint(self, *, of_features: bool) -> str:
        """Changes with any label, feature value or fold, and not with where the folder lies."""
        digest = hashlib.sha256(repr(self.classes).encode())
        sides = [side for fold in self._folds.values() for side in (fold.train, fold.test)]
        for recordings in (self._recordings, *sides):
            listing = [(r.id, r.n_frames) for r in recordings]
            values = [
                r.feature_source.checksum for r in recordings if of_features and r.feature_source
            ]
            digest.update(repr((listing, values)).encode())
        for recording in self:
            spans = [(s.start, s.end, s.label) for s in recording.label_timeline or ()]
            digest.update(repr((spans, [(t.time, t.label) for t in recording.tags])).encode())
        return digest.hexdigest()[:32]


def check_test_side(test: Dataset, number: int) -> None:
    if not test.select_labelled_or_tagged():
        raise InputError(
            f"{test.name}: no test recording of fold {number} has a timeline or tags, so nothing "
            "could be scored. Label some, or train with `fold='none'`."
        )


def read_dataset(folder: Path, options: Mapping[str, Any]) -> Dataset:
    """As `Dataset.open`, for use at once: messages then give paths as the user did."""
    return Dataset.read(folder, options, Faults())[0]


def refuse_options(dataset: Dataset, options: Mapping[str, Any]) -> Dataset:
    """Give back a dataset that is already open, unless there are options on how to read it."""
    if options:
        raise InputError(
            f"The dataset is already open, so it takes no {format_list(options)}. Pass that to "
            "Dataset.open, or give the dataset's folder."
        )
    return dataset


# --- Tells which layout a dataset's folder has, and reads it with the options that apply.


def read_layout(
    root: Path, stated: Mapping[str, Any], faults: Faults, *, from_videos: bool
) -> tuple[DataOptions, Contents]:
    """With `from_videos`, no file in features/ takes a video's place."""
    if not root.is_dir():
        problem = "is a file, not a folder" if root.exists() else "does not exist"
        raise InputError(f"{root} {problem}. Give the folder that holds the dataset.")
    if assembly101_root(root) == root:
        options = DataOptions.of(root, implied_options(root), **stated)
        contents = read_assembly101(root, options)
    else:
        options = DataOptions.of(root, **stated)
        faults.skips = options.skip_bad
        contents = read_folder(root, options, faults, from_videos=from_videos)
        options = dataclasses.replace(options, fps=options.fps or contents.fps)
    if made := contents.extraction:
        options = dataclasses.replace(options, **made.options)
    elif options.of_videos:
        faults.add(
            InputError(
                f"`{next(iter(options.of_videos))}` is for videos, and {root} has none in videos/. "
                "Add them, or leave it out."
            )
        )
        unset: dict[str, Any] = dict.fromkeys(VIDEO_OPTIONS)
        options = dataclasses.replace(options, **unset)
    return options, contents


# --- Checks that hold a dataset's parts against each other.


def check_options(
    name: str, options: DataOptions, classes: Sequence[str], contents: Contents
) -> None:
    for label in options.tail or ():
        if label not in classes:
            raise InputError(
                f"`tail` names {label!r}, which is no class of {name}"
                f"{suggest_spelling(label, classes)}. Its classes: {format_list(classes, 8)}."
            )
    for label in sorted(set(options.background) - {BACKGROUND, *classes}):
        notice(f"The background label {label!r} is not in use{suggest_spelling(label, classes)}.")
    report_alike(classes)
    for number, fold in (contents.folds or {}).items() if options.groups else ():
        train, test = ({group_of(r.id, options.groups) for r in s} for s in (fold.train, fold.test))
        if both := sorted(train & test):
            notice(f"The split files of fold {number} put {format_list(both)} on both sides.")
    if contents.classes and options.gap_label in classes[len(contents.classes) :]:
        notice(
            f"Stretches with no annotation are taken as {options.gap_label!r}, which "
            "mapping.txt doesn't list. If nobody labelled them, pass `gaps='unlabelled'`."
        )
