"""Room for what training derives from a dataset, which may be as large as the dataset."""

import errno
import math
import os
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from actline.errors import ActlineError
from actline.video.cache import cache_folder

_MOST_VALUES_IN_MEMORY = 50_000_000


def scratch_array(shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Uninitialised. A large one maps a file that has no name, and so can't be left behind."""
    n_values = math.prod(shape)
    if n_values <= _MOST_VALUES_IN_MEMORY:
        return np.empty(shape, np.float32)
    folder = _folder()
    with tempfile.TemporaryFile(dir=folder) as file:
        try:
            if hasattr(os, "posix_fallocate"):  # or a full disk would kill us at some later write
                os.posix_fallocate(file.fileno(), 0, 4 * n_values)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise ActlineError(
                    f"Training needs {4e-9 * n_values:.1f} GB in {folder} while it runs: "
                    f"{error.strerror}. Make room, or name another folder in ACTLINE_CACHE."
                ) from None
        return np.asarray(np.memmap(file, np.float32, "w+", shape=shape))


def _folder() -> Path:
    """The cache if it can be written, since the system's temporary folder is often memory."""
    folder = cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return Path(tempfile.gettempdir())
    return folder if os.access(folder, os.W_OK) else Path(tempfile.gettempdir())
