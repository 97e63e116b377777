"""Max unpooling."""

from math import prod

import numpy as np

from gpuconv.cpu import blocks
from gpuconv.cpu.blocks import Arrays, at
from gpuconv.cpu.pooling.planning import plane_numbers
from gpuconv.geometry.boxes import boxes


def locate(x: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """A view of `x`, and the key to the cells that indices (batch, channels, ...) name within their planes."""
    images, channels = plane_numbers(indices.shape)
    indices = np.ascontiguousarray(indices, np.intp)
    if x.flags.c_contiguous:
        return x.ravel(), (indices + (images * x.shape[1] + channels) * prod(x.shape[2:]),)
    cells = np.unravel_index(indices.ravel(), x.shape[2:])
    return x, (images, channels, *[cell.reshape(indices.shape) for cell in cells])


def unpool(arrays: Arrays) -> None:
    x, y, indices = arrays["x"], arrays["y"], arrays["indices"]
    x[...] = 0
    for box in boxes(y.shape, blocks.CACHE_BYTES // 8):
        # With contiguous operands NumPy assigns in C order, so the last duplicate wins.
        planes, key = locate(x[at(*box[:2])], indices[at(*box)])
        planes[key] = np.ascontiguousarray(y[at(*box)])
