"""Each pass of a convolution as products of matrices: the planning side of kernels/common/contraction.cuh.

pass             m                  n                   k
forward          batch, position    filter              tap, channel
input gradient   batch, q           phase, channel      step, filter      (see geometry/phases.py)
weight gradient  filter             tap, channel        batch, position
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from gpuconv.geometry.boxes import Box
from gpuconv.geometry.phases import Phases, phases
from gpuconv.geometry.problems import Conv, Pass
from gpuconv.geometry.window import Padding, Shape, Window, ceil_div, positions, taps
from gpuconv.gpu.common.destination import Destination, Partials
from gpuconv.gpu.common.matrix import Dimension, IndexOrder, Matrix, Steps
from gpuconv.gpu.device import Device
from gpuconv.gpu.plan import Constant, Loop
from gpuconv.gpu.tensor import Tensor, Tensors

_NO_PARTIALS = dict.fromkeys(("offset", "slice", "group", "row", "column"), 0)


@dataclass(frozen=True)
class Contraction:
    """to[m, n] = the sum over k of a[m, k] b[n, k]."""

    a: Matrix
    b: Matrix
    to: Destination
    banded: bool = False  # b holds zeros that are no part of the sums, and must not turn an infinity into NaN

    @property
    def swapped(self) -> "Contraction":
        """The same product with rows for columns, if there is no bias and nothing to conjugate."""
        return Contraction(self.b, self.a, replace(self.to, out=self.to.out.transposed))

    @property
    def k(self) -> Dimension:
        return self.a.columns.dimension

    @property
    def groups(self) -> int:
        return self.a.groups

    @property
    def operand_bytes(self) -> int:
        """Of the elements that `a` and `b` touch, each counted once."""
        return sum(min(x.size, x.tensor.size) * x.dtype.itemsize for x in (self.a, self.b))

    def dram_bytes(self, slices: int, device: Device) -> float:
        """Of a launch with so many split-K slices."""
        written = device.spilled(slices * self.to.slice_bytes) if slices > 1 else self.to.traffic
        return self.a.dram_bytes(device) + self.b.dram_bytes(device) + written

    def cut(self, groups: range, m: Box, n: Box, k: Box) -> "Contraction":
        return Contraction(self.a.cut(groups, m, k), self.b.cut(groups, n, k), self.to.cut(groups, m, n), self.banded)

    def moving(self, *shifts: Mapping[str, int]) -> "Contraction":
        """As `Tensor.moving`."""

        def moved(matrix: Matrix) -> Matrix:
            return replace(matrix, tensor=matrix.tensor.moving(*shifts))

        return Contraction(moved(self.a), moved(self.b), self.to.with_each(moved), self.banded)

    def sliding(self, loop: Loop, m: Shape, n: Shape) -> "Contraction":
        """As `Matrix.sliding`."""
        k, to = (0,) * len(m), self.to.with_each(lambda matrix: matrix.sliding(loop, m, n))
        return Contraction(self.a.sliding(loop, m, k), self.b.sliding(loop, n, k), to, self.banded)

    def reach(self, partials: Partials | None) -> int:
        return max(self.a.reach, self.b.reach, self.to.reach, 2 * self.k.size, partials.size if partials else 0)

    def buffers(self, partials: Partials | None) -> tuple[str | None, ...]:
        return (self.a.tensor.buffer, self.b.tensor.buffer, partials.BUFFER if partials else None, *self.to.buffers())

    def constants(self) -> dict[str, Constant]:
        problem = self.to.problem
        return {
            **self.to.constants(),
            "A": self.a.type,
            "B": self.b.type,
            "OperandType": problem.dtype,
            "CONJUGATE": problem.conjugate,
            "K_ORDER": self.k.order,
        }

    def slices(self, slice_k: int) -> int:
        return ceil_div(self.k.size, slice_k)

    def params(self, slice_k: int, partials: Partials | None) -> dict[str, Any]:
        return {
            "to": self.to.params(),
            "k": self.k.params(),
            "a": self.a.params(),
            "b": self.b.params(),
            "partials": partials.params if partials else _NO_PARTIALS,
            "slice_k": slice_k,
            "to_partials": partials is not None,
        }


def _activation(
    tensor: Tensor, groups: int, rows: Dimension, columns: Dimension, start: Shape, strides: Shape, dilations: Shape
) -> Matrix:
    """Rows are (batch, position) and columns (tap, channel): cell = start + position * stride + tap * dilation."""
    sides = Steps.over(tensor, rows, 0, strides), Steps.over(tensor, columns, 1, dilations)
    return Matrix(tensor, *sides, groups, columns.count * tensor.strides[1], start)


def windows(x: Tensor, groups: int, window: Window, channel_last: bool) -> Matrix:
    """The im2col matrix, in place."""
    rows = Dimension.of(x.shape[0], positions(window), plain_last=False)
    columns = Dimension.of(x.shape[1] // groups, taps(window), channel_last)
    start, strides, dilations, modes = zip(*((-axis.before, axis.stride, axis.dilation, axis.mode) for axis in window))
    matrix = _activation(x, groups, rows, columns, start, strides, dilations)
    last = window[-1]
    if x.strides[-1] == 1 and min(last.taps, last.positions) > 1:
        # By the layer alone, so that small images do not each compile a kernel.
        matrix = replace(matrix, read_along_columns=last.stride > max(2, last.dilation))
    return matrix if set(modes) == {Padding.zeros} else replace(matrix, modes=modes)


def _cells(tensor: Tensor, groups: int) -> Matrix:
    """Rows are (batch, cell) and columns the channels."""
    rank = len(tensor.shape) - 2
    rows = Dimension.of(tensor.shape[0], tensor.shape[2:], plain_last=False)
    columns = Dimension.of(tensor.shape[1] // groups, (1,) * rank, plain_last=True)
    return _activation(tensor, groups, rows, columns, (0,) * rank, (1,) * rank, (0,) * rank)


def _weights(w: Tensor, groups: int, filters: Dimension, channels: Dimension, start: Shape, steps: Shape) -> Matrix:
    """Rows are (step, filter) and columns (tap, channel): the tap read is start + tap + step * steps."""
    sides = Steps.over(w, filters, 0, steps), Steps.over(w, channels, 1, (1,) * len(start))
    return Matrix(w, *sides, groups, filters.count * w.strides[0], start)


def _destination(problem: Conv, tensors: Tensors, out: Matrix) -> Destination:
    """Lays the bias and the residual out like `out`, a matrix of an activation."""

    def alike(tensor: Tensor) -> Matrix:
        rows, columns = out.rows, out.columns
        return _activation(tensor, out.groups, rows.dimension, columns.dimension, out.start, rows.cells, columns.cells)

    bias, residual = tensors.get("bias"), tensors.get("residual")
    if bias:
        bias = replace(bias, shape=out.tensor.shape, strides=(0, bias.strides[0], *(0,) * len(out.start)))
    return Destination(problem, out, alike(bias) if bias else None, alike(residual) if residual else None)


def whole_result(problem: Conv, tensors: Tensors) -> Destination:
    return _destination(problem, tensors, _cells(tensors[problem.result], 1))


def phase_contraction(problem: Conv, tensors: Tensors, parts: tuple[Phases, ...]) -> Contraction:
    x, w, y = tensors["x"], tensors["w"], tensors["y"]
    groups, window, ones = problem.groups, problem.window, (1,) * len(parts)
    m = Dimension.of(problem.batch, tuple(len(part.q) for part in parts), plain_last=False)
    n = Dimension.of(problem.channels, tuple(len(part.first) for part in parts), x.channels_innermost)
    k = Dimension.of(problem.filters, tuple(part.steps for part in parts), plain_last=True)
    q, first, position_steps, tap_steps = zip(
        *((part.q.start, part.first.start, -part.position_step, part.tap_step) for part in parts)
    )
    strides, dilations = zip(*((axis.stride, axis.dilation) for axis in window))
    start = tuple(a * axis.stride + b * axis.dilation - axis.before for a, b, axis in zip(q, first, window))
    # Strided phases differ in their taps and in whether they reach an edge, but share one kernel.
    strided = any(min(axis.stride, axis.taps) > 1 for axis in window)
    k = replace(k, order=IndexOrder.plain_last) if strided else k
    source, out = (
        _activation(y, groups, m, k, q, ones, position_steps),
        _activation(x, groups, m, n, start, strides, dilations),
    )
    return Contraction(
        source.guarded if strided else source,
        _weights(w, groups, k, n, first, tap_steps).transposed,
        _destination(problem, tensors, out.guarded if strided else out),
    )


def contractions(problem: Conv, tensors: Tensors, *, merge_phases: bool = True) -> list[Contraction]:
    """They write different elements of the result; an input gradient's may leave some unwritten."""
    if problem.direction is Pass.backward_input:
        parts = product(*(phases(axis, merged=merge_phases) for axis in problem.window))
        return [phase_contraction(problem, tensors, part) for part in parts]
    x, w, y = tensors["x"], tensors["w"], tensors["y"]
    patches = windows(x, problem.groups, problem.window, x.channels_innermost)
    outputs, zeros = _cells(y, problem.groups), (0,) * len(problem.window)
    weights = _weights(w, problem.groups, outputs.columns.dimension, patches.columns.dimension, zeros, zeros)
    if problem.direction is Pass.forward:
        return [Contraction(patches, weights, _destination(problem, tensors, outputs))]
    return [Contraction(outputs.transposed, patches.transposed, Destination(problem, weights))]
