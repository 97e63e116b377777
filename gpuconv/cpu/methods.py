"""The table of methods, and the choice of one for each problem."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from types import ModuleType
from typing import NamedTuple

from gpuconv.cpu import columns, extended
from gpuconv.cpu.blocks import Arrays, Method
from gpuconv.cpu.conv import (
    bands,
    col2im,
    flat_col2im,
    flat_im2col,
    folding,
    gradient_choice,
    im2col,
    lattices,
    merged_phases,
    parts,
    phases,
    polyphase,
    roles,
    toeplitz,
    trimming,
)
from gpuconv.cpu.conv.operands import Fill, Operand, Output, operands, output
from gpuconv.cpu.pooling import average, average_gradient, maximum, maximum_gradient
from gpuconv.cpu.pooling.unpool import unpool
from gpuconv.cpu.replay import assign, replayed
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.problems import Columns, Conv, Pass, Pool, Problem, Reduction, Resampling, Unpool
from gpuconv.geometry.window import Shape, Window


def _always(_: Conv) -> bool:
    return True


class ConvMethod(NamedTuple):
    name: str
    passes: Mapping[Pass, Fill]
    can_run: Callable[[Conv], bool] = _always  # accurately, and within the bound on scratch
    pays: Callable[[Conv], bool] = _always  # it is quicker than the methods after it


def _correlate(x: Operand, w: Operand, y: Output, window: Window) -> None:
    """A forward pass within another method, by whichever method suits it."""
    _inner_pass(Pass.forward, len(x.array), w.array.shape, window, y.dtype)(x, w, y, window)


def _weight_gradient(y: Operand, x: Operand, w: Output, window: Window) -> None:
    _inner_pass(Pass.backward_weight, len(x.array), w.array.shape, window, w.dtype)(y, x, w, window)


def _zero_padded_gradient(y: Operand, w: Operand, x: Output, window: Window) -> None:
    _inner_pass(Pass.backward_input, len(y.array), w.array.shape, window, x.dtype)(y, w, x, window)


def _correlations(name: str, module: ModuleType) -> ConvMethod:
    passes = {Pass.forward: module.correlate, Pass.backward_weight: module.weight_gradient}
    return ConvMethod(name, passes, module.can_run, module.pays)


def _if_quickest(name: str, module: ModuleType, fill: Fill) -> ConvMethod:
    return ConvMethod(name, {Pass.backward_input: fill}, module.can_run, partial(gradient_choice.pays, module))


_FOLDED = {Pass.backward_input: partial(folding.input_gradient, _zero_padded_gradient)}
_TRIMMED = {
    Pass.forward: partial(trimming.correlate, _correlate),
    Pass.backward_weight: partial(trimming.weight_gradient, _weight_gradient),
}
_EXCHANGED = {
    Pass.forward: partial(roles.correlate_as_gradient, _weight_gradient),
    Pass.backward_weight: partial(roles.gradient_as_correlation, _correlate),
}
_POLYPHASE = {Pass.forward: polyphase.correlate, Pass.backward_input: polyphase.input_gradient}
_IN_ROWS = {
    Pass.forward: partial(lattices.correlate, _correlate),
    Pass.backward_weight: partial(lattices.weight_gradient, _weight_gradient),
}
_IN_PARTS = {
    Pass.forward: partial(parts.correlate, _correlate),
    Pass.backward_weight: partial(parts.weight_gradient, _weight_gradient),
}

# The first that has the pass, can run and pays is chosen.
CONV_METHODS = (
    ConvMethod("kernel trimmed", _TRIMMED, trimming.can_run, trimming.pays),
    ConvMethod(
        "input as kernel", {Pass.forward: partial(roles.commute, _correlate)}, roles.can_commute, roles.commuting_pays
    ),
    ConvMethod("positions as taps", _EXCHANGED, roles.can_exchange, roles.exchanging_pays),
    ConvMethod("polyphase", _POLYPHASE, polyphase.can_run, polyphase.pays),
    ConvMethod("dilation as rows", _IN_ROWS, lattices.can_run, lattices.pays),
    _correlations("Toeplitz", toeplitz),
    ConvMethod("kernel in parts", _IN_PARTS, parts.can_run, parts.pays),
    _correlations("flat im2col", flat_im2col),
    _correlations("bands", bands),
    ConvMethod("im2col", {Pass.forward: im2col.correlate, Pass.backward_weight: im2col.weight_gradient}),
    _if_quickest("flat col2im", flat_col2im, flat_col2im.input_gradient),
    _if_quickest("merged phases", merged_phases, partial(merged_phases.input_gradient, _correlate)),
    _if_quickest("phases", phases, partial(phases.input_gradient, _correlate)),
    ConvMethod("padding folded", _FOLDED, folding.can_run),
    ConvMethod("col2im", {Pass.backward_input: col2im.input_gradient}),
)


def _conv_method(problem: Conv) -> ConvMethod:
    return next(m for m in CONV_METHODS if problem.direction in m.passes and m.can_run(problem) and m.pays(problem))


@lru_cache(maxsize=256)
def _inner_pass(direction: Pass, batch: int, weight: Shape, window: Window, dtype: DType) -> Fill:
    groups, filters, channels = weight[:3]
    return _conv_method(Conv(direction, batch, groups, channels, filters, window, dtype)).passes[direction]


def _convolve(problem: Conv, fill: Fill, arrays: Arrays) -> None:
    if not problem.batch:  # a weight gradient is then a sum of nothing
        assign(arrays[problem.result], 0)
        return
    first, second = operands(problem, arrays)
    fill(first, second, output(problem, arrays), problem.window)


@lru_cache(maxsize=256)
def choose(problem: Problem, integer_result: bool = False) -> Method:
    if isinstance(problem, Conv | Pool) and extended.is_needed(problem, integer_result):
        tiled = partial(extended.forward, choose, problem)
        return Method("plain problems on padded tiles", replayed(tiled) if isinstance(problem, Conv) else tiled)
    if isinstance(problem, Conv):
        chosen = _conv_method(problem)
        fill = chosen.passes[problem.direction]
        run = partial(_convolve, problem, fill)
        return Method(f"{chosen.name}, on BLAS", run if fill is col2im.input_gradient else replayed(run))
    if isinstance(problem, Resampling):
        return Method("polyphase, on BLAS", replayed(partial(polyphase.resample, problem)))
    if isinstance(problem, Unpool):
        return Method("scatter by index", unpool)
    if isinstance(problem, Columns):
        copy = columns.col2im if problem.backward else columns.im2col
        return Method(f"{copy.__name__}, in blocks", partial(copy, problem))
    if problem.reduction is Reduction.avg:
        name, pool = "separable sums", average_gradient.backward if problem.backward else average.forward
    elif problem.backward:
        name, pool = "scatter to each window's maximum", maximum_gradient.backward
    else:
        name, pool = "separable maxima", maximum.forward
    return Method(name, replayed(partial(pool, problem)))


def method(problem: Problem) -> str:
    """How the backend goes about it, in a few words."""
    return choose(problem).name
