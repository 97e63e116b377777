"""The sizes of the overlap-save tiles. A kernel that is long for a tile is cut into parts, whose spectra add up."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache, partial
from math import gcd, hypot, isqrt, log, log2, prod
from typing import NamedTuple

from gpuconv.fft.folded import columns_for
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.window import Axis, Padding, Shape, Window, ceil_div

TILE_BYTES = 15 << 20  # for any one array, when the most of them are alive at once
SHORT_SUM = 64  # spectra that can be added at their own precision

_MOST_ARRAYS, _FEWEST_ARRAYS = 6, 3  # at least the kernel's spectrum, a tile and its spectrum
_CACHE_BYTES = 1 << 20
_LONG, _VERY_LONG = 1 << 11, 1 << 17  # from which a line may be folded, and then needs some odd factors
_RADIX_COSTS = {3: 1.03, 5: 1.03, 7: 1.07, 11: 1.11}  # of a factor of the length, for each cell and beside factors of 2
_MOST_ODD, _MOST_ODD_ALONE = 225, 75  # the odd part of a length, and a length that is odd
_GPU_ROOM = 2  # times as much as the host's
# Rough nanoseconds on the host. For each float32 cell: a transform along one axis, what each doubling of a long axis
# adds to that, the other passes, twiddle factors and a product.
_AXIS_NS, _DOUBLING_NS, _PASS_NS, _TWIDDLE_NS, _PRODUCT_NS = 0.75, 0.1, 0.2, 0.3, 0.15
_LINE_NS, _PLAN_NS, _CALL_NS, _STEP_NS = 3, 0.6, 1500, 25_000  # each line, its cells once for each call, and so on
_OUT_OF_CACHE, _EACH_DOUBLING = 1.12, 1.6  # factors, the latter for the dtype's size
# Estimates for a GPU, likewise: each pass over a cell, and each step, whose launches the host must make.
_GPU_PASS_NS, _GPU_STEP_NS = 0.003, 150_000
_GPU_PASSES = 2  # besides the transforms
_GPU_LONG_AXES = (0, 1 << 14, 1 << 20)  # a transform takes a pass for each of these that an axis is longer than


class Room(NamedTuple):
    """What decides how large a tile may be."""

    on_host: bool
    mark_bytes: int = 0  # for each cell that windows cover, if values may not be finite; those take more arrays too
    is_shared: bool = False  # with another thread


class Cut(NamedTuple):
    """One axis of a tile, in which position `p` has tap `t` at `p * stride + t * dilation`."""

    positions: int
    taps: int  # with one, the axis is not transformed
    stride: int
    dilation: int
    step: int  # input cells from one of the tile's to the next
    mode: Padding
    length: int

    def covered(self, positions: int, taps: int) -> int:
        return (positions - 1) * self.stride + (taps - 1) * self.dilation + 1

    @property
    def results(self) -> slice:
        """The cells of a tile's correlation that are wanted."""
        return slice(0, self.positions * self.stride, self.stride)


class Tiling(NamedTuple):
    cuts: tuple[Cut, ...]
    axes: Shape  # that are transformed, as negative numbers from -1 down. Only the first is halved for real data.
    planes: Shape  # (images, groups, filters, channels) that go together
    repeats: int  # likewise tiles along the last axis
    kept: int  # blocks of the kernel's spectra that there is room to keep
    long_sum: bool  # spectra are added in double precision
    columns: int = 0  # if not 0, the one axis that is transformed is `folded` into so many
    cost: float = 0

    @property
    def cells(self) -> int:
        """Of one transform."""
        return prod(self.cuts[axis].length for axis in self.axes)


@cache
def _odd_parts(is_real: bool) -> dict[int, float]:
    """With their costs. A real transform is quick only with factors up to 5."""
    found = {1: 1.0}
    for odd in range(3, _MOST_ODD + 1, 2):
        for radix, cost in _RADIX_COSTS.items():
            if odd % radix == 0 and odd // radix in found and (radix <= 5 or not is_real):
                found[odd] = found[odd // radix] * cost
    return found


@lru_cache(maxsize=4096)
def _fast_length(least: int, is_real: bool, rank: int) -> int:
    """A longer one costs every axis more, and a slower radix only its own."""
    odds = {odd: cost for odd, cost in _odd_parts(is_real).items() if odd >= 25 or least < _VERY_LONG}
    costs = {odd << max((ceil_div(least, odd) - 1).bit_length(), odd > _MOST_ODD_ALONE): odds[odd] for odd in odds}
    return min(costs, key=lambda length: length * costs[length] ** (1 / rank))


def _lanes(dtype: DType) -> int:
    """NumPy transforms this many lines at once, and fewer one by one."""
    return 4 if dtype.char in "fF" else 2


def _even(extent: int, longest: int) -> int:
    return ceil_div(extent, ceil_div(extent, max(longest, 1)))


def _cut(axis: Axis, fast: Callable[[int], int], positions: int, taps: int) -> Cut:
    positions, taps = _even(axis.positions, positions), _even(axis.taps, taps)
    stride, dilation = axis.stride * (positions > 1), axis.dilation * (taps > 1)
    step = gcd(stride, dilation) or 1
    cut = Cut(positions, taps, stride // step or 1, dilation // step or 1, step, axis.mode, positions)
    length = cut.covered(positions, taps)
    if (positions, taps) == (axis.positions, axis.taps) and axis.mode is Padding.zeros:
        # A transform wraps around, so the zeros before the input can serve after it too.
        shared = max(min(axis.before, axis.covered - axis.before - axis.size), 0) // step
        length = max(length - shared, cut.covered(positions, 1), cut.covered(1, taps))
    return cut._replace(length=fast(length)) if taps > 1 else cut


def _cells(axis: Axis, cut: Cut) -> int:
    """Of all the axis's tiles."""
    return cut.length * ceil_div(axis.positions, cut.positions) * ceil_div(axis.taps, cut.taps)


def _choices(axis: Axis, fast: Callable[[int], int]) -> list[Cut]:
    """For each length the cut that wastes least, longest first."""
    whole, step = _cut(axis, fast, axis.positions, axis.taps), gcd(axis.stride, axis.dilation)
    stride, dilation, found = axis.stride // step, axis.dilation // step, [whole]
    while (room := found[-1].length * 7 // 8) >= 1:
        spare = room - 1
        counts = (axis.taps, (spare - (axis.positions - 1) * stride) // dilation + 1, spare // 2 // dilation + 1)
        taps = [_even(axis.taps, count) for count in counts]
        cuts = [_cut(axis, fast, (spare - (count - 1) * dilation) // stride + 1, count) for count in taps]
        cuts += [_cut(axis, fast, room, 1), _cut(axis, fast, 1, room)]
        found.append(min((cut for cut in cuts if cut.length < found[-1].length), key=lambda cut: _cells(axis, cut)))
    return found


def _is_pruned(window: Window, cuts: tuple[Cut, ...]) -> bool:
    """Whether half of a tile's rows are zeros, which its first transform leaves out."""
    first, cut = window[0], cuts[0]
    is_plain = first.mode is Padding.zeros and cut.taps > 1 and any(other.taps > 1 for other in cuts[1:])
    return is_plain and 2 * first.size <= cut.length


def _blocked(
    counts: Shape, window: Window, cuts: tuple[Cut, ...], dtype: DType, where: Room, folds: bool
) -> Tiling | None:
    """None if one tile is too large, or if it is to be folded and cannot be."""
    on_host, is_line = where.on_host, cuts[-1].taps > 1 and all(cut.taps == 1 for cut in cuts[:-1])
    if folds and not (on_host and is_line and cuts[-1].length >= _LONG):
        return None
    (batch, groups, filters, channels), parts = counts, prod(ceil_div(a.taps, cut.taps) for a, cut in zip(window, cuts))
    long_sum = channels * parts > SHORT_SUM
    axes = tuple(axis for axis in range(-1, -1 - len(cuts), -1) if cuts[axis].taps > 1)
    size = prod(cut.length for cut in cuts) * dtype.itemsize * (2 if long_sum else 1)
    if axes and dtype.kind != "c":  # half a spectrum is a little larger than its tile
        size += 2 * size // cuts[axes[0]].length
    size = max(size, prod(cut.covered(cut.positions, cut.taps) for cut in cuts) * where.mark_bytes)
    most, lanes = TILE_BYTES // (1 + where.is_shared) if on_host else TILE_BYTES * _GPU_ROOM, _lanes(dtype)
    arrays: float = _MOST_ARRAYS if where.mark_bytes else _FEWEST_ARRAYS + (channels * parts > 1)
    if arrays == _FEWEST_ARRAYS and all(cut.positions == a.positions for a, cut in zip(window, cuts)):
        arrays -= _is_pruned(window, cuts) / 2  # and the kernel's spectrum is dropped before the results are made
    if size * arrays > most * _MOST_ARRAYS:
        return None
    room = max(most // size, 1)
    # Filters and channels share transforms, so they fill the room.
    some_filters = _even(filters, max(isqrt(room), room // channels))
    some_channels = _even(channels, room // some_filters)
    members, kernels = max(some_filters, some_channels), some_filters * some_channels
    # So do images and tiles, unless the kernel's spectrum is kept from one step to the next.
    in_cache = on_host and parts == 1 and some_channels == channels
    only_last = is_line and cuts[-1].positions > 1
    others = min(max(_CACHE_BYTES // size, lanes * (only_last and not folds), 1), room) if in_cache else room
    repeats = max(others // members * only_last, 1)
    repeats = min(
        repeats if folds else repeats // lanes * lanes or repeats, ceil_div(window[-1].positions, cuts[-1].positions)
    )
    images = _even(batch, others // members // repeats)
    some_groups = _even(groups, others // max(members * repeats * images, kernels))
    planes = (images, some_groups, some_filters, some_channels)
    kept = room // (some_groups * kernels)
    return Tiling(cuts, axes, planes, repeats, kept, long_sum, folds * columns_for(cuts[-1].length))


def _axis_ns(length: float) -> float:
    return _AXIS_NS + _LINE_NS / length + _DOUBLING_NS * max(log2(length) - 8, 0)


def _transform_ns(plan: Tiling, tiles: int, filled: Sequence[int], dtype: DType) -> float:
    """Of so many tiles in one call on the host. An axis has only its `filled` cells until it is transformed."""
    shape, width, lanes = list(filled), _EACH_DOUBLING ** log2(dtype.itemsize / 4), _lanes(dtype)
    time = 0.0
    for axis in plan.axes:
        shape[axis] = length = plan.cuts[axis].length
        lines = tiles * prod(shape) // length
        if plan.columns:
            each = _axis_ns(plan.columns) + _axis_ns(length / plan.columns) + _TWIDDLE_NS
            time += lines * (length * each * width + _CALL_NS / 3) + 3 * _CALL_NS
        else:
            weighed = lines + lines % lanes * lanes * lanes / 10  # those left over take 2.6 or 1.4 times as long
            time += length * (weighed * _axis_ns(length) * width + _PLAN_NS) + _CALL_NS
    return time + tiles * prod(shape) * _PASS_NS * dtype.itemsize / 4


def _cost(plan: Tiling, counts: Shape, window: Window, dtype: DType, on_host: bool) -> float:
    (batch, groups, filters, channels), cuts = counts, plan.cuts
    images, some_groups, passes, channel_blocks = map(ceil_div, counts, plan.planes)
    *rows, run = (ceil_div(axis.positions, cut.positions) for axis, cut in zip(window, cuts))
    parts = prod(ceil_div(axis.taps, cut.taps) for axis, cut in zip(window, cuts))
    tiles, visits = batch * prod(rows) * run, images * prod(rows) * ceil_div(run, plan.repeats)
    steps, cells = visits * passes * parts * some_groups * channel_blocks, prod(cut.length for cut in cuts)
    products = groups * tiles * filters * channels * parts * cells * dtype.itemsize / 4
    # For inputs, results and kernels: the tiles, the calls that transform them, and their cells that are not zeros.
    kernels = 1 if parts * channel_blocks == 1 else visits
    sizes = [min(c.length, a.size) if a.mode is Padding.zeros else c.length for a, c in zip(window, cuts)]
    transforms = [
        (groups * tiles * channels * parts * passes, steps, sizes),
        (groups * tiles * filters, steps // parts // channel_blocks, [cut.positions for cut in cuts]),
        (groups * filters * channels * parts * kernels, steps // visits * kernels, [cut.taps for cut in cuts]),
    ]
    if not on_host:
        each = _GPU_PASSES + sum(cuts[axis].length > length for axis in plan.axes for length in _GPU_LONG_AXES)
        moved = sum(count for count, *_ in transforms) * cells * dtype.itemsize / 4 * each
        launching = steps * _GPU_STEP_NS * (1.1 if plan.repeats > 1 else 1)  # a run of tiles takes one more copy
        return hypot((moved + products) * _GPU_PASS_NS, launching)  # the two overlap
    work = sum(calls * _transform_ns(plan, ceil_div(count, calls), some, dtype) for count, calls, some in transforms)
    is_large = cells * dtype.itemsize * min(plan.repeats, _lanes(dtype)) > _CACHE_BYTES
    return (work + products * _PRODUCT_NS) * (_OUT_OF_CACHE if is_large else 1) + steps * _STEP_NS


def _tilings(counts: Shape, window: Window, dtype: DType, where: Room) -> Iterator[Tiling]:
    """It starts from one tile, and shortens the axis that loses least by it."""
    long = [i for i, axis in enumerate(window) if axis.taps > 1] or [0]
    is_real = [dtype.kind != "c" and i == long[-1] for i in range(len(window))]
    choices = [_choices(a, partial(_fast_length, is_real=real, rank=len(long))) for a, real in zip(window, is_real)]

    def loss(i: int) -> tuple[float, int]:
        now, then = choices[i][:2]
        growth = log(_cells(window[i], then) / _cells(window[i], now))
        return max(growth, 0) / log(now.length / then.length), -now.length

    while True:
        for folds in (False, True):
            if plan := _blocked(counts, window, tuple(cuts[0] for cuts in choices), dtype, where, folds):
                yield plan._replace(cost=_cost(plan, counts, window, dtype, where.on_host))
        if not (longer := [i for i, cuts in enumerate(choices) if len(cuts) > 1]):
            return
        del choices[min(longer, key=loss)][0]


@lru_cache(maxsize=256)
def tiling(counts: Shape, window: Window, dtype: DType, where: Room) -> Tiling:
    """For (batch, groups, filters, channels)."""
    return min(_tilings(counts, window, dtype, where), key=lambda each: each.cost)
