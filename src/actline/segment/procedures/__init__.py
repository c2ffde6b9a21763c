"""The models that a Segmenter offers: each a network, with the procedure that trains it."""

from actline.segment.backbones.mstcn import MSTCN
from actline.segment.procedures.staged import Staged

MODELS: dict[str, Staged] = {
    "mstcn": Staged(MSTCN, epochs=50),
}
