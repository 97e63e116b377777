"""Ready-made networks."""

import numpy as np
from numpy.typing import DTypeLike

from gpuconv.nn.convolution import Conv2d
from gpuconv.nn.flatten import Flatten
from gpuconv.nn.layer import Layer
from gpuconv.nn.linear import Linear
from gpuconv.nn.pooling import MaxPool2d
from gpuconv.nn.relu import ReLU
from gpuconv.nn.sequential import Sequential
from gpuconv.nn.weighted import Seed


def alexnet(*, dtype: DTypeLike = np.float32, rng: Seed = None) -> Sequential:
    """The 2012 network with random weights, ungrouped and without response normalisation or dropout.

    It maps (N, 3, 227, 227) to (N, 1000).
    """
    generator = np.random.default_rng(rng)

    def conv(channels: int, filters: int, size: int, stride: int = 1, padding: int = 0) -> tuple[Layer, Layer]:
        return Conv2d(channels, filters, size, stride, padding, dtype=dtype, rng=generator), ReLU()

    def linear(inputs: int, outputs: int) -> Layer:
        return Linear(inputs, outputs, dtype=dtype, rng=generator)

    return Sequential(
        *conv(3, 96, 11, stride=4),
        MaxPool2d(3, 2),
        *conv(96, 256, 5, padding=2),
        MaxPool2d(3, 2),
        *conv(256, 384, 3, padding=1),
        *conv(384, 384, 3, padding=1),
        *conv(384, 256, 3, padding=1),
        MaxPool2d(3, 2),
        Flatten(),
        linear(256 * 6 * 6, 4096),
        ReLU(),
        linear(4096, 4096),
        ReLU(),
        linear(4096, 1000),
    )
