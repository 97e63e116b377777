"""The planning side of halo_box.cuh: how a block's threads copy a box between an array and shared memory."""

from math import ceil, gcd, prod
from typing import Any, NamedTuple

from gpuconv.geometry.window import Shape, ceil_div
from gpuconv.gpu.common.matrix import SECTOR
from gpuconv.gpu.cost import Phase
from gpuconv.gpu.depthwise.layer import CHANNEL, COLUMN, DEPTH, ROW, inner_axis
from gpuconv.gpu.tensor import WIDEST_ACCESS, Tensor

_RUN_INSTRUCTIONS = 90
_SHORTEST_REALIGNED = 128  # in a shorter row, most warps would hold one of its ragged ends


def strides_params(tensor: Tensor) -> dict[str, Any]:
    return {"offset": tensor.offset, "image_step": tensor.strides[0], "step": tensor.strides[1:]}


class BoxCopy(NamedTuple):
    """Tile t holds the cells from `start + t * advance`. The box begins `skip` cells into it."""

    tensor: Tensor
    start: Shape
    advance: Shape
    skip: Shape
    extent: Shape
    width: int  # the widest access that alignment allows
    adjacent: bool  # whether an access is contiguous in the tile too
    may_realign: bool
    converts: bool  # on its way into the tile

    @property
    def realigned(self) -> bool:
        """Whether unaligned 16-bit rows are copied in aligned 16-byte accesses, and shifted into place."""
        unaligned = self.width == 1 and self.tensor.dtype.itemsize == 2 and self.tensor.strides[-1] == 1
        long_rows = inner_axis(self.tensor) == COLUMN and self.extent[COLUMN] >= _SHORTEST_REALIGNED
        return unaligned and long_rows and self.adjacent and self.may_realign and not self.converts

    @property
    def elements(self) -> int:
        """In one access."""
        return WIDEST_ACCESS // self.tensor.dtype.itemsize if self.realigned else self.width

    @property
    def accesses(self) -> list[int]:
        """Along each axis of one box."""
        counts, inner = list(self.extent), inner_axis(self.tensor)
        counts[inner] = ceil_div(counts[inner], self.elements) + self.realigned
        return counts

    @property
    def can_be_async(self) -> bool:
        whole_words = self.width * self.tensor.dtype.itemsize >= 4
        return (self.adjacent or self.width == 1) and whole_words and not self.converts

    @property
    def _access_cost(self) -> tuple[float, float]:
        """A warp's instructions and wavefronts."""
        if self.realigned:
            return 40, 36
        if self.can_be_async:
            return 11, self.width * self.tensor.dtype.itemsize / 4
        return 11 + 2.5 * self.width, 1 + 1.5 * self.width

    def phase(self, threads: int, l2_bytes: float) -> Phase:
        """The work on one box."""
        requests, (instructions, wavefronts) = prod(self.accesses) / 32, self._access_cost
        narrow = self.elements == 1 or (self.converts and self.width * self.tensor.dtype.itemsize <= 8)
        batch = 8 if narrow else 4  # see `load_through_registers`
        return Phase(
            instructions=requests * instructions + threads / 32 * _RUN_INSTRUCTIONS,
            wavefronts=requests * wavefronts,
            l2_bytes=l2_bytes,
            round_trips=1 if self.can_be_async else ceil(requests * 32 / threads / batch),
        )

    def traffic(self, tiles: Shape) -> int:
        """Bytes that cross from the L2 cache for all boxes: real cells, halos again, and the rest of cut sectors."""
        tensor, inner, itemsize = self.tensor, inner_axis(self.tensor), self.tensor.dtype.itemsize
        first = [start + skip for start, skip in zip(self.start, self.skip)]
        cells: list[float] = []
        cell = 1
        for count, low, advance, extent, size in zip(tiles, first, self.advance, self.extent, tensor.shape[1:]):
            outside = max(0, -low) + max(0, low + (count - 1) * advance + extent - size)
            cells.append(max(0, min(count * extent - outside, count * size)))
        if inner == CHANNEL and tiles[CHANNEL] == 1 and tensor.strides[1 + COLUMN] == tensor.shape[1]:
            inner, cell = COLUMN, tensor.shape[1]  # whole cells join into longer pieces
        waste = 0
        if tiles[inner] > 1:
            # Where a piece of a row begins is known up to a multiple of this.
            sector, outer = SECTOR // itemsize, COLUMN if inner == CHANNEL else ROW
            known = gcd(sector, self.advance[inner] * cell, tensor.strides[1 + outer])
            begin, end = first[inner] * cell, (first[inner] + self.extent[inner]) * cell
            waste = sector - known + begin % known + -end % known
        cells[inner] += tiles[inner] * waste / cell
        return int(tensor.shape[0] * prod(cells) * itemsize)

    def _run(self, threads: int) -> tuple[int, int]:
        """The axis that threads run along, and how many of them take turns on it."""
        counts, each = self.accesses, self._access_cost[0]
        order = (CHANNEL, COLUMN, ROW, DEPTH) if inner_axis(self.tensor) == CHANNEL else (COLUMN, ROW, DEPTH, CHANNEL)
        access_bytes = self.elements * self.tensor.dtype.itemsize

        def cost(choice: tuple[int, int]) -> float:
            axis, leap = choice
            runs = prod(counts) // counts[axis] * leap
            together = access_bytes * leap * prod(counts[faster] for faster in order[: order.index(axis)])
            warps = ceil_div(runs, 32) + ceil_div(runs, threads) * threads / 32  # busy, and waiting for the slowest
            return warps * (_RUN_INSTRUCTIONS + ceil_div(counts[axis], leap) * each) * (1 + 2 * SECTOR / together)

        # Only leaps that cut an axis into nearly equal runs are tried.
        leaps = (
            (axis, {ceil_div(counts[axis], n) for n in range(1, min(counts[axis], 16) + 1)} | {1, 2, 4})
            for axis in order[1:]
        )
        return min(((axis, leap) for axis, some in leaps for leap in sorted(some) if leap <= counts[axis]), key=cost)

    def params(self, pitch: Shape, threads: int) -> dict[str, Any]:
        (axis, leap), starts = self._run(threads), self.accesses
        starts[axis] = leap
        return {
            "strides": strides_params(self.tensor),
            "size": self.tensor.shape[1:],
            "start": [start + skip for start, skip in zip(self.start, self.skip)],
            "advance": self.advance,
            "extent": self.extent,
            "shared_offset": sum(skip * step for skip, step in zip(self.skip, pitch)),
            "pitch": pitch,
            "width": self.elements,
            "realigned": self.realigned,
            "runs": prod(starts),
            "starts": starts,
            "leap": [leap * (other == axis) for other in range(4)],
            "shared_leap": leap * pitch[axis],
            "global_leap": leap * self.tensor.strides[1 + axis],
        }

    @property
    def reach(self) -> int:
        """Bounds every index that the kernel forms, also for cells outside the array."""
        beyond = [abs(start) + 2 * (skip + n) for start, skip, n in zip(self.start, self.skip, self.extent)]
        overshoot = sum(n * abs(step) for n, step in zip(beyond, self.tensor.strides[1:]))
        return max(self.tensor.reach + overshoot, 2 * max(self.tensor.shape) + max(beyond))
