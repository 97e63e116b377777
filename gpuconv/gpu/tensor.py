"""An array as planning sees it: a buffer's name and a way through it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import gcd, prod

import numpy as np

from gpuconv.geometry.boxes import dense_strides
from gpuconv.geometry.dtypes import INT64, DType
from gpuconv.geometry.window import Shape

WIDEST_ACCESS = 16  # bytes


@dataclass(frozen=True, slots=True)
class Tensor:
    """Strides and offset count elements. An axis of length 1 may have any stride."""

    buffer: str
    dtype: DType
    shape: Shape
    strides: Shape
    offset: int = 0
    alignment: int = WIDEST_ACCESS  # of the buffer's pointer, in bytes
    is_scratch: bool = False  # written by an earlier launch of the plan

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def reach(self) -> int:
        """No element lies further than this from the buffer's pointer."""
        return abs(self.offset) + sum(abs(step) * max(n - 1, 0) for n, step in zip(self.shape, self.strides))

    @property
    def channels_innermost(self) -> bool:
        steps = [abs(step) for step, length in zip(self.strides[2:], self.shape[2:]) if length > 1]
        return self.shape[1] > 1 and all(abs(self.strides[1]) < step for step in steps)

    def cut(self, box: Sequence[range]) -> "Tensor":
        """The part inside `box`, which may name only the first axes."""
        shift = sum(part.start * step for part, step in zip(box, self.strides))
        return replace(self, shape=(*map(len, box), *self.shape[len(box) :]), offset=self.offset + shift)

    def moving(self, *shifts: Mapping[str, int]) -> "Tensor":
        """As launches see it whose pointers move by multiples of these bytes, which go by buffer."""
        return replace(self, alignment=gcd(self.alignment, *(each.get(self.buffer, 0) for each in shifts)))

    def vector(self, axis: int) -> int:
        """The most elements along `axis` that one aligned access can take, anywhere in the tensor."""
        if self.strides[axis] != 1:
            return 1
        steps = [step for i, step in enumerate(self.strides) if i != axis % len(self.shape) and self.shape[i] > 1]
        return gcd(self.alignment // self.dtype.itemsize, self.shape[axis], self.offset, *steps)


Tensors = Mapping[str, Tensor]  # by role


def dense(buffer: str, dtype: DType, shape: Shape, order: Sequence[int] = ()) -> Tensor:
    """A tensor without gaps, whose axes lie in memory in `order`, slowest first."""
    return Tensor(buffer, dtype, shape, dense_strides(shape, order or range(len(shape))))


def channels_last(buffer: str, dtype: DType, shape: Shape) -> Tensor:
    return dense(buffer, dtype, shape, (0, *range(2, len(shape)), 1))


def index_type(*magnitudes: int) -> DType:
    """The narrowest type for a kernel's index arithmetic. The margin is for a last block that overshoots."""
    return np.dtype(np.int32) if max(magnitudes) < 2**31 - 2**20 else INT64
