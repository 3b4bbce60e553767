"""The architectures that no library provides."""

import itertools

import torch
from torch import nn
from torch.nn import functional


def two_convolutions(before: int, after: int) -> nn.Module:
    layers = []
    for channels in before, after:
        layers += [nn.Conv2d(channels, after, 3, padding=1), nn.GroupNorm(8, after), nn.SiLU()]
    return nn.Sequential(*layers)


class UNet(nn.Module):  # type: ignore[misc]
    WIDTHS = (16, 32, 64, 128)

    def __init__(self) -> None:
        super().__init__()
        down = itertools.pairwise((3, *self.WIDTHS))
        up = itertools.pairwise(reversed(self.WIDTHS))
        self.down = nn.ModuleList(two_convolutions(before, after) for before, after in down)
        self.up = nn.ModuleList(two_convolutions(deep + skip, skip) for deep, skip in up)
        self.head = nn.Conv2d(self.WIDTHS[0], 4, 1)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        levels = [self.down[0](image)]
        for block in self.down[1:]:
            levels.append(block(functional.max_pool2d(levels[-1], 2)))
        features = levels.pop()
        for block, skip in zip(self.up, reversed(levels), strict=True):
            larger = functional.interpolate(features, size=skip.shape[2:], mode="bilinear")
            features = block(torch.cat([larger, skip], 1))
        return self.head(features)


class Generator(nn.Sequential):  # type: ignore[misc]
    """DCGAN: transposed convolutions from 100 numbers to a 64x64 image."""

    def __init__(self) -> None:
        layers = [nn.ConvTranspose2d(100, 512, 4)]
        for before, after in itertools.pairwise((512, 256, 128, 64, 3)):
            layers += [nn.BatchNorm2d(before), nn.ReLU()]
            layers.append(nn.ConvTranspose2d(before, after, 4, stride=2, padding=1))
        super().__init__(*layers, nn.Tanh())


class Tagger(nn.Module):  # type: ignore[misc]
    """Two bidirectional recurrent layers that label each token."""

    def __init__(self, cell: type[nn.RNNBase]) -> None:
        super().__init__()
        self.embedding = nn.Embedding(20_000, 128)
        self.layers = cell(128, 256, num_layers=2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(512, 17)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        states, _ = self.layers(self.embedding(tokens))
        return functional.log_softmax(self.head(states), dim=-1)
