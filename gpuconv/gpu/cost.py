"""The one cost model: a family counts the work of a launch, and `seconds` prices it.

Counts say what the kernel does, and carry no weights of their own. All weights are in `Rates`.
"""

from typing import NamedTuple

from gpuconv.geometry.window import ceil_div
from gpuconv.gpu.device import CLOCK, Device, Unit


class Phase(NamedTuple):
    """A stretch of one block's life whose work overlaps, such as a pipelined loop. Counts are for the whole block.

    A block that loads, computes and stores in turn has three phases, however often it repeats them.
    """

    instructions: float = 0  # issued by warps, of every kind
    multiply_adds: float = 0  # of single elements, on the launch's unit
    wavefronts: float = 0  # passes through shared memory or the L1 cache: 128 bytes each, without bank conflicts
    l2_bytes: float = 0  # to and from the L2 cache, in whole sectors
    round_trips: float = 0  # to global memory, of which each waits for the one before

    def times(self, count: float) -> "Phase":
        return Phase(*(amount * count for amount in self))

    def plus(self, *others: "Phase") -> "Phase":
        """One phase that does the work of all."""
        return Phase(*map(sum, zip(self, *others)))


class Work(NamedTuple):
    """What a launch does."""

    device: Device
    blocks: int
    threads: int  # of a block
    occupancy: int  # blocks that an SM runs at a time
    dram_bytes: float  # of the whole launch
    phases: tuple[Phase, ...]
    unit: Unit = Unit.fma32


def elementwise(
    device: Device, blocks: int, threads: int, dram_bytes: float, instructions: float, round_trips: float = 1
) -> Work:
    """A kernel with few registers, whose threads each run so many `instructions` and touch each byte once."""
    phase = Phase(instructions * threads / 32, l2_bytes=dram_bytes / blocks, round_trips=round_trips)
    return Work(device, blocks, threads, device.occupancy(threads, 0, 32), dram_bytes, (phase,))


def with_refetches(array_bytes: float, l2_bytes: float) -> float:
    """The DRAM bytes of blocks that stream through arrays. Some of the halos and cut sectors have left the L2 cache."""
    return array_bytes + max(0, l2_bytes - array_bytes) / 4


class Rates(NamedTuple):
    """Clocks of one SM for one of each thing, unless said otherwise.

    They were fitted to modelled times of an H100, and to no real GPU. `python -m bench.fit` refits them to timings.
    """

    launch: float = 2810
    instruction: float = 0.235
    lone_instruction: float = 2.82  # in one warp, which waits for its own results
    wavefront: float = 1.11
    l2_byte: float = 0.0272  # while all SMs are at work
    lone_l2_byte: float = 0.0156  # while so few are that their own ports are the limit
    round_trip: float = 978
    math: float = 1  # times what the unit's peak rate allows
    dram: float = 1.08  # times what the peak bandwidth allows
    lockstep: float = 0.56  # how much blocks that share an SM tend to be in the same phase; 0 is not at all
    # Work that overlaps takes the p-norm of its parts. These are p: 1 adds the parts, and infinity takes the largest.
    unit_overlap: float = 4.21  # among an SM's units
    block_overlap: float = 4.2  # among the blocks on an SM
    dram_overlap: float = 7.65  # between the SMs and DRAM


RATES = Rates()
# The share that a spare variant must save to repay its compile: much in a brief call, and little in a long one.
_BRIEF_HANDICAP, _LONG_HANDICAP, _BRIEF_SECONDS = 0.6, 0.01, 25e-6
_HOST_SECONDS = 5e-6  # a guess at the host's time for one launch through CuPy, with its scratch


def _norm(p: float, *parts: float) -> float:
    return sum([part**p for part in parts]) ** (1 / p)


def seconds(work: Work, rates: Rates = RATES) -> float:
    """The estimated device time, which is good only for ranking plans."""
    device, p = work.device, rates.unit_overlap
    multiply_add = rates.math / device.multiply_adds(work.unit)
    lone_instruction = rates.lone_instruction * 32 / work.threads
    blocks_per_sm = ceil_div(work.blocks, device.sm_count)
    at_work = work.blocks / max(1, blocks_per_sm * device.sm_count)
    l2_byte = max(rates.lone_l2_byte, at_work * rates.l2_byte / device.l2_rate)

    # One block takes `alone` clocks by itself, and keeps each of the SM's units busy for a part of them.
    alone = longest = issue = math = shared = l2 = 0.0
    for instructions, multiply_adds, wavefronts, l2_bytes, round_trips in work.phases:
        a, b = instructions * max(rates.instruction, lone_instruction), multiply_adds * multiply_add
        c, d = wavefronts * rates.wavefront, l2_bytes * l2_byte
        phase = _norm(p, a, b, c, d, round_trips * rates.round_trip)
        alone, longest = alone + phase, max(longest, phase)
        issue, math, shared, l2 = issue + instructions * rates.instruction, math + b, shared + c, l2 + d
    busy = _norm(p, issue, math, shared, l2)

    def wave(blocks: int) -> float:
        """Blocks that run together fill each other's gaps, until a unit is saturated. Few do so less evenly."""
        q = rates.block_overlap
        if blocks < 2:
            return blocks * alone
        uneven = 1 + rates.lockstep * (1 - longest / alone) / blocks
        return (alone**q + (blocks**q - 1) * busy**q) ** (1 / q) * uneven

    waves, rest = divmod(blocks_per_sm, work.occupancy)
    on_sm = waves * wave(work.occupancy) + wave(rest)
    on_dram = rates.dram * work.dram_bytes / device.bandwidth * CLOCK
    return (rates.launch + _norm(rates.dram_overlap, on_sm, on_dram)) / CLOCK


def least_seconds(device: Device, multiply_adds: float, unit: Unit, dram_bytes: float) -> float:
    """No launch that does so much has a lower estimate."""
    on_sm = RATES.math * multiply_adds / device.multiply_adds(unit) / device.sm_count
    return (RATES.launch + _norm(RATES.dram_overlap, on_sm, RATES.dram * dram_bytes / device.bandwidth * CLOCK)) / CLOCK


def price(device_seconds: float, launches: int, spare: bool) -> float:
    """What plans are ranked by. The host queues the next call while the device runs this one, so the slower counts."""
    slower = _norm(6, device_seconds, _HOST_SECONDS * launches)
    return slower * (1 + spare * (_LONG_HANDICAP + _BRIEF_HANDICAP / (1 + (slower / _BRIEF_SECONDS) ** 4)))
