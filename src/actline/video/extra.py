"""The libraries of the extra `video`, which may not be installed."""

import importlib.util

from actline.errors import InputError


def has(library: str) -> bool:
    return importlib.util.find_spec(library) is not None


def require(library: str, purpose: str) -> None:
    if not has(library):
        raise InputError(
            f'{purpose} needs an extra. In the actline folder, run: pip install ".[video]"'
        )
