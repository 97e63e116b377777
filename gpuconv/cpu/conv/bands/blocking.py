"""Which convolutions go by bands, and in blocks of what size. Weights are (groups, filters, channels, *taps)."""

from collections.abc import Sequence
from functools import lru_cache
from math import gcd, prod
from typing import NamedTuple

from gpuconv.cpu import blocks
from gpuconv.cpu.blocks import fit
from gpuconv.cpu.conv.matrices import FEW_COPIES, MAX_K, MAX_SERIAL_K, SMALL_PRODUCT, WIDE_N
from gpuconv.cpu.scratch import CACHE_LINE
from gpuconv.cpu.tiles.axes import tile_axis
from gpuconv.cpu.tiles.flat import FlatAxis, flat_axis, flat_axis_of
from gpuconv.geometry.boxes import dense_strides, pieces
from gpuconv.geometry.window import Axis, Padding, Shape, Window, ceil_div, positions, round_up

_MOST_WEIGHTS = 40_000  # per group; with more, im2col's few large products win
_FEWEST_COLUMNS = 7


class Blocking(NamedTuple):
    banded_groups: int  # whose bands are built at once
    groups: int
    rows: int  # positions along the first axis
    columns: Shape  # (batch, *later positions)
    band_height: int
    parts: int  # that each sum is split into
    stride: int  # in cells of the tile, whose first axis has no dilation
    depth: int  # matrix rows for each of those cells
    unpadded: bool  # the first axis's padding is left out of the products
    flat: bool  # columns keep the flattened tile's false windows, so that a matrix row is copied in one run


def interleaved(axis: Axis) -> int:
    """Positions this far apart read one lattice of cells, on which the taps are adjacent."""
    return axis.dilation // gcd(axis.stride, axis.dilation)


def _stride(axis: Axis) -> int:
    return axis.stride // gcd(axis.stride, axis.dilation)


def later_flat_axes(axes: Window, places: Sequence[range]) -> list[FlatAxis]:
    """The last axis goes by phase where that saves reading it with gaps more than once."""
    flat_axes = [flat_axis_of(tile_axis(axis, part, range(axis.taps))) for axis, part in zip(axes, places)]
    if axes and axes[-1].taps >= 2 * axes[-1].stride - 1:
        flat_axes[-1] = flat_axis(axes[-1], places[-1])
    return flat_axes


def _pays(weight: Shape, window: Window, batch: int) -> bool:
    groups, filters, channels = weight[:3]
    columns, height = batch * prod(positions(window[1:])), prod(weight[2:])
    # With a single axis the columns are the batch, and both x and y have to be transposed.
    saves_copies = len(window) > 1 or height >= 8 * (channels + filters)
    return saves_copies and columns >= _FEWEST_COLUMNS and groups * height * window[0].positions * columns >= FEW_COPIES


def suits(weight: Shape, window: Window, batch: int) -> bool:
    axis = window[0]
    return (
        prod(weight[1:]) <= _MOST_WEIGHTS
        and prod(weight[2:]) <= MAX_K
        and _stride(axis) < axis.taps
        and axis.positions >= 2 * interleaved(axis)
        and _pays(weight, window, batch)
    )


@lru_cache(maxsize=256)
def blocking(weight: Shape, window: Window, batch: int, itemsize: int, gradient: bool, channels_last: bool) -> Blocking:
    room, lanes = blocks.PRODUCT_BYTES // itemsize, CACHE_LINE // itemsize
    axis, filters, depth = window[0], weight[1], weight[2] * prod(weight[4:])
    stride, count = _stride(axis), ceil_div(axis.positions, interleaved(axis))

    def height(rows: int) -> int:
        return ((rows - 1) * stride + axis.taps) * depth

    # A few vectors make a matrix row long enough, and more images would scatter the copies.
    later = prod(positions(window[1:]))
    images = ceil_div((7 if gradient else 3) * lanes, later)
    images = min(max(images, room // (weight[0] * later * (height(count) + count * filters))), batch)
    images = batch if len(window) == 1 or ((channels_last or filters > 8) and later < 3 * lanes) else images
    # OpenBLAS keeps 6 rows of up to 4 vectors in registers. A long window leaves few zeros in a taller band.
    band_height = 6 if images * later <= 2 * lanes or axis.taps >= 12 * stride else 4
    band_height = min(max(band_height * (2 if axis.taps >= 24 * stride and not gradient else 1) // filters, 1), count)
    unpadded = axis.mode is Padding.zeros and 6 * axis.before >= axis.size

    # Tall enough that the cells which two blocks share are few, unless that leaves no room for one vector.
    tall = min(
        round_up(4 * axis.taps // stride, band_height),
        count,
        max(room // lanes // (stride * depth + filters), band_height),
    )
    # Where channels lie side by side, a block takes enough groups to use whole cache lines.
    share = room // min(weight[0], max(lanes // weight[2], 1)) if channels_last else room
    share = min(max(share, 8 * lanes * height(tall)), room)
    wanted = min(share // (height(tall) + tall * filters), max(64 * lanes if filters <= 4 else 0, WIDE_N))
    # Sums may be twice as long as usual, unless a product would then be too large to go unpacked.
    products = ceil_div(band_height * filters * height(band_height) * 8 * lanes, SMALL_PRODUCT)
    parts = max(ceil_div(height(1), 2 * MAX_SERIAL_K), min(products, ceil_div(height(1), MAX_SERIAL_K)))
    if not gradient:
        wanted = min(wanted, max(SMALL_PRODUCT * parts // (band_height * filters * height(band_height)), 4 * lanes))
    step = 4 * lanes if wanted >= 4 * lanes else lanes
    columns = fit((images, *positions(window[1:])), prod, max(wanted // step, 1) * step)

    flat_axes = later_flat_axes(window[1:], list(map(range, columns[1:])))
    steps = dense_strides((columns[0], *[along.pitch for along in flat_axes]), range(len(columns)))
    dense = round_up(prod(columns), lanes)
    flat = round_up(1 + sum((length - 1) * step for length, step in zip(columns, steps)), lanes)
    # In nanoseconds for each matrix row.
    per_vector = 0.7 + filters * height(band_height) / (8 * stride * depth)
    is_flat = flat <= 2 * dense and (flat - dense) / lanes * per_vector <= 1.6 * (prod(columns[:-1]) - 1)
    is_flat = is_flat and all(each.stride == 1 for along in flat_axes for each in along.tile_axes)
    width, matrix = flat if is_flat else dense, band_height * filters * height(band_height)
    per_row = width * (stride * (depth + weight[2]) + filters) + gradient * matrix // band_height
    rows = round_up(len(pieces(count, min(max(share // per_row, 1), WIDE_N if gradient else count))[0]), band_height)
    groups = len(pieces(weight[0], max(room // (width * height(1) + rows * per_row + matrix), 1))[0])
    if channels_last:  # transposing wants long runs of channels
        groups = min(round_up(groups, max(2 * lanes // weight[2], 1)), 2 * groups, weight[0])
    banded = max(blocks.PRODUCT_BYTES // itemsize // 2 // matrix // groups, 1) * groups
    return Blocking(banded, groups, rows, columns, band_height, parts, stride, depth, unpadded, is_flat)
