"""A product with few columns, made wider with a banded matrix.

Few columns waste a tile. So `width` neighbouring rows become the columns of one row, whose K covers all their windows,
and each column reads the filter shifted: b[shift, k] = filter[k - shift], or zero.
"""

from dataclasses import replace

from gpuconv.geometry.window import Shape, ceil_div
from gpuconv.gpu.common.contraction import Contraction
from gpuconv.gpu.common.destination import Destination
from gpuconv.gpu.common.matrix import Dimension, Matrix, Steps


def can_band(c: Contraction, axis: int) -> bool:
    """Whether the taps along a spatial axis are adjacent, and the columns have no phases on it."""
    return abs(c.a.columns.cells[axis]) == 1 and c.to.n.extents[axis] == 1


def banded(c: Contraction, width: int, axis: int) -> Contraction:
    def put(values: Shape, value: int) -> Shape:
        return tuple(value if i == axis % len(values) else old for i, old in enumerate(values))

    def redrawn(matrix: Matrix, rows: tuple[int, int], columns: tuple[int, int], shift: int = 0) -> Matrix:
        """With each side's coordinate on the axis given as (extent, cells), and `shift` added to the cell."""

        def side(steps: Steps, extent: int, cells: int) -> Steps:
            dimension = Dimension.of(steps.dimension.count, put(steps.dimension.extents, extent), plain_last=False)
            strides = put(steps.strides, cells * matrix.tensor.strides[2:][axis])
            return Steps(dimension, steps.plain, strides, put(steps.cells, cells))

        sides, start = (side(matrix.rows, *rows), side(matrix.columns, *columns)), matrix.start[axis] + shift
        moved = replace(matrix, rows=sides[0], columns=sides[1], start=put(matrix.start, start))
        return replace(moved, read_along_columns=None).guarded

    stride, forwards, tap_step = c.a.rows.cells[axis], c.a.columns.cells[axis], c.b.columns.cells[axis]
    rows, lag = ceil_div(c.to.m.extents[axis], width), (width - 1) * stride
    depth, shift = c.k.extents[axis] + lag, lag if forwards < 0 else 0

    def result(matrix: Matrix) -> Matrix:
        cells = matrix.rows.cells[axis]
        return redrawn(matrix, (rows, width * cells), (width, cells))

    bias, residual = (matrix and result(matrix) for matrix in (c.to.bias, c.to.residual))
    return Contraction(
        redrawn(c.a, (rows, width * stride), (depth, forwards), shift),
        redrawn(c.b, (width, -forwards * stride * tap_step), (depth, tap_step), -shift * tap_step),
        Destination(c.to.problem, result(c.to.out), bias, residual),
        banded=True,
    )
