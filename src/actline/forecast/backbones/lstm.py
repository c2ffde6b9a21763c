"""The LSTM backbone of Zhang, Chen and Yao (BMVC 2021).

The paper gives its sizes and parameter counts, which these layers match; the wiring is ours.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from actline.forecast.backbones.base import Backbone
from actline.forecast.backbones.recursive import RecursiveDecoder
from actline.forecast.precision import unmixed
from actline.forecast.snippets import Frames, SnippetCount, snippets_and_last_frame
from actline.forecast.steps import Steps
from actline.settings import Width


class LSTMBackbone(Backbone):
    def __init__(
        self,
        n_features: int,
        n_classes: int,
        attention: bool = True,
        *,
        width: Width = 512,
        n_snippets: SnippetCount = 32,
    ) -> None:
        super().__init__()
        self.n_snippets = n_snippets
        self.encoder = nn.LSTM(n_features, width, batch_first=True)
        _start_with_long_memory(self.encoder, n_snippets + 1)
        self.current_class = nn.Linear(width, n_classes)
        self.current_duration = nn.Linear(width, 1)
        self.decoder = RecursiveDecoder(n_classes, width, width, attention=attention)

    @torch.no_grad()
    def start_for(self, summaries: Tensor) -> None:
        """Make the inputs' share of each gate start with unit variance.

        Under the default weights a one-hot label moves a gate by 0.03, and is all but ignored.
        """
        weight, length = self.encoder.get_parameter("weight_ih_l0"), summaries.norm(dim=2).mean()
        weight.div_(weight.std() * torch.where(length > 0, length, 1))

    def summarise(self, observed: Frames, fps: float | None) -> NDArray[np.float32]:
        return snippets_and_last_frame(observed, self.n_snippets)

    def forward(
        self, summary: Tensor, tag: Tensor | None = None, n_future: int | None = None
    ) -> Steps:
        with unmixed(summary.device):
            encoding, (hidden, cell) = self.encoder(summary)  # (B, N, H), and two (1, B, H)
            log_probs = self.current_class(hidden[0]).log_softmax(dim=1)
            duration = self.current_duration(hidden[0])
        current_class = log_probs.argmax(dim=1) if tag is None else tag
        first_input = torch.cat([self.decoder.embed(current_class), duration], dim=1)
        state = (hidden[0], cell[0])
        n_future = n_future or self.n_future
        return self.decoder((log_probs, duration), first_input, state, encoding, n_future)


@torch.no_grad()
def _start_with_long_memory(lstm: nn.LSTM, n_steps: int) -> None:
    """Give half the units memories of up to the whole input (Tallec and Ollivier, 2018).

    By default each halves its memory at every step, and a short schedule ends before it has
    learnt to recall how a recording began. The other half still follow the last frame.
    """
    write, keep, _, _ = lstm.get_parameter("bias_ih_l0").view(4, -1)[:, : lstm.hidden_size // 2]
    keep.uniform_(1, n_steps).log_()
    write.copy_(-keep)
