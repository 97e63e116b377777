"""Launches of pool_scan_backward.cu: a maximum's gradient along one axis."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from gpuconv.geometry.boxes import Box, even_length, slowest_first
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.window import Axis, ceil_div, round_up
from gpuconv.gpu.cost import Phase, Work
from gpuconv.gpu.device import Device
from gpuconv.gpu.plan import Kernel, Launch, Plan
from gpuconv.gpu.pool.axes import Windows
from gpuconv.gpu.pool.lines import (
    MOST_THREADS,
    SHORTEST_PIECE,
    Chooser,
    Lines,
    Map,
    Tiling,
    array_map,
    chunk_length,
    coordinate_map,
    holding,
    lines_of,
    partials,
    partials_map,
    price,
)
from gpuconv.gpu.tensor import Tensor, dense

_CARRY_CELLS = "carry cells"


@dataclass(frozen=True)
class ScanBackward:
    """Gives a `box` of dx. Tensors have the problem's coordinates, and `along` counts their axes."""

    device: Device
    chooser: Chooser
    axis: Axis
    along: int
    box: Box
    dy: Tensor
    argmax: Tensor
    dx: Tensor
    total: DType
    index: DType
    carry: Tensor | None = None  # the sum of each line's last run, which may go on in the next slab
    continues: bool = False  # whether a slab before has left that

    def plan(self) -> Plan:
        positions = self._windows.positions_over(self.box[self.along])
        tiling = self._best_gathering(ceil_div(len(positions), self._windows.period))
        plans = [Plan("", (self._launch(tiling, positions),))] if tiling else []
        if not tiling or self._windows.most_positions > SHORTEST_PIECE:
            plans.append(self._zeros().then(self._scattering(self._lines(positions, self._windows.period), positions)))
        return min(plans, key=lambda plan: plan.seconds)

    def continuing(self, positions: range) -> Plan:
        """Adds the amounts of these windows to those of the ones before, which start a multiple of the period away."""
        counts = [
            min(self._windows.period, self.axis.positions) if a == self.along else len(part)
            for a, part in enumerate(self.box)
        ]
        carry = replace(dense("carry", self.total, tuple(counts), slowest_first(self.dy.strides)[0]), is_scratch=True)
        scan = replace(self, carry=carry, continues=positions.start > 0)
        plan = scan._scattering(scan._lines(positions, self._windows.period), positions)
        plan = holding(plan, carry, replace(carry, buffer=_CARRY_CELLS, dtype=self.index))
        return plan if scan.continues else self._zeros().then(plan)

    def _zeros(self) -> Plan:
        tiling = self._best_gathering(0)
        assert tiling
        return Plan("", (self._launch(tiling, range(0)),))

    @cached_property
    def _windows(self) -> Windows:
        return Windows(self.axis)

    @property
    def _share_bytes(self) -> int:
        return 2 * max(self.total.itemsize, self.index.itemsize)

    def _lines(self, owned: range, step: int) -> Lines:
        """Of cells or of positions."""
        where = self.box, self.along
        maps = {name: array_map(getattr(self, name), *where) for name in ("dy", "argmax", "dx")}
        maps["owned"] = coordinate_map(owned.start, step, *where)
        maps["carry"] = Map(0, self.carry.strides if self.carry else (0,) * len(self.box), 0)
        return lines_of(*where, min(step, len(owned)), maps, (self.dy, self.dx))

    def _best(
        self, lines: Lines, tile: Callable[[int, int], Tiling | None], windows: int, scatters: bool
    ) -> Tiling | None:
        def fitting(tile_lines: int, most: int) -> Tiling | None:
            tiling = tile(tile_lines, most)
            return tiling if tiling and self._room(tiling, scatters) <= self.device.shared_bytes else None

        key = self.along, len(self.box[self.along]), windows, scatters, self._share_bytes
        return self.chooser.best(key, lines, fitting, lambda tiling: price(self._work(tiling, windows, scatters)))

    def _best_gathering(self, windows: int) -> Tiling | None:
        """For lines with at most so many windows."""
        cells, chunk = self.box[self.along], chunk_length(self._share_bytes)
        lines, apart = self._lines(cells, self.axis.dilation), self._apart
        needed, halo = ceil_div(len(cells), self.axis.dilation * chunk), ceil_div(self.axis.taps - 1, chunk)

        def tile(tile_lines: int, most: int) -> Tiling | None:
            longest = most if windows <= most * chunk else min(most, most * apart - halo)
            if longest < 1:
                return None
            owned = even_length(needed, longest)
            chunks = max(min(ceil_div(owned + halo, apart), ceil_div(windows, chunk)), owned)
            return Tiling(lines, chunk, tile_lines, chunks, owned, owned, ceil_div(needed, owned))

        return self._best(lines, tile, windows, scatters=False)

    def _scattering(self, lines: Lines, positions: range, level: int = 0) -> Plan:
        windows, chunk = ceil_div(len(positions), lines.maps["owned"].along), chunk_length(self._share_bytes)
        needed = max(ceil_div(windows, chunk), 1)

        def tile(tile_lines: int, most: int) -> Tiling | None:
            owned = even_length(needed, most)
            is_long = most * chunk >= SHORTEST_PIECE
            return Tiling(lines, chunk, tile_lines, owned, owned, owned, ceil_div(needed, owned)) if is_long else None

        tiling = self._best(lines, tile, windows, scatters=True)
        assert tiling
        if tiling.tiles == 1:
            return Plan("", (self._launch(tiling, positions, scatters=True),))
        edges = partials(f"edges {level}", self.total, lines, 2 * tiling.tiles)
        cells = replace(edges, buffer=f"edge cells {level}", dtype=self.index)
        plan = holding(Plan("", (self._launch(tiling, positions, True, (edges.buffer, cells.buffer)),)), edges, cells)
        maps = {"dy": partials_map(lines), "argmax": partials_map(lines), "owned": Map(0, (0,) * len(lines.sizes), 1)}
        lines = Lines(lines.sizes, {**lines.maps, **maps}, (lines.count,) * 2)
        return plan.then(replace(self, dy=edges, argmax=cells)._scattering(lines, range(2 * tiling.tiles), level + 1))

    @property
    def _apart(self) -> int:
        """The places from one of a line's windows to the next."""
        return self.axis.stride * self._windows.period // self.axis.dilation

    def _moves(self, tiling: Tiling, windows: int, scatters: bool) -> int:
        most = min(ceil_div(tiling.owned * tiling.chunk + self.axis.taps - 1, self._apart), windows)
        needed = tiling.chunk if scatters else ceil_div(round_up(most, tiling.chunk), tiling.chunks)
        return min(moves for moves in (3, tiling.chunk // 2 + 2, tiling.chunk) if moves >= needed)

    def _room(self, tiling: Tiling, scatters: bool) -> int:
        sums = 0 if scatters else tiling.room(self.total.itemsize)
        return tiling.room(self._share_bytes) + tiling.threads * self._share_bytes + sums

    def _work(self, tiling: Tiling, windows: int, scatters: bool) -> Work:
        warps, places, words = ceil_div(tiling.threads, 32), tiling.threads * tiling.chunk, self.total.itemsize / 4
        owned, apart = tiling.owned * tiling.chunk, 1 if scatters else self._apart
        read = tiling.tile_lines * min((owned + (not scatters) * self.axis.taps) / apart, windows)
        written = tiling.tile_lines * owned * (not scatters)
        reads = [tiling.traffic(0, tensor.dtype.itemsize) for tensor in (self.dy, self.argmax)]
        l2_bytes, wavefronts = (read * sum(each) for each in zip(*reads))
        reading = Phase(
            warps * (150 + tiling.chunk + self._moves(tiling, windows, scatters) * 14),
            0,
            wavefronts + places * 3 * words / 32,
            l2_bytes,
            1,
        )
        steps = min(ceil_div(self._windows.most_positions, tiling.chunk), tiling.chunks).bit_length()
        adding = Phase(read * 14 / 32 + warps * steps * 25, 0, read * 4 * words / 32)
        l2_bytes, wavefronts = (written * each for each in tiling.traffic(1, self.dx.dtype.itemsize))
        writing = Phase(warps * (40 + tiling.chunk * 7), 0, wavefronts + places * words / 32, l2_bytes)
        dram_bytes = tiling.dram_bytes(self.device, min(read, tiling.tile_lines * owned / apart), self.dy, self.argmax)
        dram_bytes += tiling.dram_bytes(self.device, written, self.dx)
        occupancy = self.device.occupancy(32 * warps, self._room(tiling, scatters), 64)
        return Work(self.device, tiling.blocks, 32 * warps, occupancy, dram_bytes, (reading, adding, writing))

    def _launch(
        self, tiling: Tiling, positions: range, scatters: bool = False, edges: tuple[str | None, ...] = (None, None)
    ) -> Launch:
        cells, share, size = self.box[self.along], self._share_bytes, self.total.itemsize
        maps = {**tiling.lines.maps, "edges": partials_map(tiling.lines)}
        params = {name: each._asdict() for name, each in maps.items()} | {
            "tiling": tiling.params,
            "from_interleaved": tiling.interleaved[0],
            "to_interleaved": tiling.interleaved[1],
            "owned_step": maps["owned"].along,
            "windows": self._windows.params,
            "low": positions.start,
            "high": positions.stop,
            "first_cell": cells.start,
            "end_cell": cells.stop,
            "longest_run": min(ceil_div(self._windows.most_positions, tiling.chunk), tiling.chunks) * bool(positions),
            "continues": self.continues,
            "pitch": tiling.pitch(share),
            "sums_pitch": 0 if scatters else tiling.pitch(size),
        }
        windows = ceil_div(len(positions), self._windows.period)
        kernel = Kernel.of(
            "pool_scan_backward",
            SCATTERS=scatters,
            MOVES=self._moves(tiling, windows, scatters),
            DILATED=self.axis.dilation > 1 and not scatters,
            Source=self.dy.dtype,
            Result=self.dx.dtype,
            Index=self.argmax.dtype,
            Sum=self.total,
            LINE_AXES=len(tiling.lines.sizes),
            CHUNK=tiling.chunk,
            MOST_THREADS=MOST_THREADS,
            index_t=self.index,
        )
        shared_bytes = (tiling.threads + tiling.tile_lines * tiling.pitch(share)) * share
        shared_bytes += 0 if scatters else tiling.tile_lines * tiling.pitch(size) * size
        work = self._work(tiling, windows, scatters)
        carry = (self.carry.buffer, _CARRY_CELLS) if self.carry and not edges[0] else (None, None)
        buffers = self.dy.buffer, self.argmax.buffer, self.dx.buffer, *edges, *carry
        return Launch(kernel, tiling.blocks, tiling.threads, buffers, params, work, shared_bytes)
