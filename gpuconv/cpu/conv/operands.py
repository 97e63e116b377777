"""A convolution's arrays with the groups as an axis, and their way into and out of the accumulator's type."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuconv.cpu import blocks
from gpuconv.cpu.blocks import Arrays, at
from gpuconv.cpu.conv.activations import activate
from gpuconv.cpu.conv.matrices import matrices
from gpuconv.cpu.copying import copy
from gpuconv.cpu.lines import Line
from gpuconv.cpu.slabs import Loader, load
from gpuconv.geometry.boxes import boxes
from gpuconv.geometry.dtypes import DType, accumulator
from gpuconv.geometry.problems import Activation, Conv


def by_group(array: np.ndarray, groups: int, axis: int = 1) -> np.ndarray:
    """Splits an axis into groups and members, which never copies."""
    shape = array.shape
    return array.reshape(*shape[:axis], groups, shape[axis] // groups, *shape[axis + 1 :])


class Factor(NamedTuple):
    """An array to be multiplied. It is converted a block at a time, because a whole copy might be too large."""

    array: np.ndarray
    dtype: DType  # the problem's, to which the values are rounded first
    conjugate: bool = False

    def converted(self, block: np.ndarray) -> np.ndarray:
        if self.dtype.itemsize == 2 and self.array.dtype != self.dtype:
            block = block.astype(self.dtype)
        block = block.astype(accumulator(self.dtype), copy=False)
        return block.conj() if self.conjugate else block

    def part(self, *index: slice) -> "Factor":
        return Factor(self.array[index], self.dtype, self.conjugate)

    def block(self, *box: range) -> np.ndarray:
        return self.converted(self.array[at(*box)])

    def slab(self, lead: Sequence[range], lines: Sequence[Line]) -> np.ndarray:
        return self.converted(load(self.array[at(*lead)], lines, accumulator(self.dtype), order="C"))

    def slab_into(self, slab: np.ndarray, lead: Sequence[range], lines: Sequence[Line], padded: bool) -> None:
        if padded and self.array.dtype == self.dtype and not self.conjugate:
            Loader(slab, lines)(self.array[at(*lead)])
        else:
            slab[...] = self.slab(lead, lines)

    def packed(self) -> "Factor":
        """A weight converted and laid out for BLAS once and for all, if it is small enough."""
        dtype, shape = accumulator(self.dtype), self.array.shape
        if self.array.size * dtype.itemsize > 2 * blocks.MOST_BYTES:
            return self
        return Factor(matrices(self.converted(self.array), (*shape[:2], -1)).reshape(shape), dtype)


def factors(problem: Conv, arrays: Arrays) -> list[Factor]:
    return [
        Factor(
            by_group(arrays[role], problem.groups, int(role != "w")), problem.dtype, problem.conjugate and role != "y"
        )
        for role in problem.factors
    ]


class Output(NamedTuple):
    """Part of a result (batch, groups, members, *space), with what is fused into it."""

    array: np.ndarray
    dtype: DType  # the accumulator's
    bias: np.ndarray | None = None  # (1, groups, members, 1, ...)
    residual: np.ndarray | None = None
    activation: Activation = Activation.none

    def part(self, index: tuple[slice, ...]) -> "Output":
        bias = None if self.bias is None else self.bias[:, *index[1:3]]
        residual = None if self.residual is None else self.residual[index]
        return Output(self.array[index], self.dtype, bias, residual, self.activation)

    def finish(self, sums: np.ndarray | None) -> None:
        """Stores `activation(sums + bias + residual)`. `sums` is scratch, or `self.array` itself, or None for 0."""
        stored = sums is self.array
        sums = np.zeros_like(self.array, self.dtype) if sums is None else sums.astype(self.dtype, copy=False)
        for term in (self.bias, self.residual):
            if term is not None:
                sums += term.astype(self.dtype, copy=False)
        if self.activation is not Activation.none:
            in_memory_order: Any = sums.transpose(np.argsort(sums.strides)[::-1])
            for box in boxes(in_memory_order.shape, blocks.CACHE_BYTES // 4 // sums.itemsize):
                activate(self.activation, in_memory_order[at(*box)])
        if not stored:
            copy(self.array, sums)


def output(problem: Conv, arrays: Arrays) -> Output:
    array = by_group(arrays[problem.result], problem.groups)
    bias, residual = arrays.get("bias"), arrays.get("residual")
    return Output(
        array,
        accumulator(problem.dtype),
        None if bias is None else bias.reshape(1, problem.groups, -1, *[1] * len(problem.window)),
        None if residual is None else by_group(residual, problem.groups),
        problem.activation,
    )
