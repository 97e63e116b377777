"""The three passes, as loops over blocks of tiles."""

from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import product
from math import prod
from typing import Any

from gpuconv.cpu.blocks import Arrays, Cuts, Slices, at, cover, cuts
from gpuconv.cpu.conv import folding, phases, roles
from gpuconv.cpu.conv.operands import Operand, Output, has_zero_padding, operands, output
from gpuconv.cpu.tiles.axes import commuted
from gpuconv.fft import nans
from gpuconv.fft.library import Library
from gpuconv.fft.tiles import Tiles
from gpuconv.fft.tiling import Tiling, tiling
from gpuconv.fft.values import Survey, counting_codes, finite, restore, scale, survey
from gpuconv.geometry.boxes import Box, pieces
from gpuconv.geometry.dtypes import FLOAT32, FLOAT64, DType
from gpuconv.geometry.problems import Algorithm, Conv, Pass, Problem
from gpuconv.geometry.window import Padding, Shape, Window, positions, sizes, taps

_COUNTABLE = 1 << 17  # terms, up to which float32 transforms count them to well within a half


def takes(problem: Problem) -> bool:
    """Padding that is vast and nearly all unread is left to the other algorithms, which need not go through it."""
    if not isinstance(problem, Conv) or problem.algorithm is not Algorithm.fft:
        return False
    return problem.direction is not Pass.backward_input or has_zero_padding(problem) or folding.can_run(problem)


def _counting_type(channels: int, window: Window) -> DType:
    return FLOAT32 if channels * prod(taps(window)) <= _COUNTABLE else FLOAT64


def _counts(library: Library, in_x: Survey, in_w: Survey) -> bool:
    """Whether the terms that are not finite must be counted; see `values`."""
    return in_x.infinite or in_w.infinite or (not library.on_host and (in_x.non_finite or in_w.non_finite))


def _tiling(library: Library, x: Operand, w: Operand, window: Window) -> Tiling:
    itemsize, counting = x.dtype.itemsize, _counting_type(x.array.shape[2], window)
    if counting.itemsize > itemsize and _counts(library, *[survey(library, each.array, each.dtype) for each in (x, w)]):
        itemsize = counting.itemsize
    return tiling((len(x.array), *w.array.shape[:3]), window, itemsize, library.on_host)


def _sums(library: Library, tiles: Tiles, x: Operand, space: Box, in_x: Survey, in_w: Survey, counting: DType) -> Any:
    codes = [(finite if in_x.non_finite else None, finite if in_w.non_finite else None)]
    if (sums := tiles.sums(x, space, codes, in_x.shifts)) is None:
        return None
    if in_x.shifts is not None or in_w.shifts is not None:
        of_images = 0 if in_x.shifts is None else in_x.shifts[:, :, None]
        scale(library.xp, sums, of_images + (0 if in_w.shifts is None else in_w.shifts[None]))
    if _counts(library, in_x, in_w):
        restore(library.xp, sums, *[tiles.sums(x, space, c, counting=counting) for c in counting_codes(in_x, in_w)])
    return sums


@lru_cache(maxsize=256)
def _boxes(planes: Shape, window: Window, plan: Tiling) -> tuple[list[Slices], Slices, Cuts]:
    """The blocks of (groups, filters), those of images, and the parts of each axis of positions."""
    block = [cut.positions for cut in plan.cuts]
    block[-1] *= plan.repeats
    members = [at(*box) for box in cover(planes[1:], plan.planes[1:3])]
    return members, at(*pieces(planes[0], plan.planes[0])), cuts(positions(window), block)


def _blocks(library: Library, x: Operand, w: Operand, window: Window, plan: Tiling) -> Iterator[tuple[Slices, Any]]:
    """Boxes of the result, and their sums."""
    counting = _counting_type(x.array.shape[2], window)
    members, batches, parts = _boxes((len(x.array), *w.array.shape[:2]), window, plan)
    for groups, filters in members:
        weight = w.part(groups, filters)
        in_w = survey(library, weight.array, w.dtype)
        tiles = Tiles(library, weight, in_w.shifts, window, plan)
        for images in batches:
            inputs = x.part(images, groups)
            in_x = survey(library, inputs.array, x.dtype)
            for space in product(*parts):
                sums = _sums(library, tiles, inputs, space, in_x, in_w, counting)
                if (in_x.non_finite or in_w.non_finite) and sums is not None and not _counts(library, in_x, in_w):
                    holed = (
                        each.array if found.non_finite else None for each, found in ((inputs, in_x), (weight, in_w))
                    )
                    nans.restore(sums, next(holed), next(holed), window, plan.cuts, space)
                yield (images, groups, filters, *at(*space)), sums
                del sums


def _correlate(library: Library, x: Operand, w: Operand, y: Output, window: Window) -> None:
    """The smaller operand serves as the kernel, if that is quicker."""
    plan = _tiling(library, x, w, window)
    if prod(taps(window)) > prod(sizes(window)) and all(a.mode is Padding.zeros and a.span == a.taps for a in window):
        reverse: Any = (..., *[slice(None, None, -1)] * len(window))
        image, kernel = (each._replace(array=each.array[reverse].swapaxes(0, 1)) for each in (w, x))
        turned = tuple(map(commuted, window))
        if (other := _tiling(library, image, kernel, turned)).cost < plan.cost:
            for box, sums in _blocks(library, image, kernel, turned, other):
                y.part(*box[2::-1], *box[3:]).finish(None if sums is None else sums.swapaxes(0, 2))
                del sums
            return
    for box, sums in _blocks(library, x, w, window, plan):
        y.part(*box).finish(sums)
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
