"""The three passes, as loops over blocks of tiles."""

from functools import lru_cache, partial
from itertools import product
from math import prod
from typing import Any

import numpy as np

from gpuconv.cpu.blocks import Arrays, Cuts, Method, Slices, at, cover, cuts
from gpuconv.cpu.conv import folding, phases, roles
from gpuconv.cpu.conv.operands import Operand, Output, has_zero_padding, operands, output
from gpuconv.cpu.replay import in_a_part, replayed
from gpuconv.cpu.tiles.axes import commuted
from gpuconv.fft.holes import counting_types
from gpuconv.fft.host import HOST
from gpuconv.fft.library import Block, Factor, Library
from gpuconv.fft.tiles import Tiles
from gpuconv.fft.tiling import Room, Tiling, tiling
from gpuconv.geometry.boxes import pieces
from gpuconv.geometry.problems import Algorithm, Conv, Pass, Problem
from gpuconv.geometry.window import Padding, Shape, Window, positions


def takes(problem: Problem) -> bool:
    """Padding that is vast and nearly all unread is left to the other algorithms, which need not go through it."""
    if not isinstance(problem, Conv) or problem.algorithm is not Algorithm.fft:
        return False
    return problem.direction is not Pass.backward_input or has_zero_padding(problem) or folding.can_run(problem)


class _Correlation:
    """A forward pass, with its tiling."""

    def __init__(self, library: Library, x: Factor, w: Factor, window: Window) -> None:
        self._library, self._x, self._w, self._window = library, x, w, window
        self._planes, dtype = (len(x.operand.array), *w.operand.array.shape[:3]), x.operand.dtype
        mark_bytes = int(x.survey.non_finite or w.survey.non_finite or not library.on_host)
        if x.survey.infinities or w.survey.infinities:
            whole, floating = counting_types(x, w, window)
            mark_bytes, dtype = whole.itemsize, np.promote_types(dtype, floating)
        self.plan = tiling(self._planes, window, dtype, Room(library.on_host, mark_bytes, in_a_part.get()))

    def run(self, y: Output, commuted: bool = False) -> None:
        """If `commuted`, the images of x are the filters of y, and the other way round."""
        members, batches, parts = _boxes(self._planes[:3], self._window, self.plan)
        for groups, filters in members:
            w, tiles = self._w.part(groups, filters), Tiles(self._library, self._window, self.plan, y.dtype)
            for images in batches:
                x = self._x.part(images, groups)
                planes = (filters, groups, images) if commuted else (images, groups, filters)
                for space in product(*parts):
                    block = Block(x, w, self._window, self.plan.cuts, space)
                    sums = self._library.sums(block, partial(tiles.sums, block))
                    y.part(*planes, *at(*space)).finish(sums.swapaxes(0, 2) if commuted and sums is not None else sums)
                    del sums  # before the next block's scratch is taken


@lru_cache(maxsize=256)
def _boxes(planes: Shape, window: Window, plan: Tiling) -> tuple[list[Slices], Slices, Cuts]:
    """The blocks of (groups, filters), those of images, and the parts of each axis of positions."""
    block = [cut.positions for cut in plan.cuts]
    block[-1] *= plan.repeats
    members = [at(*box) for box in cover(planes[1:], plan.planes[1:3])]
    return members, at(*pieces(planes[0], plan.planes[0])), cuts(positions(window), block)


def _correlate(library: Library, x: Operand, w: Operand, y: Output, window: Window) -> None:
    """The smaller operand serves as the kernel, if that is quicker."""
    in_x, in_w = library.surveys(x, w)
    plain = _Correlation(library, Factor(x, in_x), Factor(w, in_w), window)
    is_larger = prod(w.array.shape[3:]) > prod(x.array.shape[3:])
    if is_larger and all(a.mode is Padding.zeros and a.span == a.taps for a in window):
        reverse: Any = (..., *[slice(None, None, -1)] * len(window))
        image, kernel = (each._replace(array=each.array[reverse].swapaxes(0, 1)) for each in (w, x))
        factors = Factor(image, in_w.swapped), Factor(kernel, in_x.swapped)
        turned = _Correlation(library, *factors, tuple(map(commuted, window)))
        if turned.plan.cost < plain.plan.cost:
            return turned.run(y, commuted=True)
    return plain.run(y)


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


@lru_cache(maxsize=256)
def on_host(problem: Conv) -> Method:
    return Method("fft", replayed(partial(convolve, HOST, problem)))
