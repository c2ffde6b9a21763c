"""Recordings, their classes and their folds."""

import copy
import functools
import hashlib
import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, overload

from actline.data.checks import check_options, check_values, commonest_width
from actline.data.faults import Faults
from actline.data.folder import Contents
from actline.data.folds import Fold, draw_folds
from actline.data.layouts import read_layout
from actline.data.options import DataOptions
from actline.data.recording import Recording
from actline.errors import InputError, listed
from actline.files import StrPath, user_path
from actline.formats.annotation import Annotation
from actline.limits import check_totals
from actline.settings import checked, checked_value
from actline.timeline import BACKGROUND, frame_at, label_text


class Dataset:
    """A sequence of recordings at one rate. Index it by position, slice or id.

    Without `classes`, they are the labels in use, sorted. `groups` is a regular expression that
    takes a person or place from each id; drawn folds keep each group on one side.
    """

    def __init__(
        self,
        recordings: Iterable[Recording],
        *,
        classes: Sequence[str | int] | None = None,
        background: Sequence[str] = (BACKGROUND,),
        groups: str | None = None,
        tail: Sequence[str] | None = None,
    ) -> None:
        self._recordings = tuple(recordings) if isinstance(recordings, Iterable) else (recordings,)
        if not all(isinstance(recording, Recording) for recording in self._recordings):
            raise InputError("Dataset takes Recordings. For a folder, use Dataset.open(folder).")
        self._declared_classes = None if classes is None else tuple(map(label_text, classes))
        if numbers := sorted({n for recording in self for n in recording._class_numbers}):
            self._name_numbered_classes(numbers)
        self._given_folds: Mapping[int, Fold] | None = None
        self._path: Path | None = None
        self._truths: Mapping[str, Annotation] = {}  # see `Contents.truths`
        self._fold_number: int | None = None  # of the fold that this is one side of

        rates = {recording.fps for recording in self}
        if len(rates) > 1:
            raise InputError(f"A dataset has one frame rate, but these have {listed(rates)}.")
        for name, times in Counter(recording.id for recording in self).items():
            if times > 1:
                raise InputError(f"{times} recordings have the id {name!r}. Give each its own.")
        check_totals("The dataset", len(self.classes), sum(r.n_frames for r in self))
        given: dict[str, Any] = {"background": background, "groups": groups, "tail": tail}
        given["fps"] = next(iter(rates), None)
        self._options = DataOptions(**checked(DataOptions, given, "Dataset options"))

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
    ) -> Self:
        """Read a dataset folder. Options left as None come from its `actline.toml`.

        Where each fold has its own features, `fold(n)` gives that fold's, and the dataset as a
        whole has the first fold's. Videos are only measured here: features are extracted when a
        model first needs them.
        """
        stated = {"fps": fps, "background": background, "gaps": gaps, "groups": groups}
        stated |= {"tail": tail, "track": track, "overlaps": overlaps, "points": points}
        name = os.fspath(extractor) if isinstance(extractor, os.PathLike) else extractor
        stated |= {"extractor": name, "sample_fps": sample_fps}
        # Features are read later, perhaps from another working directory.
        return cls._read(user_path(path).absolute(), stated, Faults())[0]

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
            return self._subset(self._recordings[key])
        if isinstance(key, str):
            return {recording.id: recording for recording in self}[key]
        return self._recordings[key]

    def __repr__(self) -> str:
        return f"<Dataset: {len(self)} recordings, {len(self.classes)} classes>"

    @property
    def fps(self) -> float | None:
        """The rate of the recordings' frames: for videos, that at which they are read."""
        return self._options.sample_fps or self._options.fps

    @property
    def background(self) -> tuple[str, ...]:
        """The labels that edit and F1 leave out."""
        return self._options.background

    @property
    def classes(self) -> tuple[str, ...]:
        """Those of the mapping, then any other label that these recordings use."""
        return self._classes_with(label for r in self for label in r._label_names)

    @property
    def folds(self) -> tuple[int, ...]:
        """The fold numbers: those of the split files, or else up to five drawn ones."""
        return tuple(self._folds)

    def fold(self, number: int) -> tuple[Self, Self]:
        """The training and the test recordings of a fold."""
        if checked_value(number, int, "A fold's number") not in self._folds:
            raise InputError(
                f"{self._name} has no fold {number}. "
                + (
                    f"Its folds are {listed(self.folds, 10)}."
                    if self.folds
                    else "Folds need labelled recordings from two groups or more."
                )
            )
        fold = self._folds[number]
        train, test = self._subset(fold.train), self._subset(fold.test)
        train._fold_number = test._fold_number = number
        return train, test

    def frame_counts(self) -> dict[str, int]:
        """The labelled frames of each class."""
        counts = dict.fromkeys(self.classes, 0)
        for recording in self:
            for segment in recording._timeline or ():
                start, end = (frame_at(t, recording._rate) for t in (segment.start, segment.end))
                counts[segment.label] += end - start
        return counts

    # The rest is for actline's own use.

    def _name_numbered_classes(self, numbers: Sequence[int]) -> None:
        """Take integer labels as positions among the classes, unless they are the classes."""
        names = self._declared_classes
        if names is None:
            self._declared_classes = tuple(map(str, numbers))  # as text, 10 would come before 2
        elif not all(name.isdecimal() for name in names):
            if numbers[-1] >= len(names):
                raise InputError(
                    f"A recording has the label {numbers[-1]}, but the {len(names)} classes are "
                    f"numbered 0 to {len(names) - 1}. Add the class, or correct the label."
                )
            self._recordings = tuple(recording._with_class_names(names) for recording in self)

    @classmethod
    def _read(
        cls, root: Path, stated: Mapping[str, Any], faults: Faults, *, from_videos: bool = False
    ) -> tuple[Self, Contents]:
        options, contents = read_layout(root, stated, faults, from_videos=from_videos)
        dataset = cls(contents.recordings, classes=contents.classes)
        dataset._options, dataset._given_folds, dataset._path = options, contents.folds, root
        dataset._truths = contents.truths
        with faults.checking():
            check_options(dataset._name, options, dataset.classes, contents)
        return dataset, contents

    @property
    def _name(self) -> str:
        return str(self._path or "The dataset")

    @functools.cached_property
    def _folds(self) -> Mapping[int, Fold]:
        return self._given_folds or draw_folds(self._recordings, self._options.groups)

    @property
    def _has_features(self) -> bool:
        return any(recording._features is not None for recording in self)

    def _truths_in(self, folder: Path) -> Mapping[str, Annotation]:
        """Its own reading of the labels in `folder`, if they can't be read file by file."""
        own = {self._path, *(a.path.parent for a in self._truths.values() if a.path)}
        return self._truths if any(path and path.samefile(folder) for path in own) else {}

    def _classes_with(self, labels: Iterable[str]) -> tuple[str, ...]:
        """Only `labels` add to the mapping, so that hidden ones can't shape a network."""
        declared = self._declared_classes or ()
        return (*declared, *sorted(set(labels) - set(declared)))

    def _subset(self, recordings: Iterable[Recording]) -> Self:
        subset = copy.copy(self)
        subset._recordings, subset._given_folds = tuple(recordings), None
        vars(subset).pop("_folds", None)
        return subset

    def _without(self, ids: Collection[str]) -> Self:
        """With the same folds, less those recordings."""

        def kept(recordings: Iterable[Recording]) -> tuple[Recording, ...]:
            return tuple(recording for recording in recordings if recording.id not in ids)

        rest = self._subset(kept(self))
        folds = {n: Fold(kept(fold.train), kept(fold.test)) for n, fold in self._folds.items()}
        vars(rest)["_folds"], rest._given_folds = folds, self._given_folds and folds
        return rest

    def _labelled(self) -> Self:
        return self._subset(recording for recording in self if recording._timeline)

    def _check_videos(self) -> None:
        for recording in self if self._options.sample_fps else ():
            if recording._features is None:
                raise InputError(
                    f"{recording._label_source} has no video: nothing in videos/ is named "
                    f"{recording.id}. Add it, or remove the labels."
                )

    def _checked_width(self) -> int:
        """The width of the features, once every recording is known to have usable ones."""
        if not self._has_features:
            raise InputError(
                f"{self._name} has no features. Put a video for each recording in videos/, or a "
                ".npy file in features/."
            )
        self._check_videos()
        width = commonest_width(r._features for r in self if r._features is not None)
        paths = (r._features.path for r in self if r._features is not None and r._features.path)
        own_set = next((f"{p.parent.name}/" for p in paths if p.parent.name != "features"), "")
        for recording in self:
            features = recording._features
            if features is None:
                raise InputError(
                    f"{recording._label_source} has no features: {recording.id}.npy is missing "
                    f"from features/{own_set}. Add it, or remove the recording."
                )
            check_values(features, width)
        return width

    def _fingerprint(self, *, of_features: bool) -> str:
        """Changes with any label, feature value or fold, and not with where the folder lies."""
        digest = hashlib.sha256(repr(self.classes).encode())
        sides = [side for fold in self._folds.values() for side in (fold.train, fold.test)]
        for recordings in (self._recordings, *sides):
            listing = [(r.id, r.n_frames) for r in recordings]
            values = [r._features.checksum for r in recordings if of_features and r._features]
            digest.update(repr((listing, values)).encode())
        for recording in self:
            spans = [(s.start, s.end, s.label) for s in recording._timeline or ()]
            digest.update(repr((spans, [(t.time, t.label) for t in recording.tags])).encode())
        return digest.hexdigest()[:32]
