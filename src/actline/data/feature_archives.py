"""Reads features from a .npz file."""

import io
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actline.errors import InputError, counted, listed
from actline.files import unreadable
from actline.limits import MAX_FILE_BYTES, check_size

_ARRAY_NAMES = ("features", "feats")
_HEADER_BYTES = 10_000  # numpy reads no longer one


def read_archive(path: Path) -> NDArray[Any]:
    """The array called `features`, or else the only one, or the only matrix."""
    try:
        archive_file = path.open("rb")
    except OSError as error:
        raise unreadable(path, error) from None
    try:
        with (
            archive_file,
            zipfile.ZipFile(archive_file) as archive,
            archive.open(_chosen(path, archive)) as file,
        ):
            return np.lib.format.read_array(file, allow_pickle=False)
    except (InputError, MemoryError):
        raise
    except Exception:  # zipfile and numpy's header parser raise many kinds
        raise InputError(
            f"{path} is not a whole .npz file of numbers: it is cut short, or of another kind. "
            "Save the features again with numpy.savez."
        ) from None


def _chosen(path: Path, archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    """By the headers alone, since numpy sets aside as much memory as one promises."""
    parts = {part.filename.removesuffix(".npy"): part for part in archive.infolist()}
    names = [name for name in _ARRAY_NAMES if name in parts][:1] or list(parts)
    headers = {name: _header(archive, parts[name]) for name in names}
    found = [name for name, (shape, _) in headers.items() if len(shape) == 2 or len(names) == 1]
    if len(found) != 1:
        raise InputError(
            f"{path} holds {counted(len(names), 'array')} ({listed(names)}), and which has the "
            "features isn't plain. Save that one under the name 'features'."
        )
    shape, item_size = headers[found[0]]
    check_size(path, size := math.prod(shape) * item_size, MAX_FILE_BYTES, "unpacked")
    if size > parts[found[0]].file_size:
        raise EOFError
    return parts[found[0]]


def _header(archive: zipfile.ZipFile, part: zipfile.ZipInfo) -> tuple[tuple[int, ...], int]:
    """The shape, and the bytes of one value."""
    npy = np.lib.format
    with archive.open(part) as file:
        start = io.BytesIO(file.read(_HEADER_BYTES))
    is_first = npy.read_magic(start) == (1, 0)
    shape, _, kind = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(start)
    return shape, kind.itemsize
