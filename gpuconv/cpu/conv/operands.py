"""A convolution's arrays with the groups as an axis, and their way into and out of the accumulator's type."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gpuconv.cpu import blocks, scratch
from gpuconv.cpu.blocks import Arrays, at
from gpuconv.cpu.conv.activations import activate
from gpuconv.cpu.conv.matrices import matrices
from gpuconv.cpu.copying import Action, copy, in_turn, writer
from gpuconv.cpu.replay import do
from gpuconv.cpu.tiles.axes import TileAxis
from gpuconv.cpu.tiles.flat import FlatTile
from gpuconv.cpu.tiles.padded import load
from gpuconv.geometry.boxes import boxes, slowest_first
from gpuconv.geometry.dtypes import DType, accumulator
from gpuconv.geometry.problems import Activation, Conv
from gpuconv.geometry.window import Padding, Shape, Window, positions, taps

# To add a bias, NumPy copies planes that are shorter than its buffer. From this length on, that is a loss.
_LONG_PLANE = 512


def weight_shape(p: Conv) -> Shape:
    return (p.groups, p.filters, p.channels, *taps(p.window))


def im2col_size(p: Conv) -> int:
    """The elements that im2col would copy, or col2im add."""
    return p.batch * p.groups * p.channels * prod(taps(p.window)) * prod(positions(p.window))


def has_zero_padding(p: Conv) -> bool:
    return all(axis.mode is Padding.zeros for axis in p.window)


def by_group(array: np.ndarray, groups: int, axis: int = 1) -> np.ndarray:
    """Splits an axis into groups and members, which never copies."""
    shape = array.shape
    return array.reshape(*shape[:axis], groups, shape[axis] // groups, *shape[axis + 1 :])


class Operand(NamedTuple):
    """An array to be multiplied. It is converted a block at a time, because a whole copy might be too large."""

    array: np.ndarray
    dtype: DType  # the accumulator's
    conjugate: bool = False  # never set for y, which can therefore be copied as it is

    def converted(self, block: np.ndarray) -> np.ndarray:
        block = scratch.as_type(block, self.dtype)
        if not self.conjugate:
            return block
        do(np.conjugate, block, conjugate := scratch.empty_like(block, self.dtype))
        return conjugate

    def part(self, *index: slice) -> "Operand":
        return Operand(self.array[index], *self[1:])

    def swapped(self, first: int, second: int) -> "Operand":
        return Operand(self.array.swapaxes(first, second), *self[1:])

    def block(self, *box: range) -> np.ndarray:
        return self.converted(self.array[at(*box)])

    def tile(self, lead: Sequence[range], axes: Sequence[TileAxis]) -> np.ndarray:
        return self.converted(load(self.array[at(*lead)], axes, self.dtype, order="C"))

    def loader(self, tile: FlatTile) -> Action:
        load = tile.loader(self.array)
        return in_turn([load, lambda _: do(np.conjugate, tile.memory, tile.memory)]) if self.conjugate else load

    def packed(self) -> "Operand":
        """A weight converted and laid out for BLAS once and for all, if it is small enough."""
        shape = self.array.shape
        if self.array.size * self.dtype.itemsize > 2 * blocks.MAX_BYTES:
            return self
        return Operand(matrices(self.converted(self.array), (*shape[:2], -1)).reshape(shape), self.dtype)


def operands(problem: Conv, arrays: Arrays) -> list[Operand]:
    dtype = accumulator(problem.dtype)
    return [
        Operand(by_group(arrays[role], problem.groups, int(role != "w")), dtype, problem.conjugate and role != "y")
        for role in problem.operands
    ]


def _add_unbuffered(sums: np.ndarray, bias: np.ndarray, out: np.ndarray) -> None:
    with np.errstate():  # which restores the buffer size
        np.setbufsize(_LONG_PLANE)
        np.add(sums, bias, out)


class Output(NamedTuple):
    """Part of a result (batch, groups, members, *space) or of a weight, with what is fused into it."""

    array: np.ndarray
    dtype: DType  # the accumulator's
    bias: np.ndarray | None = None  # (1, groups, members, 1, ...)
    residual: np.ndarray | None = None
    activation: Activation = Activation.none

    def part(self, *index: slice) -> "Output":
        bias = None if self.bias is None else self.bias[:, *index[1:3]]
        residual = None if self.residual is None else self.residual[index]
        return Output(self.array[index], self.dtype, bias, residual, self.activation)

    def blank(self, shape: Shape, dtype: DType) -> "Output":
        """Scratch to take a result of the same kind, with nothing fused."""
        return Output(scratch.empty(shape, dtype), dtype)

    @property
    def _is_bare(self) -> bool:
        return self.bias is None and self.residual is None and self.activation is Activation.none

    def finisher(self, sums: np.ndarray, intact: bool = False) -> Action:
        """Finishes one part after another from the same scratch, overwriting it unless it must stay `intact`."""
        if self._is_bare:
            return writer(self.array, sums)
        return lambda index: self.part(*index).finish(scratch.copy_of(sums) if intact else sums)

    def clear(self) -> None:
        """Gives every cell the result of a zero sum."""
        for box in boxes(self.array.shape, blocks.MAX_BYTES // self.dtype.itemsize):
            self.part(*at(*box)).finish(None)

    def finish(self, sums: np.ndarray | None) -> None:
        """Stores `activation(sums + bias + residual)`. `sums` is scratch, or `self.array` itself, or None for 0."""
        stored, array = sums is self.array, self.array
        if self._is_bare and sums is not None:
            return None if stored else copy(array, sums)
        if not stored and sums is not None and array.dtype == self.dtype and array.flags.c_contiguous:
            copy(array, sums)  # the rest is then done in place, on longer rows than `sums` has
            stored, sums = True, array
        sums = (
            scratch.filled(scratch.empty_like(array, self.dtype)) if sums is None else scratch.as_type(sums, self.dtype)
        )
        if self.bias is not None:
            long = sums.flags.c_contiguous and prod(sums.shape[3:]) >= _LONG_PLANE
            do(_add_unbuffered if long else np.add, sums, scratch.as_type(self.bias, self.dtype), sums)
        if self.residual is not None:
            do(np.add, sums, scratch.as_type(self.residual, self.dtype), sums)
        if self.activation is not Activation.none:
            in_memory_order: Any = sums.transpose(slowest_first(sums.strides)[0])
            for box in boxes(in_memory_order.shape, blocks.cache_bytes() // 4 // sums.itemsize):
                do(activate, self.activation, in_memory_order[at(*box)])
        if not stored:
            copy(array, sums)
        return None


Fill = Callable[[Operand, Operand, Output, Window], None]  # one pass, from its two operands


def output(problem: Conv, arrays: Arrays) -> Output:
    array = by_group(arrays[problem.result], problem.groups, int(problem.result != "w"))
    bias, residual = arrays.get("bias"), arrays.get("residual")
    return Output(
        array,
        accumulator(problem.dtype),
        None if bias is None else bias.reshape(1, problem.groups, -1, *[1] * len(problem.window)),
        None if residual is None else by_group(residual, problem.groups),
        problem.activation,
    )
