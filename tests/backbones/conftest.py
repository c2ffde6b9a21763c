import pytest
import torch
from safetensors.torch import load_file


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def golden(shared):
    """Loads a fixture's tensors, and its weights into a network in evaluation mode."""

    def load(name, network):
        tensors = load_file(shared / "golden" / f"{name}.safetensors")
        weights = {
            key.removeprefix("state."): tensor
            for key, tensor in tensors.items()
            if key.startswith("state.") and key.endswith((".weight", ".bias"))
        }
        network.eval().load_state_dict(weights)
        return tensors

    return load
