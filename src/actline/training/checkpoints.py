"""The state of a phase of training at the end of an epoch."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from actline.errors import InputError
from actline.training.tensor_files import load_weights, read_tensors, under, write_tensors

FORMAT_VERSION = 1

History = list[dict[str, Any]]  # a record for each finished epoch


def save_checkpoint(path: Path, state: nn.Module, optimizer: Optimizer, history: History) -> None:
    tensors = {f"state.{name}": tensor for name, tensor in state.state_dict().items()}
    for index, moments in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer.{index}.{name}": tensor for name, tensor in moments.items()}
    metadata = {"format_version": str(FORMAT_VERSION), "history": json.dumps(history)}
    write_tensors(path, tensors, metadata)


def restore_checkpoint(path: Path, state: nn.Module, optimizer: Optimizer) -> History:
    tensors, metadata = read_tensors(path)
    if metadata.get("format_version") != str(FORMAT_VERSION):
        raise InputError(
            f"{path} was written by a later actline. Upgrade, or delete it to train afresh."
        )
    load_weights(state, under("state.", tensors), path)
    moments: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in under("optimizer.", tensors).items():
        index, name = key.split(".")
        moments[int(index)][name] = tensor
    optimizer.load_state_dict(optimizer.state_dict() | {"state": dict(moments)})
    return json.loads(metadata["history"])
