"""Finds the tilings with the best estimates. Tile sizes are run-time values, so they never cost a compile."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, partial
from itertools import islice, product
from math import gcd

from gpuconv.geometry.boxes import even_length
from gpuconv.geometry.window import Shape, ceil_div, round_up
from gpuconv.gpu import cost
from gpuconv.gpu.common.matrix import SECTOR
from gpuconv.gpu.depthwise.layer import CHANNEL, Layer, inner_axis
from gpuconv.gpu.depthwise.scheme import MOST_THREADS, Scheme
from gpuconv.gpu.depthwise.tiling import Tiling
from gpuconv.gpu.depthwise.work import count_work
from gpuconv.gpu.device import Device
from gpuconv.gpu.shared_layout import best_padded

_MOST_WARP_SUBTILES = 32
_SHAPES_PER_SIZE = 2  # that are priced, of the tiles whose subtiles number about the same
_LEAN_TRAFFIC, _WASTEFUL = 1.3, 1.1  # times the arrays' bytes, and the handicap of a tiling that is not lean
_MANY_TAPS = 1024  # beyond which the arithmetic does hide any halo
LONG_SECONDS = 15e-6  # from which a leaner tiling is worth a second search
OFFERED = (2, 1, 1)  # tilings of the best scheme, of the second best, and so on
MOST_BEHIND = 1.5  # a scheme whose estimate is this many times the best is not offered


def _even_cuts(extent: int, most: int, multiple: int = 1) -> list[int]:
    """Lengths that cut `extent` into nearly equal parts, about one for each power of two."""
    units, powers = ceil_div(extent, multiple), (2**i for i in range(most.bit_length()))
    return sorted({multiple * even_length(units, power) for power in powers})


def _channel_counts(layer: Layer, scheme: Scheme) -> list[int]:
    groups = layer.problem.groups
    if scheme.filters > 1:
        counts = {min(count, ceil_div(layer.filters, scheme.filters)) for count in (8, 16, 32)}
        if groups == 1:
            return sorted(counts)
        # No tile may straddle two groups.
        return sorted({gcd(count, layer.filters // scheme.filters) for count in counts})
    if scheme.cell_channels > 1:
        return [scheme.cell_channels]
    return sorted({min(2**i, groups) * layer.filters for i in range(6)})


def _cuts(layer: Layer, scheme: Scheme, axis: int, counts: list[int]) -> Iterator[tuple[int, int, int]]:
    """Each count of subtiles along the axis, the tiles that then cover it, and the source cells that those read."""
    for count in counts:
        length = count * (scheme.filters, 1, scheme.rows, scheme.columns)[axis]
        tiles = ceil_div(layer.positions.shape[1 + axis], length)
        cells = (
            layer.sources * ceil_div(length, layer.filters) if axis == CHANNEL else layer.axes[axis - 1].cells(length)
        )
        if tiles > 1 and axis == inner_axis(layer.source):
            sector = SECTOR // layer.source.dtype.itemsize
            cells = round_up(cells, sector) if axis == CHANNEL else cells + 2 * sector
        yield count, tiles, tiles * cells


def _shapes(layer: Layer, scheme: Scheme) -> Iterable[list[Shape]]:
    """Counts of subtiles along each axis: a list for each size of block, with the least wasteful tiles first."""
    _, _, depth, rows, columns = layer.positions.shape
    bands, warp = scheme.bands_at_once(layer), 1 if scheme.on_tensor_cores else 32
    most = _MOST_WARP_SUBTILES if scheme.on_tensor_cores else max(MOST_THREADS // bands, 1)
    choices = (
        _channel_counts(layer, scheme),
        _even_cuts(depth, min(most, 8), layer.axes[0].upsample),
        _even_cuts(ceil_div(rows, scheme.rows), min(most, 16)),
        _even_cuts(ceil_div(columns, scheme.columns), most),
    )
    area, by_size = scheme.filters * scheme.rows * scheme.columns, defaultdict(list)
    for a, b, c, d in product(*(_cuts(layer, scheme, axis, counts) for axis, counts in enumerate(choices))):
        if (subtiles := a[0] * b[0] * c[0] * d[0]) <= most:
            # Idle threads and overhangs waste as much as real positions cost, and halos as much as real cells.
            positions = a[1] * b[1] * c[1] * d[1] * round_up(subtiles * bands, warp) * area / bands
            waste = 2 * positions + a[2] * b[2] * c[2] * d[2]
            by_size[(subtiles - 1).bit_length()].append((waste, (a[0], b[0], c[0], d[0])))
    # Small blocks never win where a layer can fill large ones, unless shared memory is short.
    sizes = sorted(by_size)[-6 if scheme.on_tensor_cores else -3 :]
    return ([counts for _, counts in sorted(by_size[size])] for size in sizes)


def _seconds(tiling: Tiling) -> float:
    return cost.seconds(count_work(tiling))


def _tilings(layer: Layer, scheme: Scheme, device: Device, per_size: int = _SHAPES_PER_SIZE) -> list[Tiling]:
    by_size = ((Tiling(layer, scheme, device, counts) for counts in shapes) for shapes in _shapes(layer, scheme))
    fitting = ((tiling for tiling in tilings if tiling.fits) for tilings in by_size)
    return [tiling for tilings in fitting for tiling in islice(tilings, per_size)]


def _traffic(tiling: Tiling) -> float:
    return sum(tiling.traffic) / (tiling.layer.source.nbytes + tiling.layer.positions.nbytes)


def _is_lean(tiling: Tiling) -> bool:
    return max(tiling.conflicts[: 1 + tiling.layer.is_gradient]) == 1 and _traffic(tiling) <= _LEAN_TRAFFIC


def _with_waste(tiling: Tiling) -> float:
    """Estimates flatter small tiles, whose halos and bank conflicts they hide behind the arithmetic."""
    return _seconds(tiling) * (1 if _is_lean(tiling) else _WASTEFUL + _traffic(tiling) / 4)


def best_tilings(layer: Layer, schemes: Iterable[Scheme], device: Device) -> list[Tiling]:
    seconds = cache(_seconds)
    ranked = sorted(
        filter(None, map(partial(_tilings, layer, device=device), schemes)), key=lambda x: min(map(seconds, x))
    )
    found = [
        tiling
        for tilings, count in zip(ranked, OFFERED)
        if min(map(seconds, tilings)) <= MOST_BEHIND * min(map(seconds, ranked[0]))
        for tiling in best_padded(tilings, seconds, Tiling.padded, count)
    ]
    quickest = min(found, key=seconds, default=None)
    if quickest is None or _is_lean(quickest) or seconds(quickest) < LONG_SECONDS or layer.filter_taps > _MANY_TAPS:
        return found
    near = dict.fromkeys(tiling.scheme for tiling in found)
    rivals = (tiling for scheme in near for tiling in _tilings(layer, scheme, device, 3 * _SHAPES_PER_SIZE))
    (best,) = best_padded(rivals, _with_waste, Tiling.padded)
    return [best, *(tiling for tiling in found if tiling.scheme != best.scheme and seconds(tiling) > seconds(best))]
