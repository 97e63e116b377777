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
    im2col,
    lattices,
    merged_phases,
    parts,
    phases,
    polyphase,
    roles,
    toeplitz,
)
from gpuconv.cpu.conv.operands import Fill, Operand, Output, operands, output
from gpuconv.cpu.pooling import average, average_gradient, maximum, maximum_gradient
from gpuconv.cpu.pooling.unpool import unpool
from gpuconv.cpu.replay import refuse, replayed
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


def _input_gradient(name: str, fill: Fill, *conditions: Callable[[Conv], bool]) -> ConvMethod:
    return ConvMethod(name, {Pass.backward_input: fill}, *conditions)


_by_phases = partial(phases.input_gradient, _correlate)
_by_merged_phases = partial(merged_phases.input_gradient, _correlate)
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
    ConvMethod(
        "input as kernel", {Pass.forward: partial(roles.commute, _correlate)}, roles.can_commute, roles.commuting_pays
    ),
    ConvMethod("positions as taps", _EXCHANGED, roles.can_exchange, roles.exchanging_pays),
    ConvMethod("polyphase", _POLYPHASE, polyphase.can_run, polyphase.pays),
    ConvMethod("dilation as rows", _IN_ROWS, lattices.can_run, lattices.pays),
    _correlations("Toeplitz", toeplitz),
    _correlations("flat im2col", flat_im2col),
    _correlations("bands", bands),
    ConvMethod("kernel in parts", _IN_PARTS, parts.can_run, parts.pays),
    ConvMethod("im2col", {Pass.forward: im2col.correlate, Pass.backward_weight: im2col.weight_gradient}),
    _input_gradient("flat col2im", flat_col2im.input_gradient, flat_col2im.can_run, flat_col2im.pays),
    _input_gradient("merged phases", _by_merged_phases, merged_phases.can_run, merged_phases.pays),
    _input_gradient("phases", _by_phases, phases.can_run, phases.pays),
    _input_gradient("padding folded", partial(folding.input_gradient, _zero_padded_gradient), folding.can_run),
    _input_gradient("col2im", col2im.input_gradient),
)


_REPLAYABLE = {  # see `replay`
    *("input as kernel", "positions as taps", "polyphase", "dilation as rows", "Toeplitz", "kernel in parts"),
    *("flat im2col", "bands", "im2col", "flat col2im", "phases", "merged phases", "padding folded"),
}


def _conv_method(problem: Conv) -> ConvMethod:
    return next(m for m in CONV_METHODS if problem.direction in m.passes and m.can_run(problem) and m.pays(problem))


@lru_cache(maxsize=256)
def _inner_pass(direction: Pass, batch: int, weight: Shape, window: Window, dtype: DType) -> Fill:
    groups, filters, channels = weight[:3]
    chosen = _conv_method(Conv(direction, batch, groups, channels, filters, window, dtype))
    return chosen.passes[direction] if chosen.name in _REPLAYABLE else partial(_unrecorded, chosen.passes[direction])


def _unrecorded(fill: Fill, first: Operand, second: Operand, result: Output, window: Window) -> None:
    refuse()
    fill(first, second, result, window)


def _convolve(problem: Conv, fill: Fill, arrays: Arrays) -> None:
    first, second = operands(problem, arrays)
    fill(first, second, output(problem, arrays), problem.window)


@lru_cache(maxsize=256)
def choose(problem: Problem, integer_result: bool = False) -> Method:
    if isinstance(problem, Conv | Pool) and extended.is_needed(problem, integer_result):
        tiled = partial(extended.forward, choose, problem)
        return Method("plain problems on padded tiles", replayed(tiled) if isinstance(problem, Conv) else tiled)
    if isinstance(problem, Conv):
        chosen = _conv_method(problem)
        name, fill = f"{chosen.name}, on BLAS", chosen.passes[problem.direction]
        if chosen.name in _REPLAYABLE:
            return Method(name, replayed(partial(_convolve, problem, fill)))
        return Method(name, partial(_convolve, problem, partial(_unrecorded, fill)))
    if isinstance(problem, Resampling):
        return Method("polyphase, on BLAS", replayed(partial(polyphase.resample, problem)))
    if isinstance(problem, Unpool):
        return Method("scatter by index", unpool)
    if isinstance(problem, Columns):
        run = columns.col2im if problem.backward else columns.im2col
        return Method(f"{run.__name__}, in blocks", partial(run, problem))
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
