"""Features in an LMDB, a key for each frame, as Assembly101 publishes them."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actline.data.features import Features
from actline.errors import InputError
from actline.extras import require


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

    def _stored(self) -> NDArray[Any]:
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
