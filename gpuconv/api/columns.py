"""Windows as the columns of a matrix, and back."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import SupportsIndex

from gpuconv.api.public import public
from gpuconv.arguments.call import Call, Request, Result, Spec
from gpuconv.arguments.layout import Layout, expect_shape, find_layout, in_order
from gpuconv.arguments.normalisation import Ints, PaddingLike, integers, whole_shape
from gpuconv.arguments.options import PoolOptions
from gpuconv.arguments.promotion import inexact
from gpuconv.arguments.windows import sliding_window
from gpuconv.geometry.dtypes import Array
from gpuconv.geometry.problems import Columns
from gpuconv.geometry.window import Shape, positions


def _columns(request: Request, backward: bool, name: str, shape: Shape) -> tuple[Columns, Layout, Shape]:
    options = request.options
    layout = find_layout(request.operation.name, None, name, shape, options.channels_last)
    batch, channels, sizes = layout.split(name, shape)
    taps = integers("kernel_size", options.kernel_size, layout.rank)
    window = sliding_window(sizes, taps, options.stride, options.padding, options.dilation)
    matrix = (batch, channels * prod(taps), prod(positions(window)))
    return Columns(backward, batch, channels, window), layout, matrix


def _check_im2col(request: Request, x: Spec) -> Call:
    problem, layout, matrix = _columns(request, False, "x", x.shape)
    return Call(problem, (layout.operand("x"),), (Result(in_order("columns", 3), matrix, x.dtype),))


def _check_col2im(request: Request, columns: Spec) -> Call:
    shape = whole_shape("input_shape", request.options.input_shape)
    problem, layout, matrix = _columns(request, True, "input_shape", shape)
    expect_shape("columns", columns.shape, matrix, "the shape that im2col gives")
    return Call(problem, (in_order("columns", 3),), (layout.result("x", shape, inexact(columns.dtype), None),))


@public(_check_im2col, "x")
def im2col(
    x: Array,
    kernel_size: Ints,
    stride: Ints = 1,
    padding: PaddingLike = 0,
    dilation: Ints = 1,
    *,
    channels_last: bool | None = None,
    out: Array | None = None,
    backend: str | None = None,
) -> Array:
    """Each window of x as a column: the result is (N, C * prod(kernel_size), positions), in x's dtype."""
    return (x,), PoolOptions(kernel_size, stride, padding, dilation, channels_last), out, backend


@public(_check_col2im, "columns")
def col2im(
    columns: Array,
    input_shape: Sequence[SupportsIndex],
    kernel_size: Ints,
    stride: Ints = 1,
    padding: PaddingLike = 0,
    dilation: Ints = 1,
    *,
    channels_last: bool | None = None,
    out: Array | None = None,
    backend: str | None = None,
) -> Array:
    """The adjoint of `im2col`: adds each column back onto its window."""
    options = PoolOptions(kernel_size, stride, padding, dilation, channels_last, input_shape=input_shape)
    return (columns,), options, out, backend
