"""A convolution's arrays with the groups as an axis, and their way into and out of the accumulator's type."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gpuconv.cpu import blocks, scratch
from gpuconv.cpu.blocks import Arrays, at
from gpuconv.cpu.conv.activations import activate
from gpuconv.cpu.conv.matrices import matrices
from gpuconv.cpu.copying import Step, copy, reader, writer
from gpuconv.cpu.tiles.axes import TileAxis
from gpuconv.cpu.tiles.padded import load, loader
from gpuconv.geometry.boxes import boxes, slowest_first
from gpuconv.geometry.dtypes import DType, accumulator
from gpuconv.geometry.problems import Activation, Conv
from gpuconv.geometry.window import Window

_LONG_PLANE = 512  # NumPy copies runs shorter than its buffer, which from this length costs more than it saves


def by_group(array: np.ndarray, groups: int, axis: int = 1) -> np.ndarray:
    """Splits an axis into groups and members, which never copies."""
    shape = array.shape
    return array.reshape(*shape[:axis], groups, shape[axis] // groups, *shape[axis + 1 :])


class Operand(NamedTuple):
    """An array to be multiplied. It is converted a block at a time, because a whole copy might be too large."""

    array: np.ndarray
    dtype: DType  # the problem's, to which the values are rounded first
    conjugate: bool = False
    finite: bool = False  # read NaN and infinity as 0

    @property
    def is_verbatim(self) -> bool:
        """Whether a mere copy converts it."""
        return self.array.dtype == self.dtype and not self.conjugate and not self.finite

    def converted(self, block: np.ndarray) -> np.ndarray:
        if self.dtype.itemsize == 2 and self.array.dtype != self.dtype:
            block = block.astype(self.dtype)
        block = scratch.as_type(block, accumulator(self.dtype))
        block = np.nan_to_num(block, posinf=0, neginf=0) if self.finite else block
        return block.conj() if self.conjugate else block

    def part(self, *index: slice) -> "Operand":
        return Operand(self.array[index], *self[1:])

    def block(self, *box: range) -> np.ndarray:
        return self.converted(self.array[at(*box)])

    def tile(self, lead: Sequence[range], tile_axes: Sequence[TileAxis]) -> np.ndarray:
        return self.converted(load(self.array[at(*lead)], tile_axes, accumulator(self.dtype), order="C"))

    def loader(self, tile: np.ndarray, tile_axes: Sequence[TileAxis]) -> Step:
        """Stores some planes in a tile that holds zeros as its padding."""
        if self.is_verbatim:
            return loader(tile, tile_axes, self.array)
        return lambda planes: copy(tile, self.converted(load(self.array[planes], tile_axes, tile.dtype, order="C")))

    def reader(self, target: np.ndarray) -> Step:
        if self.is_verbatim:
            return reader(target, self.array)
        return lambda planes: copy(target, self.converted(self.array[planes]))

    def packed(self) -> "Operand":
        """A weight converted and laid out for BLAS once and for all, if it is small enough."""
        dtype, shape = accumulator(self.dtype), self.array.shape
        if self.array.size * dtype.itemsize > 2 * blocks.MAX_BYTES:
            return self
        return Operand(matrices(self.converted(self.array), (*shape[:2], -1)).reshape(shape), dtype)


def operands(problem: Conv, arrays: Arrays) -> list[Operand]:
    return [
        Operand(
            by_group(arrays[role], problem.groups, int(role != "w")), problem.dtype, problem.conjugate and role != "y"
        )
        for role in problem.factors
    ]


class Output(NamedTuple):
    """Part of a result (batch, groups, members, *space) or of a weight, with what is fused into it."""

    array: np.ndarray
    dtype: DType  # the accumulator's
    bias: np.ndarray | None = None  # (1, groups, members, 1, ...)
    residual: np.ndarray | None = None
    activation: Activation = Activation.none
    mending: bool = False  # store only where the sums are not finite

    def part(self, index: tuple[slice, ...]) -> "Output":
        bias = None if self.bias is None else self.bias[:, *index[1:3]]
        residual = None if self.residual is None else self.residual[index]
        return Output(self.array[index], self.dtype, bias, residual, self.activation, self.mending)

    @property
    def _is_bare(self) -> bool:
        return self.bias is None and self.residual is None and self.activation is Activation.none and not self.mending

    def finisher(self, sums: np.ndarray, intact: bool = False) -> Step:
        """Finishes one part after another from the same scratch, overwriting it unless it must stay `intact`."""
        if self._is_bare:
            return writer(self.array, sums)
        return lambda index: self.part(index).finish(sums.copy() if intact else sums)

    def finish(self, sums: np.ndarray | None) -> None:
        """Stores `activation(sums + bias + residual)`. `sums` is scratch, or `self.array` itself, or None for 0."""
        if self.mending:
            if sums is not None and not (finite := np.isfinite(sums)).all():
                mended = np.empty_like(self.array)
                self._replace(array=mended, mending=False).finish(sums)
                np.copyto(self.array, mended, where=~finite)
            return None
        stored, array = sums is self.array, self.array
        if self._is_bare and sums is not None:
            return None if stored else copy(array, sums)
        if not stored and sums is not None and array.dtype == self.dtype and array.flags.c_contiguous:
            copy(array, sums)  # its runs are the longer ones
            stored, sums = True, array
        sums = np.zeros_like(self.array, self.dtype) if sums is None else sums.astype(self.dtype, copy=False)
        if self.bias is not None:
            with np.errstate():  # which restores the buffer size
                if sums.flags.c_contiguous and prod(sums.shape[3:]) >= _LONG_PLANE:
                    np.setbufsize(_LONG_PLANE)
                sums += self.bias.astype(self.dtype, copy=False)
        if self.residual is not None:
            sums += scratch.as_type(self.residual, self.dtype)
        if self.activation is not Activation.none:
            in_memory_order: Any = sums.transpose(slowest_first(sums.strides)[0])
            for box in boxes(in_memory_order.shape, blocks.CACHE_BYTES // 4 // sums.itemsize):
                activate(self.activation, in_memory_order[at(*box)])
        if not stored:
            copy(array, sums)
        return None


Fill = Callable[[Operand, Operand, Output, Window], None]  # one pass, from its two factors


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
