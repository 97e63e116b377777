"""Small models of four families, written as people write them for PyTorch."""

import torch
from torch import nn
from torch.nn import functional as F


class Residual(nn.Module):
    def __init__(self, *body, shortcut=None):
        super().__init__()
        self.body, self.shortcut = nn.Sequential(*body), shortcut or nn.Identity()

    def forward(self, x):
        y = self.body(x)
        y += self.shortcut(x)
        return y


class Head(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.pool, self.linear = nn.AdaptiveAvgPool2d((1, 1)), nn.Linear(channels, 5)

    def forward(self, x):
        return self.linear(self.pool(x).view(x.size(0), -1))


def _normalised(channels, filters, taps, stride=1, groups=1):
    return nn.Conv2d(channels, filters, taps, stride, taps // 2, groups=groups, bias=False), nn.BatchNorm2d(filters)


def resnet():
    def block(channels, filters, stride):
        shortcut = nn.Sequential(*_normalised(channels, filters, 1, stride)) if stride > 1 else None
        body = *_normalised(channels, filters, 3, stride), nn.ReLU(True), *_normalised(filters, filters, 3)
        return Residual(*body, shortcut=shortcut), nn.ReLU(True)

    stem = *_normalised(3, 8, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)
    return nn.Sequential(*stem, *block(8, 8, 1), *block(8, 12, 2), Head(12))


def mobilenet_v2():
    def inverted(channels, filters, stride):
        wide = 3 * channels
        expand = *_normalised(channels, wide, 1), nn.ReLU6(True)
        return *expand, *_normalised(wide, wide, 3, stride, wide), nn.ReLU6(True), *_normalised(wide, filters, 1)

    stem = *_normalised(3, 4, 3, 2), nn.ReLU6(True)
    return nn.Sequential(*stem, *inverted(4, 6, 2), Residual(*inverted(6, 6, 1)), Head(6))


class OnLastAxis(nn.Sequential):
    def forward(self, x):
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def convnext():
    def block(channels):
        mixer = nn.LayerNorm(channels), nn.Linear(channels, 4 * channels), nn.GELU(), nn.Linear(4 * channels, channels)
        return Residual(nn.Conv2d(channels, channels, 7, padding=3, groups=channels), OnLastAxis(*mixer))

    stem = nn.Conv2d(3, 6, 4, 4), OnLastAxis(nn.LayerNorm(6))
    return nn.Sequential(*stem, block(6), nn.Conv2d(6, 8, 2, 2), block(8), Head(8))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(3, 4, 3, padding="same", padding_mode="reflect")
        self.down = nn.Sequential(nn.MaxPool2d(2, ceil_mode=True), nn.Conv2d(4, 8, 3, padding=1), nn.ReLU(True))
        self.up, self.last = nn.ConvTranspose2d(8, 4, 3, 2, 1), nn.Conv2d(8, 2, 1)

    def forward(self, x):
        skip = F.relu(self.first(x))
        return self.last(torch.cat([skip, self.up(self.down(skip), output_size=skip.shape)], 1))


MODELS = {"resnet": resnet, "mobilenet_v2": mobilenet_v2, "convnext": convnext, "unet": UNet}
