"""Long filters with few outputs, as a GEMM against a banded matrix.

A product with one column wastes a tile. So `width` neighbouring rows become the columns of one row, whose K covers
all their windows, and each column reads the filter shifted: b[shift, k] = filter[k - shift], or zero.
"""

from collections.abc import Iterator
from dataclasses import replace

from gpuconv.geometry.dtypes import FLOAT64
from gpuconv.geometry.problems import Algorithm, Conv, Pass
from gpuconv.geometry.window import ceil_div
from gpuconv.gpu.common.contraction import Contraction, contractions
from gpuconv.gpu.common.destination import Destination
from gpuconv.gpu.common.matrix import Dimension, Matrix, Steps
from gpuconv.gpu.common.no_terms import unreached
from gpuconv.gpu.device import Device, Unit
from gpuconv.gpu.gemm import tiles
from gpuconv.gpu.gemm.algorithms import with_engine
from gpuconv.gpu.plan import Plan
from gpuconv.gpu.tensor import Tensors

_FEWEST_TAPS, _MOST_COLUMNS = 32, 8


def _with_last(steps: Steps, matrix: Matrix, extent: int, cells: int) -> Steps:
    """`steps` with a new last spatial coordinate."""
    old = steps.dimension
    dimension = Dimension.of(old.count, (*old.extents[:-1], extent), plain_last=False)
    return Steps(
        dimension, steps.plain, (*steps.strides[:-1], cells * matrix.tensor.strides[-1]), (*steps.cells[:-1], cells)
    )


def _redrawn(matrix: Matrix, rows: tuple[int, int], columns: tuple[int, int], shift: int = 0) -> Matrix:
    """With each side's last coordinate given as (extent, cells), and `shift` added to the last cell."""
    return replace(
        matrix,
        rows=_with_last(matrix.rows, matrix, *rows),
        columns=_with_last(matrix.columns, matrix, *columns),
        start=(*matrix.start[:-1], matrix.start[-1] + shift),
        read_along_columns=None,
    ).guarded


def _banded(c: Contraction, width: int) -> Contraction:
    stride, forwards, tap_step = c.a.rows.cells[-1], c.a.columns.cells[-1], c.b.columns.cells[-1]
    rows, lag = ceil_div(c.to.m.extents[-1], width), (width - 1) * stride
    depth, shift = c.k.extents[-1] + lag, lag if forwards < 0 else 0

    def result(matrix: Matrix) -> Matrix:
        cells = matrix.rows.cells[-1]
        return _redrawn(matrix, (rows, width * cells), (width, cells))

    bias, residual = (matrix and result(matrix) for matrix in (c.to.bias, c.to.residual))
    return Contraction(
        _redrawn(c.a, (rows, width * stride), (depth, forwards), shift),
        _redrawn(c.b, (width, -forwards * stride * tap_step), (depth, tap_step), -shift * tap_step),
        Destination(c.to.problem, result(c.to.out), bias, residual),
        banded=True,
    )


def _suits(c: Contraction) -> bool:
    return (
        abs(c.a.columns.cells[-1]) == 1
        and c.to.n.extents[-1] == 1
        and c.to.n.size <= _MOST_COLUMNS
        and c.k.extents[-1] >= _FEWEST_TAPS * c.a.rows.cells[-1]
        and c.to.m.extents[-1] >= _FEWEST_TAPS
    )


def plans(problem: Conv, tensors: Tensors, device: Device) -> Iterator[Plan]:
    # Without the speed of tensor cores, gpu/fir is as quick, and NaNs do not slow it down.
    has_mma64 = problem.dtype == FLOAT64 and device.multiply_adds(Unit.mma64) > device.multiply_adds(Unit.fma64)
    if not (tiles.has_narrow_operands(problem) or has_mma64) or problem.window[-1].taps < _FEWEST_TAPS:
        return
    parts = contractions(problem, tensors)
    if problem.direction is Pass.backward_weight:
        # It is a correlation too, of x with y, whose rows are the taps.
        parts = [c.swapped for c in parts]
    if not parts or not all(map(_suits, parts)):
        return
    longest = max(parts, key=lambda c: c.k.size)
    narrow = problem.direction is Pass.backward_weight or longest.to.n.size > 2 or problem.window[-1].taps < 96
    bands = [_banded(c, 32 if narrow else 64) for c in parts]
    start = replace(unreached(problem, tensors, device), label=", banded")
    for engine in tiles.engines(bands[parts.index(longest)], device):
        yield from with_engine(start, bands, engine, Algorithm.implicit_gemm, device)
