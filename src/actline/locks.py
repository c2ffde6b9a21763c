"""Locks between processes. The system frees a lock when its holder dies, however that happens."""

import contextlib
import glob
from collections.abc import Iterator
from pathlib import Path

from actline.errors import log
from actline.files import make_folder, remove_partial_files

_SECONDS_OF_SILENCE = 2


@contextlib.contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Wait until no one else is writing a file or folder, and keep others from it for the block."""
    import filelock  # it brings in asyncio, which scoring has no need to wait for

    make_folder(path.parent)
    lock = filelock.FileLock(lock_file(path))
    try:
        held = lock.acquire(timeout=_SECONDS_OF_SILENCE)
    except filelock.Timeout:
        log.info("Waiting for another process, which is writing %s", path)
        held = lock.acquire()
    with held:
        remove_partial_files(path.parent, of=glob.escape(path.name))
        yield


def lock_file(path: Path) -> Path:
    """That by which `sole_writer` holds `path`."""
    return path.with_name(f".{path.name}.lock")


def try_lock(file: Path) -> contextlib.AbstractContextManager[object] | None:
    """The lock, held until the end of its `with` block, or None if another process has it."""
    import filelock

    try:
        return filelock.FileLock(file).acquire(blocking=False)
    except filelock.Timeout:
        return None
