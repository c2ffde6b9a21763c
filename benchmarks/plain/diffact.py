import math
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional as F

from benchmarks.plain.asformer import instance_norm
from benchmarks.plain.mstcn import smoothing


class DiffAct(nn.Module):
    """With the settings for 50 Salads, apart from those that are arguments."""

    def __init__(
        self,
        n_features,
        n_classes,
        *,
        encoder_width=64,
        decoder_width=24,
        step_width=512,
        sampling_steps=25,
    ):
        super().__init__()
        self.encoder = Encoder(n_features, n_classes, encoder_width)
        self.decoder = Denoiser(3 * encoder_width, n_classes, decoder_width, step_width)
        self.n_classes, self.sampling_steps = n_classes, sampling_steps
        x = torch.arange(1001, dtype=torch.float64)
        g = torch.cos((x / 1000 + 0.008) / 1.008 * math.pi / 2) ** 2
        self.shares = torch.cumprod(1 - (1 - g[1:] / g[:-1]).clamp(max=0.999), dim=0)

    def forward(self, features):
        """Sampling. Gives the last step's logits (1, 1, C, T) and embedding."""
        generator = torch.Generator().manual_seed(0)

        def noise():
            return torch.randn(1, self.n_classes, features.shape[2], generator=generator)

        _, condition = self.encoder(features)
        steps = torch.linspace(-1, 999, self.sampling_steps + 1).int().flip(0).tolist()
        x = noise().to(features)
        for step, next_step in pairwise(steps):
            logits, h = self.decoder((x.clamp(-1, 1) + 1) / 2, step, condition)
            if next_step < 0:
                break
            clean = 2 * F.softmax(logits, dim=1) - 1
            a, b = self.shares[step], self.shares[next_step]
            implied = (x - a.sqrt() * clean) / (1 - a).sqrt()
            sigma = ((1 - a / b) * (1 - b) / (1 - a)).sqrt()
            x = b.sqrt() * clean + (1 - b - sigma**2).sqrt() * implied + sigma * noise().to(x)
        return logits[None], h

    def loss(self, features, labels, boundary, weights, step, noise, shown):
        """labels and boundary (1, T), weights (C,), noise (C, T), shown (T,)."""
        encoded, condition = self.encoder(features)
        clean = 2 * F.one_hot(labels, self.n_classes).mT.to(features) - 1
        x = self.shares[step].sqrt() * clean + (1 - self.shares[step]).sqrt() * noise
        denoised, _ = self.decoder((x.clamp(-1, 1) + 1) / 2, step, condition * shown)
        probs = F.softmax(denoised, dim=1)
        differ = 1 - (probs[..., 1:] * probs.detach()[..., :-1]).sum(dim=1)
        total = 0.1 * F.binary_cross_entropy(differ, boundary[:, 1:])
        for logits in (encoded, denoised):
            total = total + 0.5 * F.cross_entropy(logits, labels, weights, reduction="none").mean()
            total = total + 0.1 * smoothing(logits)
        return total


class Encoder(nn.Module):
    def __init__(self, n_features, n_classes, width):
        super().__init__()
        self.channel_dropout, self.temporal_dropout = nn.Dropout1d(0.5), nn.Dropout1d(0.5)
        self.conv_in = nn.Conv1d(n_features, width, 1)
        layers = nn.ModuleList(Layer(width, 5, 2**i, 0.5, 0) for i in range(10))
        self.encoder = nn.ModuleDict({"layers": layers})
        self.conv_out = nn.Conv1d(width, n_classes, 1)

    def forward(self, features):
        h = self.conv_in(self.temporal_dropout(self.channel_dropout(features).mT).mT)
        by_layer = []
        for layer in self.encoder["layers"]:
            h = layer(h, None)
            by_layer.append(h)
        return self.conv_out(h), torch.cat([by_layer[i] for i in (5, 7, 9)], dim=1)


class Denoiser(nn.Module):
    def __init__(self, condition_width, n_classes, width, step_width):
        super().__init__()
        self.time_in = nn.ModuleList(nn.Linear(step_width, step_width) for _ in range(2))
        self.conv_in = nn.Conv1d(n_classes, width, 1)
        layers = nn.ModuleList(Layer(width, 7, 2**i, 0.1, condition_width) for i in range(8))
        self.module = nn.ModuleDict({"time_proj": nn.Linear(step_width, width), "layers": layers})
        self.conv_out = nn.Conv1d(width, n_classes, 1)
        self.half_step_width = step_width // 2

    def forward(self, noisy, step, condition):
        half = self.half_step_width
        angles = step * torch.exp(torch.arange(half).to(noisy) * -(math.log(10_000) / (half - 1)))
        e = self.time_in[1](F.silu(self.time_in[0](torch.cat([angles.sin(), angles.cos()]))))
        h = self.conv_in(noisy) + self.module["time_proj"](F.silu(e))[:, None]
        for layer in self.module["layers"]:
            h = layer(h, condition)
        return self.conv_out(h), h


class Layer(nn.Module):
    def __init__(self, width, kernel, dilation, dropout, condition_width):
        super().__init__()
        self.kernel, self.dilation, self.reach = kernel, dilation, kernel // 2 * dilation
        self.conv_block = nn.Sequential(
            nn.Conv1d(width, width, kernel, padding=self.reach, dilation=dilation)
        )
        self.att_linear_q = nn.Conv1d(width + condition_width, width, 1)
        self.att_linear_k = nn.Conv1d(width + condition_width, width, 1)
        self.att_linear_v = nn.Conv1d(width, width, 1)
        self.ffn_block = nn.Sequential(
            nn.Conv1d(width, width, 1), nn.ReLU(), nn.Conv1d(width, width, 1)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, h, condition):
        x = self.dropout(h)
        both = x if condition is None else torch.cat([x, self.dropout(condition)], dim=1)
        q, k, v = self.att_linear_q(both), self.att_linear_k(both), self.att_linear_v(x)
        return h + self.ffn_block(instance_norm(self.conv_block(x) + self.attend(q, k, v)))

    def attend(self, q, k, v):
        _, width, n_frames = q.shape
        index = torch.arange(n_frames)[:, None] + torch.arange(self.kernel) * self.dilation

        def neighbours(x):
            x = F.pad(x, (self.reach, self.reach)).index_select(2, index.flatten())
            return x.reshape(1, width, n_frames, self.kernel)

        scores = torch.einsum("bht,bhtk->btk", q, neighbours(k)) / math.sqrt(width)
        outside = (index < self.reach) | (index >= self.reach + n_frames)
        weights = F.softmax(scores.masked_fill(outside, -math.inf), dim=2)
        return torch.einsum("btk,bhtk->bht", weights, neighbours(v))
