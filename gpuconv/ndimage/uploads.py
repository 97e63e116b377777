"""Keeps small weights on the GPU, so that a warm call copies nothing and can be captured in a CUDA graph."""

from functools import lru_cache

import numpy as np

from gpuconv.geometry.dtypes import Array, DType
from gpuconv.geometry.window import Shape
from gpuconv.gpu.runtime.gpu_status import runtime

SMALL_BYTES = 1 << 15

_captured: dict[int, Array] = {}  # a graph may read these at any time


@lru_cache(maxsize=256)
def _copies(values: bytes, dtype: DType, shape: Shape, gpu: int) -> dict[int, Array]:
    """One for each stream, so that no stream waits for another, or has its weights freed by another."""
    return {}


class Uploads:
    def __init__(self, weights: np.ndarray) -> None:
        self._weights, self._values = weights, weights.tobytes() if weights.nbytes <= SMALL_BYTES else None

    def get(self) -> Array:
        """For the current GPU and stream."""
        gpus, weights = runtime(), self._weights
        if self._values is None:
            return gpus.upload(weights)
        copies, stream = _copies(self._values, weights.dtype, weights.shape, gpus.current()), gpus.stream()
        if copies and gpus.capturing():
            found = copies.get(stream, next(iter(copies.values())))
            return _captured.setdefault(id(found), found)
        if stream not in copies:
            copies[stream] = gpus.upload(weights)
        return copies[stream]
