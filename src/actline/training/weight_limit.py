"""Refuses a network that is absurdly large while it is being built, before it fills the memory."""

import contextlib
from collections.abc import Iterator

from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from actline.limits import MAX_WEIGHTS, check_limit


@contextlib.contextmanager
def limited_weights() -> Iterator[None]:
    n_weights = 0

    def count(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        nonlocal n_weights
        n_weights += parameter.numel()
        check_limit("The network", n_weights, MAX_WEIGHTS, "weights", "Lower its model_options.")

    with register_module_parameter_registration_hook(count):
        yield
