"""The planning side of kernels/halo.cuh: one way to cut a layer into tiles, and its estimated time."""

from math import gcd, prod
from typing import Any

import numpy as np

from gpuconv.geometry.window import Padding, Shape, ceil_div, round_up
from gpuconv.gpu.card import CACHE_BYTES_PER_CLOCK, CLOCK, Card
from gpuconv.gpu.plan import SCRATCH_BYTES
from gpuconv.gpu.schedules.depthwise import banks
from gpuconv.gpu.schedules.depthwise.layer import CHANNEL, COLUMN, DEPTH, LONGEST_CHAIN, ROW, Layer, inner_axis
from gpuconv.gpu.schedules.depthwise.moves import Move
from gpuconv.gpu.schedules.depthwise.scheme import MOST_THREADS, Scheme, chunk, column_multiple
from gpuconv.gpu.tensor import WIDEST_ACCESS, Tensor

# Estimates from instruction listings and published latencies, not from measurements.
_ISSUE_RATE = 3.4  # instructions of warps, per clock and multiprocessor
_WARP_CLOCKS = 2  # per instruction, for a warp on its own
_WAIT_CLOCKS = 1200  # for a tile's first load and its barriers
_REFETCH_DELAY = 0.4  # of a byte that a second block fetches again, against one from device memory
_CONFLICT_DELAY = 0.25  # a conflict holds up its warp, even while the banks have time to spare
_WAVES = 3  # of a gradient's blocks
_WARP_INSTRUCTIONS = 130  # to find its tile and patch
_TAP_INSTRUCTIONS = 25  # to move one weight in, or one partial sum out


def _bottleneck(*clocks: float) -> float:
    """Near the largest. Unlike `overlapped`, it lets one term contain the others without counting them twice."""
    return sum(part**4 for part in clocks) ** 0.25


def _deep(shape: Shape, planes: int) -> Shape:
    return (shape[CHANNEL], planes, *shape[ROW:])


class Tiling:
    """Tiles of `counts` patches along each axis, which a ring takes `steps` at a time.

    `pad` replaces the plain pitches by those with fewest conflicts.
    """

    def __init__(self, layer: Layer, scheme: Scheme, card: Card, counts: Shape, steps: int) -> None:
        self.layer, self.scheme, self.card, self.counts, self.steps = layer, scheme, card, counts, steps
        self.shape = (counts[0], counts[1], counts[ROW] * scheme.rows, counts[COLUMN] * scheme.columns)
        self.tiles = tuple(map(ceil_div, layer.positions.shape[1:], _deep(self.shape, counts[DEPTH] * steps)))
        self.patches = prod(counts)
        if scheme.by_warps:
            multiple = counts[CHANNEL] if layer.is_gradient else 1
            self.threads = 32 * round_up(ceil_div(self.patches, ceil_div(self.patches, MOST_THREADS // 32)), multiple)
        else:
            self.threads = round_up(self.patches * (layer.filter_rows // scheme.band if layer.is_gradient else 1), 32)
        self._plan_moves()
        self.source_pitch = banks.pitches(self.cells, scheme.lanes, layer.source.dtype.itemsize)
        self.positions_pitch = banks.pitches(self.shape, scheme.lanes, layer.staged.itemsize)
        self.conflicts = 1.0

    def _plan_moves(self) -> None:
        layer, scheme, sweeps = self.layer, self.scheme, self.layer.sweeps
        multiples = (1, 1, column_multiple(layer))
        channels = self.shape[CHANNEL] // layer.filters * layer.sources
        advance = (channels, *(n * sweep.stride // sweep.spread for n, sweep in zip(self.shape[1:], sweeps)))
        start = (0, *(sweep.start(multiple) for sweep, multiple in zip(sweeps, multiples)))
        needed = (channels, *(sweep.cells(n, m) for sweep, n, m in zip(sweeps, self.shape[1:], multiples)))
        last_patch = advance[COLUMN] - advance[COLUMN] // self.counts[COLUMN]
        self.cells = (*needed[:COLUMN], round_up(last_patch + scheme.columns_read, multiples[2]))
        source = self._move(layer.source, start, advance, self.cells, WIDEST_ACCESS, may_skew=True)
        widest = gcd(WIDEST_ACCESS // layer.staged.itemsize, self.shape[inner_axis(layer.positions)])
        if layer.residual:
            widest = gcd(widest, layer.residual.vector(1 + inner_axis(layer.positions)))
        positions = self._move(layer.positions, (0,) * 4, self.shape, self.shape, widest, layer.finishes_early)
        # Narrow accesses are a slow way to write zeros, and a gradient's block clears once for many tiles.
        narrow = not source.adjacent or source.width * layer.source.dtype.itemsize < WIDEST_ACCESS
        self.clears = (narrow and scheme.ring == 1) or layer.is_gradient
        if self.clears:
            first = (0, 0, 0, sweeps[2].lead(multiples[2]) // sweeps[2].spread)
            source = self._trim(source, first, needed, (Padding.zeros, *(sweep.mode for sweep in sweeps)))
            positions = self._trim(positions, (0,) * 4, self.shape, (Padding.zeros,) * 4)
        if scheme.ring > 1:
            source = source._replace(extent=_deep(source.extent, 1))
        self.source, self.positions = source, positions

    def _move(self, tensor: Tensor, start: Shape, advance: Shape, cells: Shape, widest: int, may_skew: bool) -> Move:
        inner = inner_axis(tensor)
        width = gcd(widest, tensor.vector(1 + inner), cells[inner], advance[inner] * (self.tiles[inner] > 1))
        adjacent = (inner == CHANNEL) == (self.scheme.lanes > 1)
        return Move(tensor, start, advance, (0,) * 4, cells, width, adjacent, may_skew)

    def _trim(self, move: Move, first: Shape, stop: Shape, modes: tuple[Padding, ...]) -> Move:
        """Leaves out the cells that no tap meets, and those that are zero in every tile."""
        skip, extent = [], []
        for axis, (low, high, size) in enumerate(zip(first, stop, move.tensor.shape[1:])):
            if self.tiles[axis] == 1 and modes[axis] is Padding.zeros and (axis != DEPTH or self.scheme.ring == 1):
                real = max(low, -move.start[axis]), min(high, size - move.start[axis])
                low, high = real if real[0] < real[1] else (low, high)
            width = move.width if axis == inner_axis(move.tensor) else 1
            skip.append(low - low % width)
            extent.append(round_up(high, width) - skip[-1])
        return move._replace(skip=tuple(skip), extent=tuple(extent))

    def pad(self) -> None:
        layer, scheme, (depth, down, across) = self.layer, self.scheme, self.layer.sweeps
        itemsize, staged = layer.source.dtype.itemsize, layer.staged.itemsize
        thread = np.arange(32 if scheme.by_warps else self.threads)
        if scheme.by_warps:
            channel = column = row = plane = 0 * thread
            filter_row = np.minimum(thread, layer.filter_rows - 1) * layer.is_gradient
            rows_read = thread * (not layer.is_gradient)
            patch, widths = (channel, plane, thread // 4, thread % 4 * 2), (8, 2)
        else:
            sizes = (layer.filter_rows // scheme.band if layer.is_gradient else 1, *self.counts[1:], self.counts[0])
            band, plane, row, column, channel = np.unravel_index(np.minimum(thread, prod(sizes) - 1), sizes)
            row, column, filter_row = row * scheme.rows, column * scheme.columns, band * scheme.band
            rows_read = row * down.stride // down.spread
            step = scheme.columns * across.stride // across.spread
            patch = (channel, plane, row, column)
            widths = chunk(step, itemsize, scheme.lanes), chunk(scheme.columns, staged, scheme.lanes)
        source, tap_depth, tap_row = np.unravel_index(filter_row, (layer.sources, *layer.taps[:2]))
        corner = (
            channel // layer.filters * layer.sources + source,
            (plane * depth.stride + tap_depth * depth.dilation) // depth.spread,
            rows_read + tap_row * down.dilation,
            column * across.stride // across.spread,
        )
        self.source_pitch, reading = banks.padded(self.cells, scheme.lanes, itemsize, np.stack(corner, 1), widths[0])
        self.positions_pitch, staging = banks.padded(self.shape, scheme.lanes, staged, np.stack(patch, 1), widths[1])
        self.conflicts = 0.85 * reading + 0.15 * staging

    @property
    def _source_bytes(self) -> int:
        return banks.tile_elements(self.cells, self.source_pitch) * self.layer.source.dtype.itemsize

    @property
    def _positions_bytes(self) -> int:
        return banks.tile_elements(self.shape, self.positions_pitch) * self.layer.staged.itemsize

    @property
    def _overlays(self) -> bool:
        """Whether the tile of positions takes the source tile's place."""
        return not (self.layer.is_gradient or self.scheme.by_warps)

    @property
    def filters_byte(self) -> int:
        """Where both tiles have ended."""
        return (max if self._overlays else sum)((self._source_bytes, self._positions_bytes))

    @property
    def shared_bytes(self) -> int:
        layer, scheme = self.layer, self.scheme
        if not layer.is_gradient:
            itemsize = (layer.problem.dtype if scheme.by_warps else layer.sums).itemsize
            return self.filters_byte + self.shape[CHANNEL] * (layer.filter_taps | 1) * itemsize
        table = 0 if scheme.by_warps else scheme.band * layer.taps[2] * (self.threads + 1) * layer.sums.itemsize
        return max(self.filters_byte, table)

    @property
    def _resident(self) -> int:
        return self.card.resident_blocks(self.threads, self.shared_bytes, round_up(self.scheme.registers, 8))

    @property
    def tiles_per_channel(self) -> int:
        return self.layer.positions.shape[0] * prod(self.tiles[1:])

    @property
    def shares(self) -> int:
        """Blocks for one tile of channels. A gradient's blocks take several tiles, to have fewer sums to write."""
        tiles, scheme = self.tiles_per_channel, self.scheme
        if not self.layer.is_gradient:
            return tiles
        terms = self.patches if scheme.by_warps else scheme.rows * scheme.columns * self.steps
        wanted = max(1, _WAVES * self.card.multiprocessors * self._resident // self.tiles[CHANNEL])
        return ceil_div(tiles, max(1, min(ceil_div(tiles, wanted), LONGEST_CHAIN // terms)))

    @property
    def blocks(self) -> int:
        return self.shares * self.tiles[CHANNEL]

    @property
    def slots(self) -> int:
        """Partial sums of each weight."""
        return self.shares * (self.threads // 32 // self.counts[CHANNEL] if self.scheme.by_warps else 1)

    @property
    def _partials_bytes(self) -> int:
        return self.slots * self.layer.tensors["w"].size * self.layer.sums.itemsize if self.layer.is_gradient else 0

    @property
    def fits(self) -> bool:
        ring = self.scheme.ring
        return (
            self.threads <= MOST_THREADS
            and self.shared_bytes <= self.card.shared_bytes
            and self.blocks < 2**31
            and not (self._overlays and ring > 1 and self._positions_bytes * ring > self._source_bytes)
            and self._partials_bytes <= SCRATCH_BYTES
        )

    @property
    def traffic(self) -> int:
        """Bytes of both tiles that cross from the L2 cache, for the whole layer."""
        source = self.source.traffic(self.tiles, self.steps, self.scheme.ring)
        return source + self.positions.traffic(self.tiles, self.steps)

    def seconds(self) -> float:
        layer, scheme, card = self.layer, self.scheme, self.card
        warps, blocks, traffic = self.threads // 32, self.blocks, self.traffic
        rounds = ceil_div(self.tiles_per_channel, blocks // self.tiles[CHANNEL]) * self.steps
        work, turns = (self.patches, ceil_div(self.patches, warps)) if scheme.by_warps else (warps, 1)
        loads = (self.steps + scheme.ring - 1) / self.steps
        moving, wavefronts = (
            loads * a + b for a, b in zip(self.source.cost(self.threads), self.positions.cost(self.threads))
        )
        taps = self.shape[CHANNEL] * layer.filter_taps / 32 * _TAP_INSTRUCTIONS
        summing = warps * (3 * scheme.band * layer.taps[2] + 100) if layer.is_gradient and not scheme.by_warps else 0
        clearing = self.clears * prod(self.cells) * layer.source.dtype.itemsize / (32 * WIDEST_ACCESS) * 4
        overhead = moving + warps * _WARP_INSTRUCTIONS + (taps + summing + clearing) / rounds
        issuing = (overhead + work * scheme.instructions) / _ISSUE_RATE
        multiplying = work * scheme.multiply_adds / card.multiply_adds(scheme.unit) * CLOCK
        sharing = wavefronts + clearing / rounds + work * scheme.wavefronts * self.conflicts
        fetching = traffic / (self.tiles_per_channel * self.tiles[CHANNEL] * self.steps) / CACHE_BYTES_PER_CLOCK
        computing = _bottleneck(max(issuing, multiplying), sharing)
        # A block loads, computes and stores in turn; only other blocks can fill the gaps.
        one_warp = _WARP_CLOCKS * (overhead / warps + turns * scheme.instructions)
        alone = _WAIT_CLOCKS + fetching + max(one_warp, computing)
        together = min(self._resident, ceil_div(blocks, card.multiprocessors))
        clocks = rounds * _bottleneck(computing, fetching, alone / together)
        once = layer.source.nbytes + layer.positions.nbytes
        memory = once + (layer.residual.nbytes if layer.residual else 0) + self._partials_bytes
        refetching = _REFETCH_DELAY * max(0, traffic - once) / card.bandwidth
        return card.seconds(blocks, clocks / CLOCK, memory) * (1 + _CONFLICT_DELAY * (self.conflicts - 1)) + refetching

    def params(self) -> dict[str, Any]:
        return {
            "tiles": self.tiles,
            "patches": self.counts,
            "patch_count": self.patches,
            "steps": self.steps,
            "source": self.source.params(self.source_pitch, self.threads),
            "positions": self.positions.params(self.positions_pitch, self.threads),
            "positions_byte": self._source_bytes,
            "cleared_bytes": self.clears * (self.filters_byte if self.layer.is_gradient else self._source_bytes),
        }
