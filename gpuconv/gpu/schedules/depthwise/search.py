"""Finds the tile with the best estimate. Tile sizes are run-time values, so the choice never costs a compile."""

from collections.abc import Iterator
from heapq import nsmallest
from itertools import product
from math import inf, prod

from gpuconv.geometry.window import Shape, ceil_div
from gpuconv.gpu.card import Card
from gpuconv.gpu.schedules.depthwise.layer import Layer
from gpuconv.gpu.schedules.depthwise.scheme import MOST_THREADS, Scheme
from gpuconv.gpu.schedules.depthwise.tiling import Tiling

_MOST_WARP_PATCHES = 32
_MOST_STEPS = 32
_FINALISTS = 24  # whose bank conflicts are worked out


def _even_cuts(extent: int, most: int, multiple: int = 1) -> list[int]:
    """Lengths that cut `extent` into nearly equal parts, about one for each power of two."""
    units, powers = ceil_div(extent, multiple), (2**i for i in range(most.bit_length()))
    return sorted({multiple * ceil_div(units, ceil_div(units, power)) for power in powers})


def _counts(layer: Layer, scheme: Scheme) -> Iterator[Shape]:
    """Patches along each axis of a tile."""
    _, _, depth, rows, columns = layer.positions.shape
    bands = layer.filter_rows // scheme.band if layer.is_gradient else 1
    most = max(_MOST_WARP_PATCHES if scheme.by_warps else MOST_THREADS // bands, 1)
    groups = {min(2**i, layer.problem.groups) for i in range(6)}
    choices = (
        [scheme.lanes] if scheme.lanes > 1 else sorted(count * layer.filters for count in groups),
        _even_cuts(depth, min(most, 8), layer.sweeps[0].spread) if scheme.ring == 1 else [1],
        _even_cuts(ceil_div(rows, scheme.rows), min(most, 16)),
        _even_cuts(ceil_div(columns, scheme.columns), most),
    )
    fitting = [counts for counts in product(*choices) if prod(counts) <= most]
    # Small blocks never win where a layer can fill large ones, unless shared memory is short.
    enough = max(map(prod, fitting), default=0) // (32 if scheme.by_warps else 5)
    return (counts for counts in fitting if prod(counts) >= enough)


def best_tiling(layer: Layer, scheme: Scheme, card: Card) -> Tiling | None:
    walks = _even_cuts(layer.positions.shape[2], _MOST_STEPS) if scheme.ring > 1 else [1]
    tilings = (Tiling(layer, scheme, card, counts, steps) for counts in _counts(layer, scheme) for steps in walks)
    best, least = None, inf
    for tiling in nsmallest(_FINALISTS, (tiling for tiling in tilings if tiling.fits), key=Tiling.seconds):
        if tiling.seconds() >= least:  # padding can only add to it
            break
        tiling.pad()
        if tiling.fits and tiling.seconds() < least:
            best, least = tiling, tiling.seconds()
    return best
