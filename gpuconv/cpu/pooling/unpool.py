"""Max unpooling."""

import numpy as np

from gpuconv.cpu import blocks
from gpuconv.cpu.blocks import Arrays, at
from gpuconv.geometry.boxes import boxes
from gpuconv.geometry.problems import Unpool
from gpuconv.geometry.window import Shape


def cells_at(indices: np.ndarray, sizes: Shape) -> tuple[np.ndarray, ...]:
    """The key into (batch, channels, *sizes) for indices (batch, channels, ...) that are flat within a plane."""
    cells = np.unravel_index(indices.astype(np.intp, copy=False).ravel(), sizes)
    return *np.indices(indices.shape, sparse=True)[:2], *[cell.reshape(indices.shape) for cell in cells]


def unpool(problem: Unpool, arrays: Arrays) -> None:
    x, y, indices = arrays["x"], arrays["y"], arrays["indices"]
    x[...] = 0
    for box in boxes(y.shape, blocks.CACHE_BYTES // 8):
        # With contiguous operands NumPy assigns in C order, so the last duplicate wins.
        x[at(*box[:2])][cells_at(indices[at(*box)], problem.sizes)] = np.ascontiguousarray(y[at(*box)])
