import math

import torch
from torch import nn
from torch.nn import functional as F


def instance_norm(x):
    return F.instance_norm(x) if x.shape[2] > 1 else x * 0  # PyTorch refuses a single frame


def block_attention(q, k, v, block):
    """q, k, v (1, A, T). Windows are cut one by one and concatenated, as the authors do."""
    _, width, n_frames = q.shape
    n_blocks, half = math.ceil(n_frames / block), block // 2
    spare = n_blocks * block - n_frames

    def windows(x):
        x = F.pad(x, (half, spare + half))
        return torch.cat([x[:, :, i * block : (i + 1) * block + 2 * half] for i in range(n_blocks)])

    in_window = q.new_ones(1, block, block + 2 * half)
    in_window[:, :, 2 * block - 1 :] = 0
    mask = in_window.repeat(n_blocks, 1, 1) * windows(q.new_ones(1, 1, n_frames))
    q = F.pad(q, (0, spare)).reshape(width, n_blocks, block).permute(1, 2, 0)
    scores = torch.bmm(q, windows(k)) / math.sqrt(width) + torch.log(mask.clamp(min=1e-6))
    out = torch.bmm(windows(v), (F.softmax(scores, dim=2) * mask).mT)
    return out.permute(1, 0, 2).reshape(1, width, -1)[:, :, :n_frames]


class ASFormer(nn.Module):
    def __init__(
        self,
        n_features,
        n_classes,
        *,
        n_decoders=3,
        n_layers=10,
        width=64,
        dropout=0.5,
        channel_dropout=0.3,
    ):
        super().__init__()
        self.channel_dropout = nn.Dropout1d(channel_dropout)
        self.encoder = Stage(n_features, n_classes, n_layers, width, dropout, 1)
        self.decoders = nn.ModuleList(
            Stage(n_classes, n_classes, n_layers, width, dropout, math.exp(-3 * i))
            for i in range(n_decoders)
        )

    def forward(self, features):
        logits, h = self.encoder(self.channel_dropout(features), None)
        by_stage = [logits]
        for decoder in self.decoders:
            logits, h = decoder(F.softmax(logits, dim=1), h)
            by_stage.append(logits)
        return torch.stack(by_stage), h


class Stage(nn.Module):
    def __init__(self, n_inputs, n_classes, n_layers, width, dropout, alpha):
        super().__init__()
        self.conv_1x1 = nn.Conv1d(n_inputs, width, 1)
        self.layers = nn.ModuleList(Layer(width, 2**i, dropout, alpha) for i in range(n_layers))
        self.conv_out = nn.Conv1d(width, n_classes, 1)

    def forward(self, x, previous):
        h = self.conv_1x1(x)
        for layer in self.layers:
            h = layer(h, previous)
        return self.conv_out(h), h


class Layer(nn.Module):
    def __init__(self, width, dilation, dropout, alpha):
        super().__init__()
        conv = nn.Conv1d(width, width, 3, padding=dilation, dilation=dilation)
        self.feed_forward = nn.ModuleDict({"layer": nn.Sequential(conv, nn.ReLU())})
        self.att_layer = Attention(width, dilation)
        self.conv_1x1 = nn.Conv1d(width, width, 1)
        self.dropout = nn.Dropout(dropout)
        self.alpha = alpha

    def forward(self, h, previous):
        u = self.feed_forward["layer"](h)
        attended = self.att_layer(instance_norm(u), previous)
        return h + self.dropout(self.conv_1x1(u + self.alpha * attended))


class Attention(nn.Module):
    def __init__(self, width, block):
        super().__init__()
        self.query_conv = nn.Conv1d(width, width // 2, 1)
        self.key_conv = nn.Conv1d(width, width // 2, 1)
        self.value_conv = nn.Conv1d(width, width // 2, 1)
        self.conv_out = nn.Conv1d(width // 2, width, 1)
        self.block = block

    def forward(self, x, previous):
        v = self.value_conv(x if previous is None else previous)
        attended = block_attention(self.query_conv(x), self.key_conv(x), v, self.block)
        return self.conv_out(F.relu(attended))
