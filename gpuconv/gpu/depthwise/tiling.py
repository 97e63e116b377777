"""The planning side of kernels/depthwise/halo.cuh: one way to cut a layer into tiles."""

from math import gcd, prod
from typing import Any

import numpy as np

from gpuconv.geometry.window import Padding, Shape, ceil_div, round_up
from gpuconv.gpu.common.split_k import longest_chain
from gpuconv.gpu.depthwise import banks
from gpuconv.gpu.depthwise.layer import CHANNEL, COLUMN, DEPTH, ROW, Layer, inner_axis
from gpuconv.gpu.depthwise.moves import Move
from gpuconv.gpu.depthwise.scheme import MOST_THREADS, Scheme, chunk, column_multiple
from gpuconv.gpu.device import Device
from gpuconv.gpu.plan import SCRATCH_BYTES
from gpuconv.gpu.tensor import WIDEST_ACCESS, Tensor

_WAVES = 3  # of a gradient's blocks


def _deep(shape: Shape, planes: int) -> Shape:
    return (shape[CHANNEL], planes, *shape[ROW:])


class Tiling:
    """Tiles of `counts` patches along each axis, which a walk takes `steps` at a time.

    `pad` replaces the plain pitches by those with fewest conflicts.
    """

    def __init__(self, layer: Layer, scheme: Scheme, device: Device, counts: Shape, steps: int) -> None:
        self.layer, self.scheme, self.device, self.counts, self.steps = layer, scheme, device, counts, steps
        self.shape = (
            counts[CHANNEL] * scheme.filters,
            counts[DEPTH],
            counts[ROW] * scheme.rows,
            counts[COLUMN] * scheme.columns,
        )
        self.tiles = tuple(map(ceil_div, layer.positions.shape[1:], _deep(self.shape, counts[DEPTH] * steps)))
        self.patches = prod(counts)
        if scheme.by_warps:
            multiple = counts[CHANNEL] if layer.is_gradient else 1
            self.threads = 32 * round_up(ceil_div(self.patches, ceil_div(self.patches, MOST_THREADS // 32)), multiple)
        else:
            self.threads = round_up(self.patches * scheme.bands_at_once(layer), 32)
        self._plan_moves()
        self._plan_layouts()
        self.conflicts = 1.0
        self._set_pitches(self._source_layout.pitches(), self._positions_layout.pitches())

    def _plan_moves(self) -> None:
        layer, scheme, sweeps = self.layer, self.scheme, self.layer.sweeps
        multiples = (1, 1, column_multiple(layer))
        channels = layer.sources * (1 if scheme.filters > 1 else self.shape[CHANNEL] // layer.filters)
        advance = (channels, *(n * sweep.stride // sweep.spread for n, sweep in zip(self.shape[1:], sweeps)))
        start = (0, *(sweep.start(multiple) for sweep, multiple in zip(sweeps, multiples)))
        needed = (channels, *(sweep.cells(n, m) for sweep, n, m in zip(sweeps, self.shape[1:], multiples)))
        last_patch = advance[COLUMN] - advance[COLUMN] // self.counts[COLUMN]
        if scheme.walk.lag:
            needed = _deep(needed, 1)
        self.cells = (*needed[:COLUMN], round_up(last_patch + scheme.columns_read, multiples[2]))
        source = self._move(layer.source, start, advance, self.cells, WIDEST_ACCESS, may_skew=True)
        widest = gcd(WIDEST_ACCESS // layer.staged.itemsize, self.shape[inner_axis(layer.positions)])
        if layer.residual:
            widest = gcd(widest, layer.residual.vector(1 + inner_axis(layer.positions)))
        positions = self._move(layer.positions, (0,) * 4, self.shape, self.shape, widest, layer.finishes_early)
        if self._filters_adjacent:
            positions = positions._replace(adjacent=True)
        # Narrow accesses are a slow way to write zeros, and a gradient's block clears once for many tiles.
        narrow = not source.adjacent or source.width * layer.source.dtype.itemsize < WIDEST_ACCESS
        self.clears = (narrow and not scheme.walk.lag and scheme.filters == 1) or layer.is_gradient
        if self.clears:
            first = (0, 0, 0, sweeps[2].lead(multiples[2]) // sweeps[2].spread)
            source = self._trim(source, first, needed, (Padding.zeros, *(sweep.mode for sweep in sweeps)))
            positions = self._trim(positions, (0,) * 4, self.shape, (Padding.zeros,) * 4)
        self.source, self.positions = source, positions

    @property
    def _filters_adjacent(self) -> bool:
        return self.scheme.filters > 1 and inner_axis(self.layer.positions) == CHANNEL

    @property
    def _staging_width(self) -> int:
        scheme = self.scheme
        step = scheme.filters if self._filters_adjacent else scheme.columns
        return 2 if scheme.by_warps else chunk(step, self.layer.staged.itemsize, scheme.lanes)

    def _plan_layouts(self) -> None:
        scheme, staged = self.scheme, self.layer.staged.itemsize
        self._source_layout = banks.Layout(self.cells, self.layer.source.dtype.itemsize, scheme.lanes)
        lanes = self.shape[CHANNEL] if self._filters_adjacent else scheme.lanes
        # Many filters side by side spread over all banks only if their pitch may be as fine as their accesses.
        multiple = max(self._staging_width, self.positions.elements) * staged if scheme.filters > 1 else WIDEST_ACCESS
        self._positions_layout = banks.Layout(self.shape, staged, lanes, multiple)

    def _move(self, tensor: Tensor, start: Shape, advance: Shape, cells: Shape, widest: int, may_skew: bool) -> Move:
        inner = inner_axis(tensor)
        width = gcd(
            widest, tensor.vector(1 + inner), cells[inner], start[inner], advance[inner] * (self.tiles[inner] > 1)
        )
        adjacent = (inner == CHANNEL) == (self.scheme.lanes > 1)
        return Move(tensor, start, advance, (0,) * 4, cells, width, adjacent, may_skew)

    def _trim(self, move: Move, first: Shape, stop: Shape, modes: tuple[Padding, ...]) -> Move:
        """Leaves out the cells that no tap meets, and those that are zero in every tile."""
        skip, extent = [], []
        for axis, (low, high, size) in enumerate(zip(first, stop, move.tensor.shape[1:])):
            moves = self.tiles[axis] > 1 or (axis == DEPTH and self.scheme.walk.lag)
            if not moves and modes[axis] is Padding.zeros:
                real = max(low, -move.start[axis]), min(high, size - move.start[axis])
                low, high = real if real[0] < real[1] else (low, high)
            width = move.width if axis == inner_axis(move.tensor) else 1
            skip.append(low - low % width)
            extent.append(round_up(high, width) - skip[-1])
        return move._replace(skip=tuple(skip), extent=tuple(extent))

    def pad(self) -> None:
        layer, scheme, (depth, down, across) = self.layer, self.scheme, self.layer.sweeps
        thread = np.arange(32 if scheme.by_warps else self.threads)
        if scheme.by_warps:
            channel = column = row = plane = 0 * thread
            filter_row = np.minimum(thread, layer.filter_rows - 1) * layer.is_gradient
            rows_read = thread * (not layer.is_gradient)
            patch, width = (channel, plane, thread // 4, thread % 4 * 2), 8
        else:
            sizes = (scheme.bands_at_once(layer), *self.counts[1:], self.counts[0])
            band, plane, row, column, channel = np.unravel_index(np.minimum(thread, prod(sizes) - 1), sizes)
            row, column, filter_row = row * scheme.rows, column * scheme.columns, band * scheme.band
            rows_read = row * down.stride // down.spread
            step = scheme.columns * across.stride // across.spread
            patch = (channel * (scheme.filters if self._filters_adjacent else 1), plane, row, column)
            width = chunk(step, layer.source.dtype.itemsize, scheme.lanes)
        source, tap_depth, tap_row = np.unravel_index(filter_row, (layer.sources, *layer.taps[:2]))
        corner = (
            channel // layer.filters * layer.sources * (scheme.filters == 1) + source,
            (plane * depth.stride + tap_depth * depth.dilation) // depth.spread,
            rows_read + tap_row * down.dilation,
            column * across.stride // across.spread,
        )
        source_pitch, reading = banks.padded(self._source_layout, np.stack(corner, 1), width, self.paired)
        positions_pitch, staging = banks.padded(self._positions_layout, np.stack(patch, 1), self._staging_width)
        self.conflicts = 0.85 * reading + 0.15 * staging
        self._set_pitches(source_pitch, positions_pitch)

    @property
    def paired(self) -> bool:
        """Whether each thread reads the same cells as its neighbour."""
        return self.scheme.filters > 1 and self.counts[CHANNEL] % 2 == 0

    @property
    def _overlays(self) -> bool:
        """Whether the tile of positions takes a source tile's place."""
        return not self.layer.is_gradient and (not self.scheme.by_warps or self.threads == 32 * self.patches)

    def _set_pitches(self, source: Shape, positions: Shape) -> None:
        """Lays out shared memory: the source's buffers, the positions' tiles, and the filters."""
        layer, scheme, walk = self.layer, self.scheme, self.scheme.walk
        self.source_pitch, self.positions_pitch = source, positions
        self._source_bytes = self._source_layout.nbytes(source)
        self._positions_bytes = self._positions_layout.nbytes(positions)
        self._buffer_bytes = max(self._source_bytes, self._overlays * self._positions_bytes)
        self._buffers_bytes = self._buffer_bytes * (walk.ring + walk.ahead)
        copies = 1 + walk.ahead if layer.is_gradient else not self._overlays
        self.filters_byte = self._buffers_bytes + copies * self._positions_bytes
        if layer.is_gradient:
            table = 0 if scheme.by_warps else self.own_taps * (self.threads + 1) * layer.sums.itemsize
            self.shared_bytes = max(self.filters_byte, table)
        else:
            self.shared_bytes = self.filters_byte + self.filter_count * scheme.filter_bytes
        self.resident = self.device.occupancy(self.threads, self.shared_bytes, round_up(scheme.registers, 8))

    @property
    def filter_count(self) -> int:
        """See `filter_slot` in stencil.cu."""
        lanes = self.scheme.lanes
        return self.counts[CHANNEL] + (8 - gcd(lanes, 8) if lanes > 8 else 0)

    @property
    def own_taps(self) -> int:
        """The sums in one thread of a stencil's gradient."""
        return self.scheme.band * self.scheme.walk.carried * self.layer.taps[2]

    @property
    def tiles_per_channel(self) -> int:
        return self.layer.positions.shape[0] * prod(self.tiles[1:])

    @property
    def shares(self) -> int:
        """Blocks for one tile of channels. They take several tiles to write fewer sums, or to load fewer filters."""
        tiles, scheme = self.tiles_per_channel, self.scheme
        if self.layer.is_gradient:
            terms = self.patches if scheme.by_warps else scheme.rows * scheme.columns * self.steps
            waves, most = _WAVES, max(1, longest_chain(self.layer.problem.dtype, on_tensor_cores=False) // terms)
        elif scheme.filters > 1:
            waves, most = 1, tiles
        else:
            return tiles
        wanted = max(1, waves * self.device.sm_count * self.resident // self.tiles[CHANNEL])
        return ceil_div(tiles, min(ceil_div(tiles, wanted), most))

    @property
    def blocks(self) -> int:
        return self.shares * self.tiles[CHANNEL]

    @property
    def slots(self) -> int:
        """Partial sums of each weight."""
        return self.shares * (self.threads // 32 // self.counts[CHANNEL] if self.scheme.by_warps else 1)

    @property
    def partials_bytes(self) -> int:
        return self.slots * self.layer.tensors["w"].size * self.layer.sums.itemsize if self.layer.is_gradient else 0

    @property
    def fits(self) -> bool:
        return (
            self.threads <= MOST_THREADS
            and self.device.allows(self.blocks, self.threads, self.shared_bytes)
            and self.partials_bytes <= SCRATCH_BYTES
        )

    @property
    def traffic_parts(self) -> tuple[int, int]:
        """Bytes of the source's tiles and of the positions' that cross from the L2 cache, for the whole layer."""
        parts = ceil_div(self.layer.filters, self.shape[CHANNEL])  # of a group, which all read the same cells
        source = self.source.traffic((self.tiles[CHANNEL] // parts, *self.tiles[1:]), self.steps, self.scheme.walk.lag)
        return parts * source, self.positions.traffic(self.tiles, self.steps)

    @property
    def traffic(self) -> int:
        return sum(self.traffic_parts)

    def params(self) -> dict[str, Any]:
        return {
            "tiles": self.tiles,
            "patches": self.counts,
            "patch_count": self.patches,
            "steps": self.steps,
            "tile_count": self.tiles_per_channel,
            "shares": self.shares,
            "source": self.source.params(self.source_pitch, self.threads),
            "positions": self.positions.params(self.positions_pitch, self.threads),
            "buffer_pitch": self._buffer_bytes // self.layer.source.dtype.itemsize,
            "positions_byte": 0 if self._overlays else self._buffers_bytes,
            "positions_pitch": self._positions_bytes // self.layer.staged.itemsize,
            "cleared_bytes": self.clears * (self.filters_byte if self.layer.is_gradient else self._source_bytes),
        }
