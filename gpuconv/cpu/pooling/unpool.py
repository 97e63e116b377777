"""Max unpooling."""

import numpy as np

from gpuconv.cpu import blocks
from gpuconv.cpu.blocks import Arrays, at
from gpuconv.geometry.boxes import boxes
from gpuconv.geometry.problems import Unpool


def unpool(problem: Unpool, arrays: Arrays) -> None:
    x, y, indices = arrays["x"], arrays["y"], arrays["indices"]
    x[...] = 0
    for box in boxes(y.shape, blocks.CACHE_BYTES // 8):
        shape = (len(box[0]), len(box[1]), -1)
        # NumPy assigns in the order of contiguous indices, so the last duplicate wins.
        flat = np.ascontiguousarray(indices[at(*box)], np.intp).reshape(shape)
        planes = np.indices(flat.shape, sparse=True)[:2]
        cells = [cell.reshape(shape) for cell in np.unravel_index(flat.ravel(), problem.sizes)]
        x[at(*box[:2])][*planes, *cells] = np.ascontiguousarray(y[at(*box)]).reshape(shape)
