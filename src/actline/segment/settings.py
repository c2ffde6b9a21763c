"""The settings of a Segmenter, and what those left open come to."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, Self

from actline.errors import notice
from actline.settings import BatchSize, Count, NonNegative, Positive, Whole


@dataclass(frozen=True, kw_only=True)
class SegmenterSettings:
    model: str | None = None
    loss: str | None = None
    decoder: str | None = None
    causal: bool = False
    seed: Whole = 0
    stride: Count = 1
    # None is the model's own.
    epochs: Count | None = None
    learning_rate: Positive | None = None
    weight_decay: NonNegative | None = None
    batch_size: BatchSize | None = None
    # The keyword-only parameters of the chosen network, loss and decoder.
    model_options: dict[str, Any] = field(default_factory=dict)
    loss_options: dict[str, Any] = field(default_factory=dict)
    decoder_options: dict[str, Any] = field(default_factory=dict)

    def named(self) -> Self:
        """With all three parts named. Those left out come from the paper of those given."""
        if self.model == "ensemble" or (self.model, self.loss, self.decoder) == (None, None, None):
            loss = self.loss or "cost-sensitive"
            decoder = self.decoder or ("filter" if self.causal else "viterbi")
            # The recipe takes the gain of the current multipliers, as the paper does.
            own = {"accumulate": False} if loss == "cost-sensitive" else {}
            return dataclasses.replace(
                self,
                model="ensemble",
                loss=loss,
                decoder=decoder,
                loss_options=own | self.loss_options,
            )
        if self.model is None:
            notice(
                "A loss or a decoder was named and no model, so the model is the paper's, mstcn. "
                "To change that part of the default instead, also name the model ensemble."
            )
        loss = self.loss or "ce"  # a decoder is chosen after training, so it never implies a loss
        by_segment = loss == "cost-sensitive" and not self.causal
        decoder = self.decoder or ("sncm" if by_segment else "argmax")
        return dataclasses.replace(self, model=self.model or "mstcn", loss=loss, decoder=decoder)
