"""Nearest class mean, by frame and by segment (S-NCM; Pang et al., BMVC 2024)."""

from collections.abc import Iterable
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actline.errors import InputError


class SegmentNCM(nn.Module):
    """Relabels each piece of a prediction by the class means nearest to its frames' embeddings.

    A classifier trained on long-tailed data favours the head; its embeddings do so less.
    """

    means: Tensor  # (C, H), of L2-normalised embeddings
    seen: Tensor  # (C,) bool: a class with no training frame is never chosen

    def __init__(self, n_classes: int, width: int) -> None:
        super().__init__()
        self.register_buffer("means", torch.zeros(n_classes, width))
        self.register_buffer("seen", torch.zeros(n_classes, dtype=torch.bool))

    @torch.no_grad()
    def fit(self, recordings: Iterable[tuple[Tensor, Tensor]]) -> Self:
        """From (embedding (H, T), labels (T,)) pairs, or batches of them; negative labels are
        left out. Make the embeddings with the final weights, in evaluation mode."""
        n_classes, width = self.means.shape
        sums = torch.zeros(n_classes, width, dtype=torch.float64)
        frames = torch.zeros(n_classes, dtype=torch.int64)
        for embedding, labels in recordings:
            if embedding.shape != (*labels.shape[:-1], width, labels.shape[-1]):
                raise InputError(
                    f"Got an embedding {tuple(embedding.shape)} and labels {tuple(labels.shape)}."
                    f" They must be ({width}, T) and (T,), with or without a batch axis."
                )
            labels = labels.cpu().long()
            if (labels >= n_classes).any():
                raise InputError(
                    f"Got the class index {labels.max()}, but only {n_classes} classes."
                )
            unit = F.normalize(embedding.cpu().double(), dim=-2).movedim(-2, -1)[labels >= 0]
            sums.index_add_(0, labels[labels >= 0], unit)
            frames += torch.bincount(labels[labels >= 0], minlength=n_classes)
        self.means.copy_(sums / frames.clamp(min=1)[:, None])
        self.seen.copy_(frames > 0)
        return self

    def _distances(self, embedding: Tensor) -> Tensor:
        """(H, T) -> (C, T): the squared distance to each class mean."""
        if not self.seen.any():
            raise InputError(
                "This decoder needs class means, and there are none. Fit them on training "
                "recordings (`actline import --data`), or use the decoder argmax."
            )
        means, seen = self.means.to(embedding), self.seen.to(embedding.device)
        unit = F.normalize(embedding, dim=0)
        squared = unit.square().sum(dim=0) - 2 * means @ unit + means.square().sum(dim=1)[:, None]
        return squared.masked_fill(~seen[:, None], torch.inf)

    @torch.no_grad()
    def forward(self, logits: Tensor, embedding: Tensor) -> Tensor:
        """logits (C, T), embedding (H, T) -> labels (T,); or each with a batch axis, unpadded."""
        n_classes, width = self.means.shape
        batch, n_frames = logits.shape[:-2][:1], logits.shape[-1]
        if (logits.shape, embedding.shape) != tuple(
            (*batch, n, n_frames) for n in self.means.shape
        ):
            raise InputError(
                f"Got logits {tuple(logits.shape)} and an embedding {tuple(embedding.shape)}. They "
                f"must be ({n_classes}, T) and ({width}, T), with or without a batch axis."
            )
        if batch:
            return torch.stack([self(*pair) for pair in zip(logits, embedding, strict=True)])
        nearest = self._distances(embedding).argmin(dim=0)
        pieces, piece = logits.argmax(dim=0).unique_consecutive(return_inverse=True)
        votes = torch.bincount(piece * n_classes + nearest, minlength=len(pieces) * n_classes)
        votes = votes.view(len(pieces), n_classes)
        belief = logits.new_zeros(votes.shape).index_add_(0, piece, logits.softmax(dim=0).T)
        tied = votes == votes.amax(dim=1, keepdim=True)
        return belief.masked_fill(~tied, -1).argmax(dim=1)[piece]
