"""Checks calls to im2col and col2im."""

from math import prod
from typing import Any

from gpuconv.arguments.call import Call, Result, Spec
from gpuconv.arguments.layout import Layout, expect_shape, find_layout, in_order
from gpuconv.arguments.normalisation import integers, whole_shape
from gpuconv.arguments.promotion import inexact
from gpuconv.arguments.windows import sliding_window
from gpuconv.geometry.problems import Columns
from gpuconv.geometry.window import Shape, positions


def _columns(
    function: str, backward: bool, name: str, shape: Shape, channels_last: Any, kernel_size: Any, *steps: Any
) -> tuple[Columns, Layout, Shape]:
    layout = find_layout(function, None, name, shape, channels_last)
    batch, channels, sizes = layout.split(name, shape)
    taps = integers("kernel_size", kernel_size, layout.rank)
    window = sliding_window(sizes, taps, *steps)
    matrix = (batch, channels * prod(taps), prod(positions(window)))
    return Columns(backward, batch, channels, window), layout, matrix


def im2col(function: str, _: None, x: Spec, *options: Any) -> Call:
    problem, layout, matrix = _columns(function, False, "x", x.shape, *options)
    return Call(problem, (layout.operand("x"),), (Result(in_order("columns", 3), matrix, x.dtype),))


def col2im(function: str, _: None, columns: Spec, input_shape: Any, *options: Any) -> Call:
    shape = whole_shape("input_shape", input_shape)
    problem, layout, matrix = _columns(function, True, "input_shape", shape, *options)
    expect_shape("columns", columns.shape, matrix, "the shape that im2col gives")
    return Call(problem, (in_order("columns", 3),), (layout.result("x", shape, inexact(columns.dtype), None),))
