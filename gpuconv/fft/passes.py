"""The three passes, as loops over blocks of tiles."""

from functools import lru_cache, partial
from itertools import product
from math import prod
from typing import Any

from gpuconv.cpu.blocks import Arrays, Cuts, Method, Slices, at, cover, cuts
from gpuconv.cpu.conv import folding, phases, roles
from gpuconv.cpu.conv.operands import Operand, Output, has_zero_padding, operands, output
from gpuconv.cpu.replay import in_a_part, replayed
from gpuconv.cpu.tiles.axes import commuted
from gpuconv.fft import nans
from gpuconv.fft.library import HOST, Library
from gpuconv.fft.tiles import Tiles
from gpuconv.fft.tiling import Room, Tiling, tiling
from gpuconv.fft.values import Code, Survey, counting_codes, restore, scale, survey
from gpuconv.geometry.boxes import Box, pieces
from gpuconv.geometry.dtypes import FLOAT32, FLOAT64
from gpuconv.geometry.problems import Algorithm, Conv, Pass, Problem
from gpuconv.geometry.window import Padding, Shape, Window, positions

_COUNTABLE = 1 << 17  # terms, up to which float32 transforms count them to well within a half


def takes(problem: Problem) -> bool:
    """Padding that is vast and nearly all unread is left to the other algorithms, which need not go through it."""
    if not isinstance(problem, Conv) or problem.algorithm is not Algorithm.fft:
        return False
    return problem.direction is not Pass.backward_input or has_zero_padding(problem) or folding.can_run(problem)


class _Correlation:
    """A forward pass, with its tiling."""

    def __init__(self, library: Library, x: Operand, w: Operand, window: Window, in_x: Survey, in_w: Survey) -> None:
        self._library, self._x, self._w, self._window, self._in_x, self._in_w = library, x, w, window, in_x, in_w
        self._has_holes, self._counting, itemsize = in_x.non_finite or in_w.non_finite, None, x.dtype.itemsize
        if library.on_host and (in_x.infinite or in_w.infinite):
            self._counting = FLOAT32 if prod(w.array.shape[2:]) <= _COUNTABLE else FLOAT64
            itemsize = max(itemsize, self._counting.itemsize)
        room = Room(library.on_host, self._has_holes, in_a_part.get())
        self.plan = tiling((len(x.array), *w.array.shape[:3]), window, itemsize, room)

    def _sums(self, tiles: Tiles, x: Operand, w: Operand, in_x: Survey, in_w: Survey, space: Box) -> Any:
        library = self._library
        codes = [(Code.finite if in_x.non_finite else None, Code.finite if in_w.non_finite else None)]
        if (sums := tiles.sums(x, space, codes, in_x.shifts)) is None:
            return None
        if in_x.shifts is not None or in_w.shifts is not None:
            of_images = 0 if in_x.shifts is None else in_x.shifts[:, :, None]
            scale(library, sums, of_images + (0 if in_w.shifts is None else in_w.shifts[None]), 1)
        if self._counting is not None:
            counts = (tiles.sums(x, space, pairs, counting=self._counting) for pairs in counting_codes(in_x, in_w))
            restore(sums, *counts)
        elif self._has_holes and library.kernels:
            library.kernels.repair(sums, x.array, w.array, self._window, self.plan.cuts, space, tiles.found)
        elif self._has_holes:
            holed = x.array if in_x.non_finite else None, w.array if in_w.non_finite else None
            nans.restore(sums, *holed, self._window, self.plan.cuts, space)
        return sums

    def run(self, y: Output, commuted: bool = False) -> None:
        """If `commuted`, the images of x are the filters of y, and the other way round."""
        members, batches, parts = _boxes(self._x.array.shape[:1] + self._w.array.shape[:2], self._window, self.plan)
        for groups, filters in members:
            w, in_w = self._w.part(groups, filters), self._in_w.part(groups, filters)
            tiles = Tiles(self._library, w, in_w.shifts, self._window, self.plan)
            for images in batches:
                x, in_x = self._x.part(images, groups), self._in_x.part(images, groups)
                planes = (filters, groups, images) if commuted else (images, groups, filters)
                for space in product(*parts):
                    sums = self._sums(tiles, x, w, in_x, in_w, space)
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
    in_x, in_w = survey(library, x.array, x.dtype), survey(library, w.array, w.dtype)
    plain = _Correlation(library, x, w, window, in_x, in_w)
    is_larger = prod(w.array.shape[3:]) > prod(x.array.shape[3:])
    if is_larger and all(a.mode is Padding.zeros and a.span == a.taps for a in window):
        reverse: Any = (..., *[slice(None, None, -1)] * len(window))
        image, kernel = (each._replace(array=each.array[reverse].swapaxes(0, 1)) for each in (w, x))
        turned = _Correlation(library, image, kernel, tuple(map(commuted, window)), in_w.swapped, in_x.swapped)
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
