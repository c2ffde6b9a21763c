import torch
from torch import nn
from torch.nn import functional as F


def smoothing(logits):
    log_probs = F.log_softmax(logits, dim=1)
    jumps = F.mse_loss(log_probs[..., 1:], log_probs.detach()[..., :-1], reduction="none")
    return jumps.clamp(max=16).mean()


def staged_loss(logits, labels):
    """The loss of MS-TCN and ASFormer. logits (S, B, C, T), labels (B, T)."""
    return sum(F.cross_entropy(stage, labels) + 0.15 * smoothing(stage) for stage in logits)


class MSTCN(nn.Module):
    def __init__(self, n_features, n_classes, *, n_stages=4, n_layers=10, width=64, dropout=0.5):
        super().__init__()
        self.stage1 = Stage(n_features, n_classes, n_layers, width, dropout)
        self.stages = nn.ModuleList(
            Stage(n_classes, n_classes, n_layers, width, dropout) for _ in range(n_stages - 1)
        )

    def forward(self, features):
        mask = torch.ones_like(features[:, :1])  # the authors apply theirs even to one recording
        logits, h = self.stage1(features, mask)
        by_stage = [logits]
        for stage in self.stages:
            logits, h = stage(F.softmax(logits, dim=1) * mask, mask)
            by_stage.append(logits)
        return torch.stack(by_stage), h


class Stage(nn.Module):
    def __init__(self, n_inputs, n_classes, n_layers, width, dropout):
        super().__init__()
        self.conv_1x1 = nn.Conv1d(n_inputs, width, 1)
        self.layers = nn.ModuleList(Layer(width, 2**i, dropout) for i in range(n_layers))
        self.conv_out = nn.Conv1d(width, n_classes, 1)

    def forward(self, x, mask):
        h = self.conv_1x1(x)
        for layer in self.layers:
            h = layer(h, mask)
        return self.conv_out(h) * mask, h


class Layer(nn.Module):
    def __init__(self, width, dilation, dropout):
        super().__init__()
        self.conv_dilated = nn.Conv1d(width, width, 3, padding=dilation, dilation=dilation)
        self.conv_1x1 = nn.Conv1d(width, width, 1)
        self.dropout = nn.Dropout(dropout)

    def forward(self, h, mask):
        return (h + self.dropout(self.conv_1x1(F.relu(self.conv_dilated(h))))) * mask
