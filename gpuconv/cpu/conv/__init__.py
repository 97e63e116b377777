"""Chooses a method for each pass of a convolution."""

from collections.abc import Callable

from gpuconv.cpu.blocks import Arrays
from gpuconv.cpu.conv import col2im, im2col
from gpuconv.cpu.conv.operands import by_group, factor, output
from gpuconv.geometry.problems import Conv, Pass


def _forward(problem: Conv, arrays: Arrays) -> None:
    im2col.correlate(
        factor(problem, arrays, "x"), factor(problem, arrays, "w"), output(problem, arrays), problem.window
    )


def _input(problem: Conv, arrays: Arrays) -> None:
    col2im.input_gradient(
        factor(problem, arrays, "y"), factor(problem, arrays, "w"), output(problem, arrays), problem.window
    )


def _weight(problem: Conv, arrays: Arrays) -> None:
    w = by_group(arrays["w"], problem.groups, 0)
    im2col.weight_gradient(factor(problem, arrays, "x"), factor(problem, arrays, "y"), w, problem.window)


def choose(problem: Conv) -> tuple[str, Callable[[Conv, Arrays], None]]:
    if problem.direction is Pass.backward_input:
        return "col2im after BLAS, in blocks", _input
    return "im2col and BLAS, in blocks", _forward if problem.direction is Pass.forward else _weight
