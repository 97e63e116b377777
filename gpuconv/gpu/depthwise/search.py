"""Finds the tile with the best estimate. Tile sizes are run-time values, so the choice never costs a compile."""

from collections.abc import Iterable, Iterator
from heapq import nsmallest
from itertools import product
from math import gcd, inf, prod

from gpuconv.geometry.window import Shape, ceil_div
from gpuconv.gpu.depthwise.estimate import seconds
from gpuconv.gpu.depthwise.layer import Layer
from gpuconv.gpu.depthwise.scheme import MOST_THREADS, Scheme
from gpuconv.gpu.depthwise.tiling import Tiling
from gpuconv.gpu.device import Device

_MOST_WARP_SUBTILES = 32
_MOST_STEPS = 32
_WALKED_SHAPES = 8  # of tiles, for which every length of a walk is tried
_FINALISTS = 24  # whose bank conflicts are worked out


def _even_cuts(extent: int, most: int, multiple: int = 1) -> list[int]:
    """Lengths that cut `extent` into nearly equal parts, about one for each power of two."""
    units, powers = ceil_div(extent, multiple), (2**i for i in range(most.bit_length()))
    return sorted({multiple * ceil_div(units, ceil_div(units, power)) for power in powers})


def _channel_counts(layer: Layer, scheme: Scheme) -> list[int]:
    groups = layer.problem.groups
    if scheme.filters > 1:
        counts = {min(count, ceil_div(layer.filters, scheme.filters)) for count in (8, 16, 32)}
        if groups == 1:
            return sorted(counts)
        # No tile may straddle two groups.
        return sorted({gcd(count, layer.filters // scheme.filters) for count in counts})
    return (
        [scheme.cell_channels]
        if scheme.cell_channels > 1
        else sorted({min(2**i, groups) * layer.filters for i in range(6)})
    )


def _counts(layer: Layer, scheme: Scheme) -> Iterator[Shape]:
    """Subtiles along each axis of a tile."""
    _, _, depth, rows, columns = layer.positions.shape
    most = max(_MOST_WARP_SUBTILES if scheme.on_tensor_cores else MOST_THREADS // scheme.bands_at_once(layer), 1)
    choices = (
        _channel_counts(layer, scheme),
        [1] if scheme.walk.lag else _even_cuts(depth, min(most, 8), layer.axes[0].upsample),
        _even_cuts(ceil_div(rows, scheme.rows), min(most, 16)),
        _even_cuts(ceil_div(columns, scheme.columns), most),
    )
    fitting = [counts for counts in product(*choices) if prod(counts) <= most]
    # Small blocks never win where a layer can fill large ones, unless shared memory is short.
    enough = max(map(prod, fitting), default=0) // (32 if scheme.on_tensor_cores else 5)
    return (counts for counts in fitting if prod(counts) >= enough)


def _best(count: int, tilings: Iterable[Tiling]) -> list[Tiling]:
    return nsmallest(count, (tiling for tiling in tilings if tiling.fits), key=seconds)


def _finalists(layer: Layer, scheme: Scheme, device: Device) -> list[Tiling]:
    if not scheme.walk.lag:
        return _best(_FINALISTS, (Tiling(layer, scheme, device, counts, 1) for counts in _counts(layer, scheme)))
    lengths = _even_cuts(layer.positions.shape[2], _MOST_STEPS)

    def likely(counts: Shape) -> Tiling:
        """The longest walks that leave a block for about every SM."""
        tiles = layer.positions.size / (prod(counts) * scheme.rows * scheme.columns)
        enough = (steps for steps in lengths if tiles / steps > 0.9 * device.sm_count)
        return Tiling(layer, scheme, device, counts, max(enough, default=1))

    shapes = _best(_WALKED_SHAPES, map(likely, _counts(layer, scheme)))
    return _best(
        _FINALISTS, (Tiling(layer, scheme, device, like.counts, steps) for like in shapes for steps in lengths)
    )


def best_tiling(layer: Layer, scheme: Scheme, device: Device) -> Tiling | None:
    best, least = None, inf
    for tiling in _finalists(layer, scheme, device):
        if seconds(tiling) >= least:  # padding can only add to it
            break
        tiling.pad()
        if tiling.fits and (padded := seconds(tiling)) < least:
            best, least = tiling, padded
    return best
