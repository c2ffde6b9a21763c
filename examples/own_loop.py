"""The cost-sensitive loss and S-NCM in a training loop of your own. Five lines are marked."""

import torch
from torch import nn

from actline import CostSensitiveLoss, SegmentNCM

N_CLASSES, N_FEATURES, WIDTH = 4, 8, 16
torch.manual_seed(0)
patterns = torch.randn(N_CLASSES, N_FEATURES)


def synthetic_recording() -> tuple[torch.Tensor, torch.Tensor]:
    """Features (1, D, T) and labels (1, T). The last class is rare."""
    labels = torch.arange(N_CLASSES).repeat_interleave(torch.tensor([60, 40, 20, 5]))
    features = patterns[labels] + torch.randn(len(labels), N_FEATURES)
    return features.T[None], labels[None]


train = [synthetic_recording() for _ in range(12)]
train_labels = [labels for _, labels in train]
body = nn.Sequential(nn.Conv1d(N_FEATURES, WIDTH, 9, padding=4), nn.ReLU())
model = nn.Sequential(body, nn.Conv1d(WIDTH, N_CLASSES, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

criterion = CostSensitiveLoss(train_labels, N_CLASSES)  # 1
for _ in range(10):
    for features, labels in train:
        loss = criterion(model(features), labels)  # 2
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    with torch.no_grad():
        criterion.update(train_labels, [model(x).argmax(dim=1) for x, _ in train])  # 3

decode = SegmentNCM(N_CLASSES, WIDTH).fit((body(x), y) for x, y in train)  # 4
features, labels = synthetic_recording()
predicted = decode(model(features), body(features))  # 5
print(f"accuracy on a new synthetic recording: {(predicted == labels).float().mean():.0%}")
