"""The models that a Segmenter offers: each a network, with the procedure that trains it."""

from actline.segment.backbones.asformer import ASFormer
from actline.segment.backbones.causal_mstcn import CausalMSTCN
from actline.segment.backbones.diffact import DiffAct
from actline.segment.backbones.ensemble import CausalEnsemble, Ensemble
from actline.segment.backbones.mstcn import MSTCN
from actline.segment.procedures.diffusion import Diffusion
from actline.segment.procedures.recipe.procedure import Recipe
from actline.segment.procedures.staged import Staged

MODELS: dict[str, Staged] = {
    "ensemble": Recipe(
        Ensemble,
        epochs=20,
        learning_rate=5e-3,
        weight_decay=0.2,
        batch_size=8,
        causal_network=CausalEnsemble,
    ),
    "mstcn": Staged(MSTCN, epochs=50, causal_network=CausalMSTCN),
    "asformer": Staged(ASFormer, epochs=120, weight_decay=1e-5, halve_on_plateau=True),
    "diffact": Diffusion(DiffAct, epochs=5001, batch_size=4),
}
