"""The sizes of the overlap-save tiles. A kernel that is long for a tile is cut into parts, whose spectra add up."""

from collections.abc import Iterator
from functools import lru_cache
from math import gcd, isqrt, log, log2, prod
from typing import NamedTuple

from gpuconv.fft.folded import columns_for
from gpuconv.geometry.window import Axis, Padding, Shape, Window, ceil_div

TILE_BYTES = 15 << 20  # for any one array, when the most of them are alive at once
SHORT_SUM = 64  # spectra that can be added at their own precision

_MOST_ARRAYS, _FEWEST_ARRAYS = 6, 3  # at least the kernel's spectrum, a tile and its spectrum
_CACHE_BYTES = 1 << 20
_LONG, _VERY_LONG = 1 << 12, 1 << 17  # from which a line may be folded, and then needs some odd factors
_LANES = 4  # NumPy transforms this many lines at once, and fewer one by one
# Rough costs in nanoseconds, for each float32 cell and for each step of the loop, and factors on them.
_PASS_NS, _BUTTERFLY_NS, _PRODUCT_NS, _STEP_NS = 0.3, 0.1, 0.3, 40_000
_OUT_OF_CACHE, _ONE_LINE, _FOLDED, _PRUNED, _EACH_DOUBLING = 1.12, 2.3, 1.3, 0.7, 1.6
_GPU_STEP_NS = 30_000_000  # priced in the host's cells


class Room(NamedTuple):
    """What decides how large a tile may be."""

    on_host: bool
    has_holes: bool = False  # values that are not finite take more arrays
    is_shared: bool = False  # with another thread


class Cut(NamedTuple):
    """One axis of a tile, in which position `p` has tap `t` at `p * stride + t * dilation`."""

    positions: int
    taps: int  # with one, the axis is not transformed
    stride: int
    dilation: int
    step: int  # input cells from one of the tile's to the next
    length: int

    def covered(self, positions: int, taps: int) -> int:
        return (positions - 1) * self.stride + (taps - 1) * self.dilation + 1


class Tiling(NamedTuple):
    cuts: tuple[Cut, ...]
    planes: Shape  # (images, groups, filters, channels) that go together
    repeats: int  # likewise tiles along the last axis
    kept: int  # blocks of the kernel's spectra that there is room to keep
    long_sum: bool  # spectra are added in double precision
    columns: int = 0  # if not 0, the one axis that is transformed is `folded` into so many
    cost: float = 0


def _fast_length(least: int) -> int:
    """The first even length with no prime factor above 5. It has few odd ones, which transform more slowly."""
    factors = (1, 3, 5, 9, 15, 25, 27, 45, 75, 135) if least < _VERY_LONG else (25, 27, 45, 75, 81, 125, 135, 225)
    return min(odd << max((ceil_div(least, odd) - 1).bit_length(), 1) for odd in factors)


def _even(extent: int, longest: int) -> int:
    return ceil_div(extent, ceil_div(extent, max(longest, 1)))


def _cut(axis: Axis, positions: int, taps: int) -> Cut:
    positions, taps = _even(axis.positions, positions), _even(axis.taps, taps)
    stride, dilation = axis.stride * (positions > 1), axis.dilation * (taps > 1)
    step = gcd(stride, dilation) or 1
    cut = Cut(positions, taps, stride // step or 1, dilation // step or 1, step, positions)
    length = cut.covered(positions, taps)
    if (positions, taps) == (axis.positions, axis.taps) and axis.mode is Padding.zeros:
        # A transform wraps around, so the zeros before the input can serve after it too.
        shared = max(min(axis.before, axis.covered - axis.before - axis.size), 0) // step
        length = max(length - shared, cut.covered(positions, 1), cut.covered(1, taps))
    return cut._replace(length=_fast_length(length)) if taps > 1 else cut


def _cells(axis: Axis, cut: Cut) -> int:
    """Of all the axis's tiles."""
    return cut.length * ceil_div(axis.positions, cut.positions) * ceil_div(axis.taps, cut.taps)


def _choices(axis: Axis) -> list[Cut]:
    """For each length the cut that wastes least, longest first."""
    whole, step = _cut(axis, axis.positions, axis.taps), gcd(axis.stride, axis.dilation)
    stride, dilation, found = axis.stride // step, axis.dilation // step, [whole]
    while (room := found[-1].length * 7 // 8) >= 1:
        spare = room - 1
        counts = (axis.taps, (spare - (axis.positions - 1) * stride) // dilation + 1, spare // 2 // dilation + 1)
        taps = [_even(axis.taps, count) for count in counts]
        cuts = [_cut(axis, (spare - (count - 1) * dilation) // stride + 1, count) for count in taps]
        cuts += [_cut(axis, room, 1), _cut(axis, 1, room)]
        found.append(min((cut for cut in cuts if cut.length < found[-1].length), key=lambda cut: _cells(axis, cut)))
    return found


def _is_pruned(window: Window, cuts: tuple[Cut, ...]) -> bool:
    """Whether half of a tile's rows are zeros, which its first transform leaves out."""
    first, cut = window[0], cuts[0]
    is_plain = first.mode is Padding.zeros and cut.taps > 1 and any(other.taps > 1 for other in cuts[1:])
    return is_plain and 2 * first.size <= cut.length


def _blocked(
    counts: Shape, window: Window, cuts: tuple[Cut, ...], itemsize: int, where: Room, folds: bool
) -> Tiling | None:
    """None if one tile is too large, or if it is to be folded and cannot be."""
    on_host, is_line = where.on_host, cuts[-1].taps > 1 and all(cut.taps == 1 for cut in cuts[:-1])
    if folds and not (on_host and is_line and cuts[-1].length >= _LONG):
        return None
    (batch, groups, filters, channels), parts = counts, prod(ceil_div(a.taps, cut.taps) for a, cut in zip(window, cuts))
    long_sum = channels * parts > SHORT_SUM
    size = prod(cut.length for cut in cuts) * itemsize * (2 if long_sum else 1)
    arrays: float = _MOST_ARRAYS if where.has_holes or not on_host else _FEWEST_ARRAYS + (channels * parts > 1)
    if arrays == _FEWEST_ARRAYS and all(cut.positions == a.positions for a, cut in zip(window, cuts)):
        arrays -= _is_pruned(window, cuts) / 2  # and the kernel's spectrum is dropped before the results are made
    if size * arrays * (1 + where.is_shared) > TILE_BYTES * _MOST_ARRAYS:
        return None
    room = max(TILE_BYTES // (1 + where.is_shared) // size, 1)
    # Filters and channels share transforms, so they fill the room.
    some_filters = _even(filters, max(isqrt(room), room // channels))
    some_channels = _even(channels, room // some_filters)
    members, kernels = max(some_filters, some_channels), some_filters * some_channels
    # So do images and tiles, unless the kernel's spectrum is kept from one step to the next.
    in_cache = on_host and parts == 1 and some_channels == channels
    only_last = is_line and cuts[-1].positions > 1
    others = min(max(_CACHE_BYTES // size, _LANES * (only_last and not folds), 1), room) if in_cache else room
    repeats = max(others // members * only_last, 1)
    repeats = min(
        repeats if folds else repeats // _LANES * _LANES or repeats, ceil_div(window[-1].positions, cuts[-1].positions)
    )
    images = _even(batch, others // members // repeats)
    some_groups = _even(groups, others // max(members * repeats * images, kernels))
    planes = (images, some_groups, some_filters, some_channels)
    return Tiling(
        cuts,
        planes,
        repeats,
        room // (some_groups * kernels),
        long_sum,
        folds * columns_for(cuts[-1].length),
    )


def _cost(plan: Tiling, counts: Shape, window: Window, itemsize: int, on_host: bool) -> float:
    (batch, groups, filters, channels), cuts = counts, plan.cuts
    images, some_groups, passes, channel_blocks = map(ceil_div, counts, plan.planes)
    *rows, run = (ceil_div(axis.positions, cut.positions) for axis, cut in zip(window, cuts))
    parts = prod(ceil_div(axis.taps, cut.taps) for axis, cut in zip(window, cuts))
    tiles, visits = batch * prod(rows) * run, images * prod(rows) * ceil_div(run, plan.repeats)
    of_data = tiles * (channels * parts * passes + filters)
    of_kernel = filters * channels * parts * (1 if parts * channel_blocks == 1 else visits)

    cells, transformed = prod(cut.length for cut in cuts), [cut.length for cut in cuts if cut.taps > 1]
    each, transforms = (
        _PASS_NS + _BUTTERFLY_NS * log2(prod(transformed)),
        of_data + of_kernel * (_PRUNED if len(transformed) > 1 else 1),
    )
    if plan.columns:
        each *= _FOLDED
    elif on_host:
        lines = cells // max(transformed, default=1) * plan.planes[1] * max(plan.planes[2:])
        alone = (run % _LANES / run if plan.repeats >= _LANES else 1) * (lines * plan.planes[0] < _LANES)
        transforms += (_ONE_LINE - 1) * (alone * of_data + (lines < _LANES) * of_kernel)
        each *= _OUT_OF_CACHE if cells * itemsize * min(plan.repeats, _LANES) > _CACHE_BYTES else 1
    steps = visits * passes * parts * some_groups * channel_blocks
    work = groups * cells * (transforms * each + tiles * filters * channels * parts * _PRODUCT_NS)
    return work * _EACH_DOUBLING ** log2(itemsize / 4) + steps * (_STEP_NS if on_host else _GPU_STEP_NS)


def _tilings(counts: Shape, window: Window, itemsize: int, where: Room) -> Iterator[Tiling]:
    """It starts from one tile, and shortens the axis that loses least by it."""
    choices = list(map(_choices, window))

    def loss(i: int) -> tuple[float, int]:
        now, then = choices[i][:2]
        growth = log(_cells(window[i], then) / _cells(window[i], now))
        return max(growth, 0) / log(now.length / then.length), -now.length

    while True:
        for folds in (False, True):
            if plan := _blocked(counts, window, tuple(cuts[0] for cuts in choices), itemsize, where, folds):
                yield plan._replace(cost=_cost(plan, counts, window, itemsize, where.on_host))
        if not (longer := [i for i, cuts in enumerate(choices) if len(cuts) > 1]):
            return
        del choices[min(longer, key=loss)][0]


@lru_cache(maxsize=256)
def tiling(counts: Shape, window: Window, itemsize: int, where: Room) -> Tiling:
    """For (batch, groups, filters, channels)."""
    return min(_tilings(counts, window, itemsize, where), key=lambda each: each.cost)
