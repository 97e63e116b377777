"""The three passes, as loops over blocks of tiles."""

from collections.abc import Iterator
from functools import partial
from math import prod
from typing import Any

from gpuconv.cpu.blocks import Arrays, at, cover
from gpuconv.cpu.conv import folding, phases, roles
from gpuconv.cpu.conv.operands import Operand, Output, has_zero_padding, operands, output
from gpuconv.cpu.tiles.axes import commuted
from gpuconv.fft.library import Library
from gpuconv.fft.tiles import Tiles
from gpuconv.fft.tiling import Tiling, tiling
from gpuconv.fft.values import Survey, counting_codes, finite, restore, scale, survey
from gpuconv.geometry.boxes import Box, pieces
from gpuconv.geometry.dtypes import FLOAT32, FLOAT64, DType
from gpuconv.geometry.problems import Algorithm, Conv, Pass, Problem
from gpuconv.geometry.window import Padding, Window, positions, sizes, taps

_COUNTABLE = 1 << 17  # terms, up to which float32 transforms count them to well within a half


def takes(problem: Problem) -> bool:
    """Padding that is vast and nearly all unread is left to the other algorithms, which need not go through it."""
    if not isinstance(problem, Conv) or problem.algorithm is not Algorithm.fft:
        return False
    return problem.direction is not Pass.backward_input or has_zero_padding(problem) or folding.can_run(problem)


def _counting_type(channels: int, window: Window) -> DType:
    return FLOAT32 if channels * prod(taps(window)) <= _COUNTABLE else FLOAT64


def _tiling(library: Library, x: Operand, w: Operand, window: Window) -> Tiling:
    itemsize, counting = x.dtype.itemsize, _counting_type(x.array.shape[2], window)
    if counting.itemsize > itemsize and any(survey(library, each.array, each.dtype).non_finite for each in (x, w)):
        itemsize = counting.itemsize
    return tiling((len(x.array), *w.array.shape[:3]), window, itemsize, library.on_host)


def _sums(library: Library, tiles: Tiles, x: Operand, space: Box, in_x: Survey, in_w: Survey, counting: DType) -> Any:
    codes = [(finite if in_x.non_finite else None, finite if in_w.non_finite else None)]
    if (sums := tiles.sums(x, space, codes, in_x.shifts)) is None:
        return None
    if in_x.shifts is not None or in_w.shifts is not None:
        of_images = 0 if in_x.shifts is None else in_x.shifts[:, :, None]
        scale(library.xp, sums, of_images + (0 if in_w.shifts is None else in_w.shifts[None]))
    if in_x.non_finite or in_w.non_finite:
        restore(library.xp, sums, *[tiles.sums(x, space, c, counting=counting) for c in counting_codes(in_x, in_w)])
    return sums


def _blocks(library: Library, x: Operand, w: Operand, window: Window, plan: Tiling) -> Iterator[tuple[Box, Any]]:
    """Boxes of the result, and their sums."""
    counting, block = _counting_type(x.array.shape[2], window), [cut.positions for cut in plan.cuts]
    block[-1] *= plan.repeats
    for groups, filters in cover(w.array.shape[:2], plan.planes[1:3]):
        weight = w.part(*at(groups, filters))
        in_w = survey(library, weight.array, w.dtype)
        tiles = Tiles(library, weight, in_w.shifts, window, plan)
        for images in pieces(len(x.array), plan.planes[0]):
            inputs = x.part(*at(images, groups))
            in_x = survey(library, inputs.array, x.dtype)
            for space in cover(positions(window), block):
                yield (images, groups, filters, *space), _sums(library, tiles, inputs, space, in_x, in_w, counting)


def _correlate(library: Library, x: Operand, w: Operand, y: Output, window: Window) -> None:
    """The smaller operand serves as the kernel, if that is quicker."""
    plan = _tiling(library, x, w, window)
    if prod(taps(window)) > prod(sizes(window)) and all(a.mode is Padding.zeros and a.span == a.taps for a in window):
        reverse: Any = (..., *[slice(None, None, -1)] * len(window))
        image, kernel = (each._replace(array=each.array[reverse].swapaxes(0, 1)) for each in (w, x))
        turned = tuple(map(commuted, window))
        if (other := _tiling(library, image, kernel, turned)).cost < plan.cost:
            for box, sums in _blocks(library, image, kernel, turned, other):
                y.part(*at(*box[2::-1], *box[3:])).finish(None if sums is None else sums.swapaxes(0, 2))
                del sums
            return
    for box, sums in _blocks(library, x, w, window, plan):
        y.part(*at(*box)).finish(sums)
        del sums  # before the next block's scratch is taken


def convolve(library: Library, problem: Conv, arrays: Arrays) -> None:
    (first, second), result = operands(problem, arrays), library.output(*output(problem, arrays))
    forward, window = partial(_correlate, library), problem.window
    if problem.direction is Pass.forward:
        forward(first, second, result, window)
    elif problem.direction is Pass.backward_weight and not problem.batch:
        result.array[...] = 0
    elif problem.direction is Pass.backward_weight:
        roles.gradient_as_correlation(forward, first, second, result, window)
    elif has_zero_padding(problem):
        phases.input_gradient(forward, first, second, result, window)
    else:
        folding.input_gradient(partial(phases.input_gradient, forward), first, second, result, window)
