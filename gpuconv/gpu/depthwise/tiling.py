"""The planning side of kernels/depthwise/halo.cuh: one way to cut a layer into tiles."""

from copy import copy
from math import gcd, prod
from typing import Any, NamedTuple

import numpy as np

from gpuconv.geometry.window import Padding, Shape, ceil_div, round_up
from gpuconv.gpu import shared_layout
from gpuconv.gpu.common import epilogue
from gpuconv.gpu.common.split_k import longest_chain
from gpuconv.gpu.depthwise.box_copy import BoxCopy
from gpuconv.gpu.depthwise.layer import CHANNEL, COLUMN, DEPTH, ROW, Layer, inner_axis
from gpuconv.gpu.depthwise.scheme import MOST_THREADS, Scheme, column_multiple, vector_size
from gpuconv.gpu.device import Device
from gpuconv.gpu.plan import SCRATCH_BYTES
from gpuconv.gpu.tensor import WIDEST_ACCESS, Tensor


class _SharedTile(NamedTuple):
    """The source's tile or the positions', as an array in shared memory."""

    cells: Shape
    itemsize: int
    cell_channels: int  # if above 1, the channels are part of the last axis
    multiple: int = WIDEST_ACCESS  # of every pitch but the last, in bytes

    @property
    def shape(self) -> Shape:
        channels, frames, rows, columns = self.cells
        row = round_up(columns * self.cell_channels, self.multiple // self.itemsize)
        return (1 if self.cell_channels > 1 else channels, frames, rows, row)

    def solve(self, cells: tuple[np.ndarray, ...], width: int, paired: bool = False) -> tuple[Shape, int, float]:
        """Its pitches, elements and conflicts, when each thread accesses `width` elements at one of the cells."""
        channel, frame, row, column = cells
        if self.cell_channels > 1:
            channel, column = 0 * channel, column * self.cell_channels + channel
        coordinates, nbytes = np.array((channel, frame, row, column)).T, width * self.itemsize
        # A wide read serves twice as many threads at once if neighbours read the same.
        access = shared_layout.Access(coordinates[:: 1 + (paired and nbytes > shared_layout.BANK_BYTES)], nbytes)
        pitches, (conflicts,) = shared_layout.solve(self.shape, self.itemsize, self.multiple, access)
        own = (1 if self.cell_channels > 1 else pitches[CHANNEL], pitches[DEPTH], pitches[ROW], self.cell_channels)
        return own, pitches[0] * self.shape[0], conflicts


class Tiling:
    """Tiles of `counts` subtiles along each axis.

    It has no pitches until it is `padded`, and is meanwhile taken to need no padding and to have no conflicts.
    """

    source_pitch: Shape
    positions_pitch: Shape

    def __init__(self, layer: Layer, scheme: Scheme, device: Device, counts: Shape) -> None:
        self.layer, self.scheme, self.device, self.counts = layer, scheme, device, counts
        self.shape = (
            counts[CHANNEL] * scheme.filters,
            counts[DEPTH],
            counts[ROW] * scheme.rows,
            counts[COLUMN] * scheme.columns,
        )
        self.tiles = tuple(map(ceil_div, layer.positions.shape[1:], self.shape))
        self.subtiles = prod(counts)
        if scheme.on_tensor_cores:
            multiple = counts[CHANNEL] if layer.is_gradient else 1
            self.threads = 32 * round_up(ceil_div(self.subtiles, ceil_div(self.subtiles, MOST_THREADS // 32)), multiple)
        else:
            self.threads = round_up(self.subtiles * scheme.bands_at_once(layer), 32)
        self._plan_boxes()
        self._plan_layouts()
        self.conflicts = (1.0, 1.0)  # in the source's tile, and in the positions'
        self.tile_count = layer.positions.shape[0] * prod(self.tiles[1:])  # in one range of channels
        self._allocate(prod(self._source_layout.shape), prod(self._positions_layout.shape))

    def _plan_boxes(self) -> None:
        layer, scheme, axes = self.layer, self.scheme, self.layer.axes
        multiples = (1, 1, column_multiple(layer))
        channels = layer.sources * (1 if scheme.filters > 1 else self.shape[CHANNEL] // layer.filters)
        advance = (channels, *(n * along.stride // along.upsample for n, along in zip(self.shape[1:], axes)))
        start = (0, *(along.start(multiple) for along, multiple in zip(axes, multiples)))
        needed = (channels, *(along.cells(n, m) for along, n, m in zip(axes, self.shape[1:], multiples)))
        if scheme.whole_rows:
            start, needed = (*start[:COLUMN], 0), (*needed[:COLUMN], scheme.columns_read)
        last_subtile = advance[COLUMN] - advance[COLUMN] // self.counts[COLUMN]
        self.cells = (*needed[:COLUMN], round_up(last_subtile + scheme.columns_read, multiples[2]))
        source = self._box(
            layer.source, start, advance, self.cells, WIDEST_ACCESS // layer.cell.itemsize, may_realign=True
        )
        widest = gcd(WIDEST_ACCESS // layer.staged.itemsize, self.shape[inner_axis(layer.positions)])
        if layer.residual:
            widest = gcd(widest, layer.residual.vector(1 + inner_axis(layer.positions)))
        positions = self._box(layer.positions, (0,) * 4, self.shape, self.shape, widest, layer.finishes_early)
        if self._filters_adjacent:
            positions = positions._replace(adjacent=True)
        # Narrow accesses are a slow way to write zeros, and a gradient's block clears once for many tiles.
        narrow = not source.adjacent or source.width * layer.cell.itemsize < WIDEST_ACCESS
        self.clears = (narrow and scheme.filters == 1) or layer.is_gradient
        if self.clears:
            first = (0, 0, 0, max(scheme.lead(layer), 0) // axes[2].upsample)
            zeros = (True, *(along.mode is Padding.zeros and not layer.problem.fill for along in axes))
            source = self._trim(source, first, needed, zeros)
            positions = self._trim(positions, (0,) * 4, self.shape, (True,) * 4)
        self.source, self.positions = source, positions

    @property
    def _filters_adjacent(self) -> bool:
        return self.scheme.filters > 1 and inner_axis(self.layer.positions) == CHANNEL

    @property
    def _staging_width(self) -> int:
        scheme = self.scheme
        step = scheme.filters if self._filters_adjacent else scheme.columns
        return 2 if scheme.on_tensor_cores else vector_size(step, self.layer.staged.itemsize, scheme.cell_channels)

    def _plan_layouts(self) -> None:
        scheme, staged = self.scheme, self.layer.staged.itemsize
        self._source_layout = _SharedTile(self.cells, self.layer.cell.itemsize, scheme.cell_channels)
        cell_channels = self.shape[CHANNEL] if self._filters_adjacent else scheme.cell_channels
        # Many filters side by side reach all banks only if their pitch may be as fine as their accesses.
        multiple = max(self._staging_width, self.positions.elements) * staged if scheme.filters > 1 else WIDEST_ACCESS
        self._positions_layout = _SharedTile(self.shape, staged, cell_channels, multiple)

    def _box(
        self, tensor: Tensor, start: Shape, advance: Shape, cells: Shape, widest: int, may_realign: bool
    ) -> BoxCopy:
        inner = inner_axis(tensor)
        width = gcd(
            widest, tensor.vector(1 + inner), cells[inner], start[inner], advance[inner] * (self.tiles[inner] > 1)
        )
        adjacent = (inner == CHANNEL) == (self.scheme.cell_channels > 1)
        converts = (tensor is self.layer.source or self.layer.is_gradient) and self.layer.converts(tensor)
        return BoxCopy(tensor, start, advance, (0,) * 4, cells, width, adjacent, may_realign, converts)

    def _trim(self, box: BoxCopy, first: Shape, stop: Shape, zero_padded: tuple[bool, ...]) -> BoxCopy:
        """Leaves out the cells that no tap meets, and those that are zero in every tile."""
        skip, extent = [], []
        for axis, (low, high, size) in enumerate(zip(first, stop, box.tensor.shape[1:])):
            if self.tiles[axis] == 1 and zero_padded[axis]:
                real = max(low, -box.start[axis]), min(high, size - box.start[axis])
                low, high = real if real[0] < real[1] else (low, high)
            width = box.width if axis == inner_axis(box.tensor) else 1
            skip.append(low - low % width)
            extent.append(round_up(high, width) - skip[-1])
        return box._replace(skip=tuple(skip), extent=tuple(extent))

    def padded(self) -> "Tiling | None":
        """A copy with the pitches that have the fewest bank conflicts, if that fits."""
        layer, scheme, (depth, down, across) = self.layer, self.scheme, self.layer.axes
        thread = np.arange(32 if scheme.on_tensor_cores else self.threads)
        if scheme.on_tensor_cores:
            channel = column = row = frame = 0 * thread
            filter_row = np.minimum(thread, layer.filter_rows - 1) * layer.is_gradient
            rows_read = thread * (not layer.is_gradient)
            subtile, width = (channel, frame, thread // 4, thread % 4 * 2), 8
        else:
            sizes = (scheme.bands_at_once(layer), *self.counts[1:], self.counts[0])
            band, frame, row, column, channel = np.unravel_index(np.minimum(thread, prod(sizes) - 1), sizes)
            row, column, filter_row = row * scheme.rows, column * scheme.columns, band * scheme.band
            rows_read = row * down.stride // down.upsample
            step = scheme.columns * across.stride // across.upsample
            subtile = (channel * (scheme.filters if self._filters_adjacent else 1), frame, row, column)
            width = vector_size(step, layer.cell.itemsize, scheme.cell_channels)
        source, tap_depth, tap_row = np.unravel_index(filter_row, (layer.sources, *layer.taps[:2]))
        corner = (
            channel // layer.filters * layer.sources * (scheme.filters == 1) + source,
            (frame * depth.stride + tap_depth * depth.dilation) // depth.upsample,
            rows_read + tap_row * down.dilation,
            column * across.stride // across.upsample,
        )
        new = copy(self)
        new.source_pitch, source_size, reading = self._source_layout.solve(corner, width, self.paired)
        new.positions_pitch, positions_size, staging = self._positions_layout.solve(subtile, self._staging_width)
        new.conflicts = reading, staging
        new._allocate(source_size, positions_size)
        return new if new.fits else None

    @property
    def paired(self) -> bool:
        """Whether each thread reads the same cells as its neighbour."""
        return self.scheme.filters > 1 and self.counts[CHANNEL] % 2 == 0

    @property
    def _overlays(self) -> bool:
        """Whether the tile of positions takes the source tile's place."""
        return not self.layer.is_gradient and (not self.scheme.on_tensor_cores or self.threads == 32 * self.subtiles)

    def _allocate(self, source_size: int, positions_size: int) -> None:
        """Lays out shared memory: the source's tile, the positions', and the filters."""
        layer, scheme = self.layer, self.scheme
        self._source_bytes = round_up(source_size * layer.cell.itemsize, WIDEST_ACCESS)
        self._positions_byte = 0 if self._overlays else self._source_bytes
        positions_bytes = round_up(positions_size * layer.staged.itemsize, WIDEST_ACCESS)
        self.filters_byte = max(self._source_bytes, self._positions_byte + positions_bytes)
        if layer.is_gradient:
            table = 0 if scheme.on_tensor_cores else self.own_taps * (self.threads + 1) * layer.accumulator.itemsize
            self.shared_bytes = max(self.filters_byte, table)
        else:
            self.shared_bytes = self.filters_byte + self.counts[CHANNEL] * scheme.filter_bytes
        self.occupancy = self.device.occupancy(self.threads, self.shared_bytes, round_up(scheme.registers, 8))

    @property
    def own_taps(self) -> int:
        """The accumulators in one thread of a stencil's gradient."""
        return self.scheme.band * self.layer.taps[2]

    @property
    def cleared_bytes(self) -> int:
        return self.clears * (self.filters_byte if self.layer.is_gradient else self._source_bytes)

    @property
    def chain(self) -> int:
        """The most tiles that one block of a gradient may sum."""
        scheme = self.scheme
        k = self.subtiles if scheme.on_tensor_cores else scheme.rows * scheme.columns
        return max(1, longest_chain(self.layer.problem.dtype, on_tensor_cores=False) // k)

    @property
    def block_slices(self) -> int:
        """The split-K slices in one block of a gradient."""
        return self.threads // 32 // self.counts[CHANNEL] if self.scheme.on_tensor_cores else 1

    @property
    def slice_bytes(self) -> int:
        """The partial sums that one block for each range of channels writes."""
        layer = self.layer
        return self.block_slices * layer.tensors["w"].size * layer.accumulator.itemsize if layer.is_gradient else 0

    @property
    def fits(self) -> bool:
        return (
            self.threads <= MOST_THREADS
            and self.device.allows(self.tile_count * self.tiles[CHANNEL], self.threads, self.shared_bytes)
            and ceil_div(self.tile_count, self.chain) * self.slice_bytes <= SCRATCH_BYTES
        )

    @property
    def traffic(self) -> tuple[int, int]:
        """Bytes of the source's tiles and of the positions' that cross from the L2 cache, for the whole layer."""
        parts = ceil_div(self.layer.filters, self.shape[CHANNEL])  # of a group, which all read the same cells
        source = self.source.traffic((self.tiles[CHANNEL] // parts, *self.tiles[1:]))
        return parts * source, self.positions.traffic(self.tiles)

    def _margins(self) -> dict[str, Any]:
        axes, positions = self.layer.axes, self.layer.positions.shape[2:]
        return {
            "fill": epilogue.fill(self.layer.problem),
            "first": (0, *(along.start(1) for along in axes)),
            "stop": (0, *(along.start(1) + along.cells(count) for along, count in zip(axes, positions))),
            "extent": self.source.extent,
        }

    def params(self, tile_step: int) -> dict[str, Any]:
        return {
            "tiles": self.tiles,
            "subtiles": self.counts,
            "subtile_count": self.subtiles,
            "tile_count": self.tile_count,
            "tile_step": tile_step,
            "source": self.source.params(self.source_pitch, self.threads),
            "positions": self.positions.params(self.positions_pitch, self.threads),
            "margins": self._margins(),
            "positions_byte": self._positions_byte,
            "cleared_bytes": self.cleared_bytes,
        }
