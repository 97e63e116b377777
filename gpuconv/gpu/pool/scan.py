"""Launches of pool_scan.cu: a pool along one axis, or an average's gradient."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import inf, isqrt
from typing import Any

import numpy as np

from gpuconv.geometry.boxes import Box, even_length
from gpuconv.geometry.dtypes import FLOAT32, DType, is_inexact
from gpuconv.geometry.problems import Reduction
from gpuconv.geometry.window import Axis, Padding, Shape, ceil_div
from gpuconv.gpu.cost import Phase, Work
from gpuconv.gpu.device import Device
from gpuconv.gpu.plan import Kernel, Launch, Plan
from gpuconv.gpu.pool.axes import UNIT_AXIS, Windows, cells_under, padded_cells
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
from gpuconv.gpu.tensor import Tensor

_FEWEST_GROUPED = 12  # chunks in a middle


@dataclass(frozen=True)
class Scan:
    """Gives a `box` of the result. Tensors have the problem's coordinates, and `along` counts their axes."""

    device: Device
    chooser: Chooser
    reduction: Reduction
    axis: Axis
    along: int
    box: Box
    source: Tensor
    result: Tensor | None
    value: DType  # of partial results
    index: DType
    backward: bool = False
    source_indices: Tensor | None = None  # laid out as the source is
    indices: Tensor | None = None
    plane_steps: Shape = ()  # what each coordinate adds to an index, if anything
    first_index: int = 0
    fill: complex | None = None
    divisor: int | range = 1  # or the cells that count toward it
    partial_bytes: float = inf  # that the partial results of long windows should stay within

    def plan(self, scratch: str = "gaps") -> Plan:
        key = self.axis, self.along, self.backward, len(self._written), self._item_bytes
        best = self.chooser.best(key, self._lines, self._tiling, lambda option: self._price(*option))
        assert best
        tiling, gap = best
        if not gap:
            return Plan("", (self._launch(tiling, self.axis.taps),))
        # The gap of each tile is the owned places of the next few.
        owned, lines = tiling.owned * tiling.chunk, tiling.lines
        count, whole = tiling.tiles + gap - 1, (range(1), range(lines.count), range(tiling.tiles))
        totals, gaps = (
            self._partials(name, lines, n) for name, n in ((f"{scratch} totals", count), (scratch, tiling.tiles))
        )
        plan = holding(Plan("", (self._totals(tiling, gap, *totals),)), *totals)
        if gap > 1:
            axis = Axis(count, gap, 1, 1, 0, 0, tiling.tiles)
            joining = Scan(
                self.device, self.chooser, self.reduction, axis, 2, whole, totals[0], gaps[0], self.value, self.index
            )
            joining = replace(joining, source_indices=totals[1], indices=gaps[1])
            plan = plan.then(holding(joining.plan(f"{scratch} of gaps"), *gaps))
        return plan.then(Plan("", (self._launch(tiling, self.axis.taps - gap * owned, gaps if gap > 1 else totals),)))

    @property
    def _item_bytes(self) -> int:
        """Of an `Item` in the kernel."""
        held = self.value.itemsize if is_inexact(self.value) else max(self.value.itemsize, 4)
        return 2 * max(held, self.index.itemsize) if self.indices else held

    @property
    def _ends(self) -> tuple[Tensor, Tensor]:
        result = self.result or self.indices
        assert result
        return self.source, result

    @cached_property
    def _written(self) -> range:
        """The coordinates of the result's places."""
        part, stride = self.box[self.along], 1 if self.backward else self.axis.stride
        return range(part.start * stride, part[-1] * stride + 1)

    @cached_property
    def _lines(self) -> Lines:
        axis, where = self.axis, (self.box, self.along)
        shift = axis.before - axis.span + 1 if self.backward else -axis.before
        maps = {
            "from": coordinate_map(self._written.start + shift, axis.dilation, *where),
            "to": coordinate_map(self._written.start, axis.dilation, *where),
            "source": array_map(self.source, *where),
            "result": array_map(self._ends[1], *where),
            "plane": array_map(
                replace(self.source, strides=self.plane_steps or (0,) * len(self.box), offset=self.first_index), *where
            ),
            "indices": array_map(self.indices or self._ends[1], *where),
        }
        return lines_of(*where, min(axis.dilation, len(self._written)), maps, self._ends)

    def _tiling(self, tile_lines: int, most: int) -> tuple[Tiling, int] | None:
        """With its gap, as a multiple of the owned places."""
        chunk, reach = chunk_length(self._item_bytes), self.axis.taps - 1
        needed, halo = ceil_div(len(self._written), self.axis.dilation * chunk), ceil_div(reach, chunk)
        owned, gap = most - halo, 0
        if 4 * owned < most and reach >= 2 * SHORTEST_PIECE:
            fitting = (n for n in range(most // 2, 0, -1) if 2 * n + ceil_div(reach % (n * chunk), chunk) <= most)
            if (owned := next(fitting, 0)) * chunk < SHORTEST_PIECE:
                return None
            gap = max(reach // (owned * chunk) - 1, 0)
        if owned < 1:
            return None
        owned = owned if gap else even_length(needed, owned)
        tiling = Tiling(self._lines, chunk, tile_lines, halo + owned * (1 - gap), owned, owned, ceil_div(needed, owned))
        return (tiling, gap) if self._room(tiling) <= self.device.shared_bytes else None

    def _room(self, tiling: Tiling) -> int:
        return tiling.room(self._item_bytes) + 3 * tiling.threads * self._item_bytes

    def _price(self, tiling: Tiling, gap: int) -> tuple[float, float]:
        """Room comes before time, since a plan that overruns its scratch is lost. Longer tiles leave fewer totals."""
        if not gap:
            return 0, price(self._work(tiling))
        totals = _totals_tiling(tiling, gap)
        size = self.value.itemsize + self.index.itemsize * bool(self.indices)
        excess = size * tiling.lines.count * (totals.tiles + tiling.tiles * (gap > 1)) - self.partial_bytes
        seconds = price(self._work(totals, writes=False)) * (1 + 0.1 * (gap > 1))
        return max(excess, 0), price(self._work(tiling)) + seconds

    def _work(self, tiling: Tiling, writes: bool = True) -> Work:
        stride, warps, words = self.axis.stride, ceil_div(tiling.threads, 32), max(self._item_bytes / 4, 1)
        places, share = tiling.threads * tiling.chunk, tiling.owned / tiling.chunks
        counts = places / (stride if self.backward else 1), writes * places * share / (1 if self.backward else stride)
        moves, dram_bytes = [], 0.0
        for side, tensors in enumerate(((self.source, self.source_indices), (self.result, self.indices))):
            l2_bytes = wavefronts = 0.0
            for tensor in filter(None, tensors):
                each = tiling.traffic(side, tensor.dtype.itemsize)
                l2_bytes, wavefronts = l2_bytes + counts[side] * each[0], wavefronts + counts[side] * each[1]
            dram_bytes += tiling.dram_bytes(
                self.device, counts[side] * (1 if side else tiling.advance / tiling.chunks), *tensors
            )
            each_place = 6 + 3 * bool(self.indices) + 4 * (stride > 1) * (side != self.backward)
            each_place += 15 * isinstance(self.divisor, range) * (side != self.backward)
            instructions = warps * (
                40 + 60 * (1 - side) + each_place * (counts[1] / tiling.threads if side else tiling.chunk)
            )
            moves.append(Phase(instructions, 0, wavefronts + places * words / 32, l2_bytes, 1 - side))
        join = 1 if self.reduction is Reduction.avg else 4 + 1.5 * bool(self.indices)
        joins = tiling.chunk * (1 + 3 * share)
        middle = 3 * isqrt(tiling.chunks - tiling.owned) * (8 + join)
        scanning = Phase(warps * (joins * join + 3 * tiling.chunk + middle), 0, places * words * (1 + 2 * share) / 32)
        occupancy = self.device.occupancy(32 * warps, self._room(tiling), 64)
        return Work(self.device, tiling.blocks, 32 * warps, occupancy, dram_bytes, (moves[0], scanning, moves[1]))

    def _partials(self, name: str, lines: Lines, count: int) -> tuple[Tensor, Tensor | None]:
        """Values and indices, so many for each line."""
        values = partials(name, self.value, lines, count)
        return values, replace(values, buffer=f"{name} indices", dtype=self.index) if self.indices else None

    def _totals(self, tiling: Tiling, gap: int, values: Tensor, indices: Tensor | None) -> Launch:
        """Reduces the owned places of every tile but the first, and of those that would follow the last."""
        owned, lines = tiling.owned * tiling.chunk, tiling.lines
        source, dense = lines.maps["from"], partials_map(lines)
        maps = {
            "from": source._replace(origin=source.origin + owned * source.along),
            "to": Map(0, (0,) * len(lines.sizes), 1),
            "result": dense,
            "indices": dense,
        }
        tiling = _totals_tiling(replace(tiling, lines=replace(lines, maps={**lines.maps, **maps})), gap)
        scan = replace(self, result=values, indices=indices, divisor=self.divisor if self.backward else 1)
        return scan._launch(tiling, owned, every=owned)

    def _reading(self) -> tuple[Padding, int, range]:
        """The padding mode after clamping, the lattice, and the coordinates that cells are clamped to."""
        axis, part = self.axis, self.box[self.along]
        if self.backward:
            needed = Windows(axis).positions_over(part)
            return Padding.zeros, 1, range(needed.start * axis.stride, max(needed.stop, needed.start) * axis.stride)
        ignores = axis.mode is Padding.zeros and self.fill is None and self.reduction is not Reduction.avg
        if ignores or axis.mode is Padding.replicate:
            return Padding.replicate, axis.dilation if ignores else 1, cells_under(axis, part)
        return axis.mode, 1, padded_cells(axis, part)

    def _kernel(self, tiling: Tiling, taps: int, mode: Padding, strided: bool) -> Kernel:
        selects = self.reduction is not Reduction.avg
        total = FLOAT32 if selects else self.value
        return Kernel.of(
            "pool_scan",
            REDUCTION=self.reduction,
            BACKWARD=self.backward,
            SHORT_TAPS=taps if taps <= tiling.chunk else 0,
            MODE=mode,
            SPREAD=self.backward and self.axis.stride > 1,
            STRIDED=strided,
            DIVIDES=self.divisor != 1,
            COUNTED=isinstance(self.divisor, range),
            INDEXED=bool(self.indices),
            Index=self.indices.dtype if self.indices else self.index,
            SourceIndex=self.source_indices.dtype if self.source_indices else self.index,
            Source=self.source.dtype,
            Result=self.result.dtype if self.result else self.value,
            Sum=total,
            Real=np.finfo(total).dtype,
            Value=self.value,
            Filler=self.value if selects else np.finfo(total).dtype,
            LINE_AXES=len(tiling.lines.sizes),
            CHUNK=tiling.chunk,
            MOST_THREADS=MOST_THREADS,
            index_t=self.index,
        )

    def _launch(
        self, tiling: Tiling, taps: int, gaps: tuple[Tensor | None, ...] = (None, None), every: int = 0
    ) -> Launch:
        """With `every`, it writes only the first window of each tile."""
        axis, maps = self.axis, {name: each._asdict() for name, each in tiling.lines.maps.items()}
        mode, lattice, needed = self._reading()
        stride = every or (1 if self.backward else axis.stride)
        written = range(tiling.tiles) if every else self.box[self.along]

        def side(nth: int, stride: int, coordinate: str, array: str, bounds: range) -> dict[str, Any]:
            found = {"interleaved": tiling.interleaved[nth], "stride": stride}
            return found | {
                "coordinate": maps[coordinate],
                "array": maps[array],
                "low": bounds.start,
                "high": bounds.stop - 1,
            }

        starts = {"taps": tiling.owned * tiling.chunk, "stride": stride, "dilation": maps["to"]["along"]}
        counted, count = (self.divisor, 1) if isinstance(self.divisor, range) else (range(0), self.divisor)
        middle, fill, pitch = taps // tiling.chunk, self.fill or 0, tiling.pitch(self._item_bytes)
        params = {
            "tiling": tiling.params,
            "from": side(0, axis.stride, "from", "source", needed),
            "to": side(1, stride, "to", "result", written),
            "indices": maps["indices"],
            "gaps": partials_map(tiling.lines)._asdict(),
            "size": axis.positions if self.backward else axis.size,
            "plane": maps["plane"],
            "lattice": lattice,
            "windows": Windows(axis).params,
            "owned_starts": Windows(replace(UNIT_AXIS, **starts)).params,
            "counted_low": counted.start,
            "counted_high": counted.stop,
            "gap": axis.taps - taps if gaps[0] else 0,
            "taps": taps,
            "group": isqrt(middle) if middle >= _FEWEST_GROUPED else 0,
            "pitch": pitch,
            "count": count,
            "reciprocal": 1 / count,
            "fill": (fill.real, fill.imag),
        }
        tensors = (self.source, self.source_indices, *gaps, self.result, self.indices)
        return Launch(
            self._kernel(tiling, taps, mode, stride > 1),
            tiling.blocks,
            tiling.threads,
            tuple(tensor.buffer if tensor else None for tensor in tensors),
            params,
            self._work(tiling, writes=not every),
            (tiling.tile_lines * pitch + 3 * tiling.threads * (taps > tiling.chunk)) * self._item_bytes,
        )


def _totals_tiling(tiling: Tiling, gap: int) -> Tiling:
    return replace(tiling, chunks=tiling.owned + 1, owned=1, tiles=tiling.tiles + gap - 1)
