"""One way to cut a correlation into tiles of positions and stages of taps, and the work that it takes."""

from math import ceil, prod
from typing import NamedTuple

from gpuconv.geometry.boxes import even_length
from gpuconv.geometry.dtypes import accumulator
from gpuconv.geometry.window import Shape, ceil_div, round_up
from gpuconv.gpu import cost
from gpuconv.gpu.common.matrix import SECTOR
from gpuconv.gpu.common.split_k import PARTIAL_BYTES
from gpuconv.gpu.cost import Phase, Work
from gpuconv.gpu.device import CLOCK, Device, Unit
from gpuconv.gpu.fir.correlation import OUT, SOURCE, WEIGHTS, Correlation
from gpuconv.gpu.shared_layout import WAVEFRONT_BYTES
from gpuconv.gpu.tensor import WIDEST_ACCESS

MOST_THREADS, _FEWEST_THREADS = 256, 128
LONGEST_CHAIN = 2048  # of additions: of a stage's products in one thread, and of a slice's stages
_SUSTAINED = {Unit.fma32: 0.85, Unit.fma64: 0.72}  # of the peak, with three operands from the register banks
LINE_BYTES = 16  # in the table of lines
_LONGEST_LINE, _LINE_VECTORS = 36, {4: 7, 8: 13, 16: 17}  # odd, so that successive lines start in different banks


class Sliding:
    """What all tilings of a correlation share."""

    def __init__(self, correlation: Correlation, device: Device) -> None:
        self.correlation, self.device, self.coordinates = correlation, device, correlation.coordinates
        dtype = accumulator(correlation.problem.dtype)
        self.itemsize, self.vector = dtype.itemsize, WIDEST_ACCESS // dtype.itemsize
        self.unit = Unit.fma(dtype)
        self.real_products = 4 if dtype.kind == "c" else 1
        taps = self.coordinates[0].taps
        self.line_taps = taps if taps <= _LONGEST_LINE else _LINE_VECTORS[self.itemsize] * self.vector
        self.lines = (ceil_div(taps, self.line_taps), *(c.taps for c in self.coordinates[1:]))
        self.slice_bytes = correlation.arrays[OUT].tensor.size * self.itemsize
        # For each array, the bytes that each coordinate moves, and the coordinates from the fastest to the slowest.
        self.moves = [
            [abs(c.steps[which] * tensor.strides[c.axis]) * tensor.dtype.itemsize for c in self.coordinates]
            for which, (tensor, _) in enumerate(correlation.arrays)
        ]
        self.orders = [sorted(range(len(moves)), key=moves.__getitem__) for moves in self.moves]

    def subtiles(self, run: int) -> Shape:
        return (ceil_div(self.coordinates[0].positions, run), *(c.positions for c in self.coordinates[1:]))


class Sizes(NamedTuple):
    run: int  # RUN in fir.cu
    subtiles: Shape  # of a tile, along each coordinate
    lines: Shape  # of a stage


class Tiling:
    def __init__(self, sliding: Sliding, sizes: Sizes) -> None:
        self.sliding, (self.run, self.subtiles, self.lines) = sliding, sizes
        self.subtile_count, self.line_count = prod(self.subtiles), prod(self.lines)
        self.turns = ceil_div(self.line_count, max(1, MOST_THREADS // self.subtile_count))  # lines for each thread
        self.team = ceil_div(self.line_count, self.turns)
        self.threads = max(_FEWEST_THREADS, round_up(self.subtile_count * self.team, 32))
        self.tiles = tuple(map(ceil_div, sliding.subtiles(self.run), self.subtiles))
        self.stages = tuple(map(ceil_div, sliding.lines, self.lines))
        self.tile_count, self.stage_count = prod(self.tiles), prod(self.stages)

        positions = [self.subtiles[0] * self.run, *self.subtiles[1:]]
        taps = [self.lines[0] * sliding.line_taps, *self.lines[1:]]
        along = list(zip(sliding.coordinates, positions, taps))
        cells = [p + t - 1 if c.steps[SOURCE] else 1 for c, p, t in along]
        weights = [p if c.picks_weights else t for c, p, t in along]
        cells[0], weights[0] = round_up(cells[0], sliding.vector), round_up(weights[0], sliding.vector)
        self.extents = cells, weights, positions
        self.table_count = self.line_count * prod(p for c, p, _ in along if c.picks_weights)
        # Until the pitches are chosen, each line of a tile is taken to be padded by a vector.
        elements = [prod(extent[1:]) * (extent[0] + sliding.vector) for extent in self.extents]
        self.allocate(elements[SOURCE], elements[WEIGHTS], elements[OUT] * self.team)

    @property
    def blocks_per_sm(self) -> int:
        """For __launch_bounds__: how many of the largest blocks fit in an SM's registers."""
        return 3 if self.run <= 3 * self.sliding.vector else 2

    def allocate(self, source: int, weights: int, sums: int) -> None:
        """Lays out shared memory for so many elements. The sums overwrite the rest."""
        itemsize = self.sliding.itemsize
        self.weights_byte, self.table_byte = source * itemsize, (source + weights) * itemsize
        self.shared_bytes = max(self.table_byte + self.table_count * LINE_BYTES, sums * itemsize)
        registers = 64 if self.blocks_per_sm == 3 else 96
        self.occupancy = self.sliding.device.occupancy(self.threads, self.shared_bytes, registers)

    @property
    def fits(self) -> bool:
        sliding = self.sliding
        return (
            self.subtile_count <= MOST_THREADS
            and self.shared_bytes <= sliding.device.shared_bytes // 4  # so that blocks hide each other's loads
            and self.turns * sliding.line_taps <= LONGEST_CHAIN
        )

    def _moving(self, which: int) -> Phase:
        """The work of lattice.cuh on one tile."""
        sliding, extent = self.sliding, self.extents[which]
        tensor = sliding.correlation.arrays[which].tensor
        piece, pieces = tensor.dtype.itemsize, 1  # of memory without wide gaps
        for i in sliding.orders[which]:
            if sliding.moves[which][i] < piece + SECTOR:
                piece += sliding.moves[which][i] * (extent[i] - 1)
            else:
                pieces *= extent[i]
        requests, warps = ceil(prod(extent) / 32), self.threads // 32
        is_async = tensor.dtype.itemsize == sliding.itemsize
        each = 9 + 3 * (self.team - 1) if which == OUT else 9 if is_async else 15
        # Lines start on whole vectors, so threads on different lines share a quarter of the banks.
        conflicts = 1 if next((i for i in sliding.orders[which] if extent[i] > 1), 0) == 0 else 4
        round_trips = 1 if is_async else ceil(requests / warps / 8)
        if which == OUT:
            round_trips = ceil(requests / warps) * ("residual" in sliding.correlation.tensors)
        return Phase(
            instructions=min(requests, warps) * (40 + 20 * len(extent)) + requests * each,
            wavefronts=(1 + conflicts) * requests + pieces * (1 + piece / WAVEFRONT_BYTES),
            l2_bytes=pieces * (piece + SECTOR - tensor.dtype.itemsize),
            round_trips=round_trips,
        )

    def _sliding(self) -> Phase:
        sliding, turns = self.sliding, ceil_div(self.subtile_count * self.team, 32) * self.turns
        taps = sliding.coordinates[0].taps / (self.stages[0] * self.lines[0])  # of a line, on average
        products, cell_loads = taps * self.run * sliding.real_products, (self.run + taps + 1) / sliding.vector
        tap_loads = ceil(taps / sliding.vector)
        return Phase(
            instructions=turns * (products + cell_loads + tap_loads + 16),
            multiply_adds=turns * products * 32 / _SUSTAINED[sliding.unit],
            wavefronts=turns * (4 * cell_loads + (2 + 2 * (self.subtile_count < 8)) * (tap_loads + 1)),
        )

    def phases(self) -> tuple[Phase, ...]:
        """Loading a stage, waiting for it, sliding its lines, and storing a tile."""
        source, weights, count = self._moving(SOURCE), self._moving(WEIGHTS), len(self.tiles)
        warps = self.threads // 32
        listing = (warps + ceil_div(self.table_count, 32)) * (40 + 16 * count) + warps * self.run
        waiting = Phase(round_trips=source.round_trips + weights.round_trips - 1)
        return (
            source.plus(weights, Phase(listing))._replace(round_trips=0),
            waiting,
            self._sliding(),
            self._moving(OUT),
        )

    def work(self, phases: tuple[Phase, ...], slices: int) -> Work:
        sliding, stages, (*each, storing) = self.sliding, ceil_div(self.stage_count, slices), phases
        source, weights, out = (array.tensor.nbytes for array in sliding.correlation.arrays)
        read, device = float(source + weights), sliding.device
        if device.spilled(read):
            read = cost.with_refetches(read, self.tile_count * self.stage_count * each[0].l2_bytes)
        read = min(read, self.tile_count * self.stage_count * each[0].l2_bytes)
        written = (
            device.spilled(slices * sliding.slice_bytes)
            if slices > 1
            else out * (1 + ("residual" in sliding.correlation.tensors))
        )
        starting = Phase(self.threads // 32 * (30 + 20 * len(self.tiles)))
        all_phases = starting, *(phase.times(stages) for phase in each), storing
        return Work(
            device, self.tile_count * slices, self.threads, self.occupancy, read + written, all_phases, sliding.unit
        )

    def seconds(self) -> float:
        """An estimate, with enough split-K slices to fill the device once."""
        device, slice_bytes = self.sliding.device, self.sliding.slice_bytes
        room = min(device.sm_count * self.occupancy // self.tile_count, PARTIAL_BYTES // slice_bytes)
        slices = even_length(self.stage_count, max(room, 1))
        adding = (slices > 1) * (2 * cost.RATES.launch / CLOCK + slices * slice_bytes / device.bandwidth)
        return cost.seconds(self.work(self.phases(), slices)) + adding
