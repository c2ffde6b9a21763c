"""Reads Assembly101's own layout: coarse_labels/, coarse_splits/, actions.csv, LMDB features."""

import contextlib
import itertools
import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actline.data.features import Features
from actline.data.folder import Contents
from actline.data.folds import Fold, id_of
from actline.data.label_files import files_by_id
from actline.data.options import DataOptions
from actline.data.recording import Recording
from actline.errors import InputError, format_count, format_list, notice, suggest_spelling
from actline.extras import require
from actline.files import read_numbered_lines, read_text, visible_files
from actline.formats.annotation import Annotation
from actline.formats.frame_spans import Span
from actline.formats.table import read_rows
from actline.timeline import Segment, Timeline

_FPS = 30.0
_LABEL_LINE = re.compile(r"(\d{1,18})\s+(\d{1,18})\s+(.+)")
_PREFIX = re.compile(r"^(dis)?assem?bly_")  # some copies spell it "disassebly"


class FrameStore:
    """One database. Keys are `<sequence>/<view>/<view>_<frame, ten digits>.jpg`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @contextlib.contextmanager
    def cursor(self) -> Iterator[Any]:
        require("lmdb", f"Reading the LMDB features in {self.folder}")
        import lmdb

        try:
            # Without a lock nothing is written beside the data.
            with lmdb.open(os.fspath(self.folder), readonly=True, lock=False) as database:
                needed = (database.info()["last_pgno"] + 1) * database.stat()["psize"]
                if (self.folder / "data.mdb").stat().st_size < needed:
                    raise lmdb.Error("it is cut short")  # reading on would crash the process
                with database.begin() as transaction:
                    yield transaction.cursor()
        except lmdb.Error as error:
            raise InputError(f"{self.folder} can't be read: {error}. Download it again.") from None

    def views(self, sequence: str) -> dict[str, tuple[int, int]]:
        """For each view of a sequence, its last frame and the width of its features."""
        found = {}
        with self.cursor() as cursor:
            prefix = f"{sequence}/".encode()
            after = prefix
            while cursor.set_range(after) and cursor.key().startswith(prefix):
                view = cursor.key().split(b"/")[1]
                after = prefix + view + b"0"  # "0" follows "/": past every key of this view
                if cursor.set_range(after):
                    cursor.prev()
                else:
                    cursor.last()
                found[view.decode()] = int(cursor.key()[-14:-4]), len(cursor.value()) // 4
        return found


class StoredFeatures(Features):
    """A range of one view's frames, read from the database each time that they are needed."""

    def __init__(
        self, store: FrameStore, sequence: str, view: str, frames: range, width: int
    ) -> None:
        self.path, self.time_first, self._shape = None, True, (len(frames), width)
        self.name = f"{store.folder} ({sequence}, {view})"
        self._store, self._prefix, self._frames = store, f"{sequence}/{view}/{view}_", frames

    def _read_array(self) -> NDArray[Any]:
        rows = np.empty(self.stored_shape, dtype=np.float32)
        with self._store.cursor() as cursor:
            for row, frame in zip(rows, self._frames, strict=True):
                # Labels may start at frame 0, and the stored frames at 1.
                keys = (f"{self._prefix}{n:010}.jpg".encode() for n in (frame, max(frame, 1)))
                value = next(filter(None, map(cursor.get, keys)), b"")
                if len(value) != row.nbytes:
                    raise InputError(
                        f"{self.name}: frame {frame} is missing, or is not {len(row)} float32 "
                        "values. Download the features again."
                    )
                row[:] = np.frombuffer(value, dtype=np.float32)
        return rows


def implied_options(root: Path) -> dict[str, Any]:
    """What the layout itself says, unless actline.toml or a flag says otherwise."""
    tail = root / "tail_actions.txt"
    return {"fps": _FPS} | (
        {"tail": [line for _, line in read_numbered_lines(tail)]} if tail.exists() else {}
    )


def read_assembly101(root: Path, options: DataOptions) -> Contents:
    """With features, each camera view of a label file is a recording of its own."""
    classes = _read_classes(root / "actions.csv")
    databases = (path for depth in range(4) for path in root.glob("*/" * depth + "data.mdb"))
    stores = [FrameStore(path.parent) for path in sorted(databases)]
    recordings, cut = {}, []
    for name, path in files_by_id(visible_files(root / "coarse_labels")).items():
        spans = _read_spans(path, classes)
        recordings[name] = _recordings(name, path, spans, stores, options)
        cut += [r.id for r in recordings[name] if r.n_frames < spans[-1].end - spans[0].start]

    if cut:
        notice(
            f"Labels outlast the features of {format_count(len(cut), 'view')}, and are cut: "
            f"{format_list(cut, 1)}."
        )
    if missing := [name for name, views in recordings.items() if not views]:
        notice(f"Left out, having no features: {format_list(missing, 1)}.")
    train, test = (
        _read_side(root / "coarse_splits", side, recordings) for side in ("train", "val")
    )
    if both := train.keys() & test.keys():
        raise InputError(
            f"{root / 'coarse_splits'}: {min(both)} is in both train and val. Remove it from one."
        )
    train_views, test_views, views = (
        tuple(itertools.chain(*side.values())) for side in (train, test, recordings)
    )
    # A label file counts from the video's start, and serves several views.
    truths = {
        r.id: Annotation(r.label_timeline, per_frame=True, path=r.label_file)
        for r in views
        if r.label_timeline
    }
    return Contents(list(views), classes, {1: Fold(train_views, test_views)}, truths=truths)


def _recordings(
    name: str, path: Path, spans: list[Span], stores: list[FrameStore], options: DataOptions
) -> list[Recording]:
    first, fps, sequence = spans[0].start, options.fps or _FPS, _PREFIX.sub("", name)
    whole = Timeline(
        Segment((s.start - first) / fps, (s.end - first) / fps, s.label) for s in spans
    )
    sources: dict[str, StoredFeatures | None] = {} if stores else {name: None}
    for store in stores:
        for view, (last, width) in store.views(sequence).items():
            if frames := range(first, min(spans[-1].end, last + 1)):
                sources[f"{name}@{view}"] = StoredFeatures(store, sequence, view, frames, width)

    recordings = []
    for own_id, features in sources.items():
        timeline = whole if features is None else whole.until(features.n_frames / fps)
        recording = Recording(own_id, features, labels=Annotation(timeline, path=path), fps=fps)
        gap = options.gap_label
        recordings.append(recording if gap is None else recording.label_gaps(gap))
    return recordings


def _read_classes(path: Path) -> tuple[str, ...]:
    columns = {name: [name] for name in ("action_id", "action_cls")}
    rows = read_rows(path, read_text(path), columns, numeric=["action_id"])
    rows.sort(key=lambda row: row.number("action_id"))
    return tuple(dict.fromkeys(row.text("action_cls") for row in rows))


def _read_spans(path: Path, classes: Collection[str]) -> list[Span]:
    spans: list[Span] = []
    for number, line in read_numbered_lines(path):
        match = _LABEL_LINE.fullmatch(line)
        span = match and Span(int(match[1]), int(match[2]), match[3])
        if not span or not (spans[-1].end if spans else 0) <= span.start < span.end:
            raise InputError(
                f"{path}, line {number}: expected a start frame, a later end frame and a label, "
                "starting no earlier than the line before ends. Correct the line."
            )
        if span.label not in classes:
            raise InputError(
                f"{path}, line {number}: the label {span.label!r} is not in actions.csv"
                f"{suggest_spelling(span.label, classes)}. Correct it, or add it there."
            )
        spans.append(span)
    if not spans:
        raise InputError(f"{path} is empty. Fill it in, or remove it.")
    return spans


def _read_side(
    folder: Path, side: str, recordings: Mapping[str, list[Recording]]
) -> dict[str, list[Recording]]:
    paths = [path for path in visible_files(folder) if path.name.startswith(f"{side}_")]
    if not paths:
        raise InputError(f"{folder} has no {side}_coarse_assembly.txt. Add the dataset's lists.")
    respelled = {name.replace("disassebly", "disassembly"): name for name in recordings}
    found = {}
    for path in paths:
        for number, line in read_numbered_lines(path):
            written = line.split("\t")[0].replace("disassebly", "disassembly")
            name = id_of(written, respelled)
            if name is None:
                raise InputError(
                    f"{path}, line {number}: coarse_labels/ has no {written}. "
                    "Add the file, or delete the line."
                )
            found[name] = recordings[respelled[name]]
    return found
