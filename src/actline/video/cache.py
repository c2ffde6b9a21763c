"""Extracted features in the user's cache folder, kept by what they were made from."""

import contextlib
import hashlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from actline.errors import InputError
from actline.files import read_bytes, unreadable, write_text

_LAYOUT = "v1"
_ROW_TYPE = np.dtype("<f4")


def cache_folder() -> Path:
    if chosen := os.environ.get("ACTLINE_CACHE"):
        return Path(chosen).expanduser() / _LAYOUT
    if sys.platform == "win32":
        usual = os.environ.get("LOCALAPPDATA") or Path.home() / "AppData" / "Local"
    elif sys.platform == "darwin":
        usual = Path.home() / "Library" / "Caches"
    else:
        usual = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(usual) / "actline" / _LAYOUT


def content_digest(path: Path) -> str:
    """It is noted in the cache, so a large file is read again only once it has been touched."""
    try:
        stat = path.stat()
        state = repr((path.resolve(), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
        note = cache_folder() / "digests" / hashlib.sha256(state.encode()).hexdigest()[:32]
        with contextlib.suppress(InputError, UnicodeDecodeError):
            if len(digest := read_bytes(note).decode()) == 32:
                return digest
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError as error:
        raise unreadable(path, error) from None
    with contextlib.suppress(InputError, OSError):  # a cache may be read-only
        write_text(note, digest)
    return digest


class Entry:
    """One video's features: a .npy file whose header promises every row, and which grows to that.

    So whatever an interrupted extraction wrote is kept, and the file's size says how much that is.
    """

    def __init__(self, key: str, n_frames: int) -> None:
        self.path, self._n_frames = cache_folder() / "features" / f"{key}.npy", n_frames

    def n_done(self) -> int:
        return self._state()[0]

    def rows(self, n_frames: int) -> NDArray[Any]:
        """The first rows, which must be done."""
        _, width, offset = self._state()
        return np.asarray(np.memmap(self.path, _ROW_TYPE, "r", offset, (n_frames, width)))

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Another process may be at work on the same video, and then this one waits for it."""
        import filelock

        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(self.path.with_suffix(".lock")).acquire()
        except OSError as error:
            raise InputError(
                f"The cache {self.path.parent} can't be written: {error.strerror}. "
                "Name another folder in the environment variable ACTLINE_CACHE."
            ) from None
        with lock:
            yield

    @contextlib.contextmanager
    def open_to_append(self, width: int) -> Iterator[IO[bytes]]:
        """The file, open after its last whole row. Hold the lock first."""
        n_done, _, offset = self._state()
        with self.path.open("r+b" if n_done else "wb") as file:
            if n_done:
                file.truncate(file.seek(offset + n_done * width * _ROW_TYPE.itemsize))
            else:
                header = {"descr": _ROW_TYPE.str, "fortran_order": False}
                np.lib.format.write_array_header_1_0(
                    file, header | {"shape": (self._n_frames, width)}
                )
            yield file
            file.flush()
            os.fsync(file.fileno())

    def _state(self) -> tuple[int, int, int]:
        """The whole rows, their width, and where they begin. A damaged file has none."""
        # numpy's header parser raises many kinds, tokenize's among them.
        with contextlib.suppress(Exception), self.path.open("rb") as file:
            np.lib.format.read_magic(file)
            (n_frames, width), _, kind = np.lib.format.read_array_header_1_0(file)
            offset = file.tell()
            n_done = (file.seek(0, os.SEEK_END) - offset) // (width * _ROW_TYPE.itemsize)
            if n_done <= n_frames == self._n_frames and kind == _ROW_TYPE:
                return n_done, width, offset
        return 0, 0, 0


def append(file: IO[bytes], rows: NDArray[Any]) -> None:
    file.write(rows.astype(_ROW_TYPE).tobytes())
    file.flush()
