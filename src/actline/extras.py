"""Libraries that only an extra installs."""

import importlib.util

from actline.errors import InputError

_EXTRA_OF = {
    "av": "video",
    "flask": "app",
    "tomlkit": "app",
    "distributed": "cluster",
    "tensorboard": "tensorboard",
    "huggingface_hub": "video",
    "transformers": "video",
    "h5py": "pose",
    "sleap_io": "pose",
    "lmdb": "lmdb",
    "onnx": "onnx",
    "onnxruntime": "onnx",
}


def has(library: str) -> bool:
    return importlib.util.find_spec(library) is not None


def require(library: str, purpose: str) -> None:
    if not has(library):
        raise InputError(
            f"{purpose} needs an extra. In the actline folder, run: "
            f'pip install ".[{_EXTRA_OF[library]}]"'
        )
