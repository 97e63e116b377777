"""Which convolutions go by bands, and in blocks of what size. The thresholds were measured with OpenBLAS on AVX-512."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from math import prod
from typing import NamedTuple

from gpuconv.cpu import blocks
from gpuconv.cpu.blocks import Blocks, Cuts, alike_blocks, cuts, fit
from gpuconv.cpu.conv.matrices import FEW_COPIES, MAX_K, MAX_SERIAL_K, SMALL_PRODUCT, WIDE_N
from gpuconv.cpu.conv.operands import im2col_size, weight_shape
from gpuconv.cpu.scratch import CACHE_LINE
from gpuconv.cpu.tiles.axes import tile_axis
from gpuconv.cpu.tiles.flat import FlatAxis, flat_axis, flat_axis_of, interleave, interleaved_cuts, phase_stride
from gpuconv.geometry.boxes import dense_strides, pieces
from gpuconv.geometry.dtypes import FLOAT64, DType
from gpuconv.geometry.problems import Conv, Pass
from gpuconv.geometry.window import Axis, Padding, Shape, Window, ceil_div, positions, round_up

MAX_WEIGHTS = 40_000  # per group; with more, im2col's few large products win
_WIDE_FILTERS = 64  # likewise with so many filters and channels
_LONG_FILTER = 256  # weights
_LONG_STRIDE, _SHORT_ROW, _FEW_OVERLAPS, _BARELY_OVERLAPPING = 5, 40, 3.5, 1.4
_MIN_COLUMNS = 7  # fewer leave most of a vector empty
_TRANSPOSE_COST = 8  # of an element, in plain copies. With one axis the columns are the batch, so x and y need it.

# BLAS's micro-kernel keeps up to 6 rows of 4 vectors in registers. A taller band is mostly zeros, unless its window is
# long, that is, has this many taps for each step of the stride.
_KERNEL_ROWS, _KERNEL_VECTORS, _SHORT_BAND, _LONG_WINDOW = 6, 4, 4, 12
# The length of a matrix row, in vectors.
_MIN_VECTORS, _MIN_GRADIENT_VECTORS = 3, 7  # images are put side by side to reach it; more would scatter the copies
_GOOD_VECTORS = 8  # BLAS is near its full rate
_MAX_VECTORS, _FEW_FILTERS = 64, 4  # with so few filters copying dominates, and longer rows copy more quickly
_MANY_FILTERS = 8  # beyond this multiplying dominates, and short rows take the whole batch

_HALOS = 4  # a block is this many windows tall, so that it shares few rows with the next
_MUCH_PADDING = 1 / 6  # of the first axis; leaving less out of the products does not repay the extra calls
_VECTOR_NS, _FMA_NS, _ROW_NS = 0.7, 1 / 8, 1.6  # copying a vector, multiplying one, and starting to copy a row


class Blocking(NamedTuple):
    banded_groups: int  # whose banded matrices are built at once
    planes: Shape  # (images, groups) of a block
    cuts: Cuts
    band_height: int  # positions along the first axis
    parts: int  # that each sum is split into
    stride: int  # in cells of the tile, whose first axis has no dilation
    depth: int  # matrix rows for each of those cells
    unpadded: bool  # the first axis's padding is left out of the products
    flat: bool  # the columns include the tile's false windows, so that a matrix row is copied in one run

    def blocks(self, shape: Shape, window: Window) -> Iterator[Blocks]:
        return alike_blocks(shape, self.planes, window, self.cuts)


def later_flat_axes(window: Window) -> list[FlatAxis]:
    """An axis is split into phases only where lowering would otherwise read it with gaps more than once."""
    return [
        flat_axis(a) if a.taps >= 2 * a.stride - 1 else flat_axis_of(tile_axis(a, range(a.positions), range(a.taps)))
        for a in window
    ]


def can_run(p: Conv) -> bool:
    weight, axis = weight_shape(p), p.window[0]
    overlapping = phase_stride(axis) < axis.taps and axis.positions >= 2 * interleave(axis)
    return p.batch > 0 and overlapping and prod(weight[1:]) <= MAX_WEIGHTS and prod(weight[2:]) <= MAX_K


def pays(p: Conv) -> bool:
    saves_copies = len(p.window) > 1 or p.channels * p.window[0].taps >= _TRANSPOSE_COST * (p.channels + p.filters)
    if p.filters >= _WIDE_FILTERS and p.channels >= _WIDE_FILTERS:
        return False
    first, last = p.window[0], p.window[-1]
    overlaps = _FEW_OVERLAPS if last.positions < _SHORT_ROW else _BARELY_OVERLAPPING
    if last.stride >= _LONG_STRIDE and last.dilation == 1 and first.taps <= overlaps * first.stride:
        return False  # im2col copies each cell only a few times, and can do so in rows of taps
    is_double_gradient = p.direction is Pass.backward_weight and p.dtype == FLOAT64
    if is_double_gradient and p.filters >= _WIDE_FILTERS // 2 and prod(weight_shape(p)[2:]) >= _LONG_FILTER:
        return False  # im2col's products go by `panels`
    moved = im2col_size(p) + p.batch * p.groups * p.filters * prod(positions(p.window)) // 4
    return saves_copies and p.batch * prod(positions(p.window[1:])) >= _MIN_COLUMNS and moved >= FEW_COPIES


def _band_height(axis: Axis, filters: int, vectors: float, gradient: bool) -> int:
    """Enough positions for their filters to fill the micro-kernel's rows."""
    length = axis.taps / phase_stride(axis)
    rows = _KERNEL_ROWS if vectors <= _KERNEL_VECTORS / 2 or length >= _LONG_WINDOW else _SHORT_BAND
    return max(rows * (2 if length >= 2 * _LONG_WINDOW and not gradient else 1) // filters, 1)


def _width(window: Window, columns: Shape, lanes: int, fmas: float) -> tuple[int, bool]:
    """A matrix row's length, and whether it is `flat`. Each of its vectors is multiplied `fmas` times."""
    axes = later_flat_axes(tuple(replace(axis, positions=count) for axis, count in zip(window[1:], columns[1:])))
    steps = dense_strides((columns[0], *[along.pitch for along in axes]), range(len(columns)))
    dense = round_up(prod(columns), lanes)
    flat = round_up(1 + sum((length - 1) * step for length, step in zip(columns, steps)), lanes)
    wasted, saved = (flat - dense) / lanes * (_VECTOR_NS + fmas * _FMA_NS), _ROW_NS * (prod(columns[:-1]) - 1)
    is_flat = flat <= 2 * dense and wasted <= saved and all(p.stride == 1 for along in axes for p in along.phases)
    return flat if is_flat else dense, is_flat


@lru_cache(maxsize=256)
def blocking(weight: Shape, window: Window, batch: int, dtype: DType, gradient: bool, channels_last: bool) -> Blocking:
    room, lanes = blocks.PRODUCT_BYTES // dtype.itemsize, CACHE_LINE // dtype.itemsize
    (all_groups, filters, channels), axis, later = weight[:3], window[0], prod(positions(window[1:]))
    stride, depth, count = phase_stride(axis), channels * prod(weight[4:]), ceil_div(axis.positions, interleave(axis))

    def k(rows: int) -> int:
        """The matrix rows that so many positions of the first axis read."""
        return ((rows - 1) * stride + axis.taps) * depth

    # Images: enough for a matrix row, and then as many as fit whole.
    images = ceil_div((_MIN_GRADIENT_VECTORS if gradient else _MIN_VECTORS) * lanes, later)
    images = min(max(images, room // (all_groups * later * (k(count) + count * filters))), batch)
    if len(window) == 1 or ((channels_last or filters > _MANY_FILTERS) and later < _MIN_VECTORS * lanes):
        images = batch

    # Bands. A sum may be twice as long as usual, unless BLAS would then have to pack the product.
    height = min(_band_height(axis, filters, images * later / lanes, gradient), count)
    if gradient and filters == 1 and dtype.kind == "c":
        height = 1  # small complex matrix products are slow, and this makes them matrix-vector products
    banded_size = height * filters * k(height)
    unpacked = ceil_div(banded_size * _GOOD_VECTORS * lanes, SMALL_PRODUCT)
    parts = max(ceil_div(k(1), 2 * MAX_SERIAL_K), min(unpacked, ceil_div(k(1), MAX_SERIAL_K)))

    # Columns: as many as fit one group's share of the room, at the least useful number of rows.
    one_vector_fits = max(room // lanes // (stride * depth + filters), height)
    rows = min(round_up(_HALOS * axis.taps // stride, height), count, one_vector_fits)
    sharing = min(all_groups, max(lanes // channels, 1)) if channels_last else 1  # groups in a cache line of x
    share = min(max(room // sharing, _GOOD_VECTORS * lanes * k(rows)), room)
    wanted = min(share // (k(rows) + rows * filters), max(_MAX_VECTORS * lanes * (filters <= _FEW_FILTERS), WIDE_N))
    if not gradient:
        wanted = min(wanted, max(SMALL_PRODUCT * parts // banded_size, _KERNEL_VECTORS * lanes))
    step = _KERNEL_VECTORS * lanes if wanted >= _KERNEL_VECTORS * lanes else lanes
    columns = fit((images, *positions(window[1:])), prod, max(wanted // step, 1) * step)
    width, flat = _width(window, columns, lanes, filters * k(height) / (stride * depth))

    # Rows, then groups, fill the rest of the room.
    row_size = width * (stride * (depth + channels) + filters) + gradient * banded_size // height
    rows = round_up(len(pieces(count, min(max(share // row_size, 1), WIDE_N if gradient else count))[0]), height)
    groups = len(pieces(all_groups, max(room // (width * k(1) + rows * row_size + banded_size), 1))[0])
    if channels_last:  # transposing is quicker on long runs of channels
        groups = min(round_up(groups, max(2 * lanes // channels, 1)), 2 * groups, all_groups)

    return Blocking(
        banded_groups=max(room // 2 // banded_size // groups, 1) * groups,
        planes=(columns[0], groups),
        cuts=(interleaved_cuts(axis, rows), *cuts(positions(window[1:]), columns[1:])),
        band_height=height,
        parts=parts,
        stride=stride,
        depth=depth,
        unpadded=axis.mode is Padding.zeros and axis.before / axis.size >= _MUCH_PADDING,
        flat=flat,
    )
