"""Cuts a chain's result into slabs, so that the arrays between its stages stay small.

The first stage reads the input where it lies, so a cut along its axis repeats no work. Along a later stage's axis, the
stages before it must compute its halo too.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from gpuconv.cpu.blocks import Slices, at, cover, fit, halved, within
from gpuconv.cpu.tiles.axes import tile_axis
from gpuconv.geometry.boxes import Box
from gpuconv.geometry.dtypes import Array
from gpuconv.geometry.filters import Chain, Reach
from gpuconv.geometry.window import Axis, Padding, Shape
from gpuconv.gpu.runtime.gpu_status import runtime
from gpuconv.ndimage.merging import common_window
from gpuconv.ndimage.stages import empty_like

_THIN = 8  # results along the first stage's axis, below which its passes are slow


def _fit(shape: Shape, least: Sequence[int], cells: int) -> Shape:
    """Cuts the leading axes first, but none below its `least` length."""
    return tuple(map(max, least, fit(shape, lambda block: prod(map(max, least, block)), cells)))


def _slab_shape(chain: Chain, shape: Shape, cells: int) -> Shape:
    whole, later = common_window(chain, len(shape)), common_window(chain[1:], len(shape))
    least, halos = [], []
    for size, reach, late in zip(shape, whole, later):
        stays = reach.taps > size
        least.append(size if stays or late.taps > 1 else min(size, _THIN if reach.taps > 1 else 1))
        halos.append(size if stays else max(2 * (late.taps - 1), 1))
    block = _fit(shape, least, cells)

    def with_halos() -> int:
        return prod(n + (reach.taps - 1) * (n < size) for n, size, reach in zip(block, shape, later))

    while with_halos() > cells and any(n > halo for n, halo in zip(block, halos)):
        block = halved(block, halos)
    return block


def _cells(size: int, reach: Reach, part: range) -> range:
    """That these windows read. Those of a cut axis may lie beyond its edges, unless the padding is a constant."""
    if len(part) == size:
        return part
    start, stop = part.start - reach.before, part.stop + reach.after
    return range(max(start, 0), min(stop, size)) if reach.mode is Padding.zeros else range(start, stop)


def _extended(x: Array, window: Sequence[Reach], box: Box) -> Array:
    """A view, or a copy if the box passes an edge."""
    if all(run.start >= 0 and run.stop <= size for run, size in zip(box, x.shape)):
        return x[at(*box)]
    tile = empty_like(x, x.dtype, tuple(map(len, box)))
    copy = np.copyto if type(x) is np.ndarray else runtime().copy
    axes = [Axis(size, 1, 1, 1, 0, 0, size, reach.mode) for size, reach in zip(x.shape, window)]
    for move in product(*[tile_axis(axis, run, range(1)).moves for axis, run in zip(axes, box)]):
        to, of = zip(*move)
        copy(tile[to], np.broadcast_to(x[of], tile[to].shape))
    return tile


class Slab(NamedTuple):
    """What a chain gives in one box."""

    chain: Chain
    shape: Shape  # of the input
    box: Box

    def region(self, done: int) -> Box:
        """The cells that are needed after so many stages."""
        return tuple(map(_cells, self.shape, common_window(self.chain[done:], len(self.shape)), self.box))

    def margins(self, done: int) -> Shape | None:
        """The cells ahead of its first result that the next stage reads, or None if it keeps its input's shape."""
        cells, results = self.region(done), self.region(done + 1)
        return None if cells == results else tuple(b.start - a.start for a, b in zip(cells, results))

    def inputs(self, x: Array, cells: int) -> Iterator[tuple[Array, Slices]]:
        """The first stage's input in parts of about so many cells, and where the results of each go."""
        region, window, taps = self.region(0), common_window(self.chain, x.ndim), self.chain[0].taps
        block = _fit(tuple(map(len, region)), [len(run) if n > 1 else 1 for run, n in zip(region, taps)], cells)
        for part in within(region, block):
            place = [slice(own.start - run.start, own.stop - run.start) for own, run in zip(part, region)]
            yield _extended(x, window, part), tuple(place)


def slabs(chain: Chain, shape: Shape, cells: int) -> Iterator[Slab]:
    """Each has about so many cells with its later stages' halos, unless those alone have more."""
    return (Slab(chain, shape, box) for box in cover(shape, _slab_shape(chain, shape, cells)))
