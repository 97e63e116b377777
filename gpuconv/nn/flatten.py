"""Merging axes."""

from collections.abc import Mapping
from math import prod
from typing import Any, ClassVar, SupportsIndex

from gpuconv.arguments.normalisation import LARGEST, integer
from gpuconv.geometry.dtypes import Array
from gpuconv.geometry.window import Shape
from gpuconv.nn.arrays import result_reshaped
from gpuconv.nn.layer import Leaf, Trace


class Flatten(Leaf):
    """Merges the axes from `start_dim` to `end_dim`, in C order whatever the layout in memory."""

    _shown: ClassVar[Mapping[str, Any]] = {"start_dim": 1, "end_dim": -1}

    def __init__(self, start_dim: SupportsIndex = 1, end_dim: SupportsIndex = -1) -> None:
        self.start_dim = integer("start_dim", start_dim, -LARGEST)
        self.end_dim = integer("end_dim", end_dim, -LARGEST)

    def _trace(self, shape: Shape) -> Trace:
        start, end = (axis + len(shape) if axis < 0 else axis for axis in (self.start_dim, self.end_dim))
        if not 0 <= start <= end < len(shape):
            raise ValueError(f"start_dim={self.start_dim} and end_dim={self.end_dim} must be two of its axes, in order")
        return Trace((*shape[:start], prod(shape[start : end + 1]), *shape[end + 1 :]))

    def _forward(self, x: Array) -> Array:
        return result_reshaped(x, self._trace(x.shape).shape)

    def _input_gradient(self, x: Array, grad: Array) -> Array:
        return result_reshaped(grad, x.shape)
