"""Layers with PyTorch's names and weight shapes, on top of gpuconv's functions."""

from gpuconv.nn.convolution import Conv1d, Conv2d, Conv3d
from gpuconv.nn.flatten import Flatten
from gpuconv.nn.layer import Layer
from gpuconv.nn.linear import Linear
from gpuconv.nn.networks import alexnet
from gpuconv.nn.pooling import (
    AdaptiveAvgPool1d,
    AdaptiveAvgPool2d,
    AdaptiveAvgPool3d,
    AvgPool1d,
    AvgPool2d,
    AvgPool3d,
    MaxPool1d,
    MaxPool2d,
    MaxPool3d,
)
from gpuconv.nn.relu import ReLU
from gpuconv.nn.sequential import Sequential

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "Flatten",
    "Layer",
    "Linear",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "ReLU",
    "Sequential",
    "alexnet",
]
