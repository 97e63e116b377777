"""A pool along one axis as the scan kernels see it: many lines, and the tiles that blocks take of them."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpuconv.geometry.boxes import Box, dense_strides
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.window import Shape, ceil_div
from gpuconv.gpu.common.matrix import SECTOR
from gpuconv.gpu.cost import Work, seconds
from gpuconv.gpu.device import Device
from gpuconv.gpu.plan import Plan
from gpuconv.gpu.shared_layout import Access, solve
from gpuconv.gpu.tensor import Tensor

MOST_THREADS = 1024
SHORTEST_PIECE = 128  # places that one partial result stands for, so that those take little scratch
_COMPILED_AXES = (2, 4, 8)
_FEW = 16  # adjacent lines, of which a tile then takes whole sets


BlockShape = tuple[int, int]
Option = TypeVar("Option")


class Map(NamedTuple):
    """`Map` in lines.cuh."""

    origin: int
    across: Shape
    along: int


@dataclass(frozen=True, slots=True)
class Lines:
    """Their axes, fastest first, and where each array or coordinate is on them."""

    sizes: Shape
    maps: Mapping[str, Map]
    adjacent: tuple[int, int]  # how many lie closer to each other than a line's cells do, in the source and the result

    @property
    def count(self) -> int:
        return prod(self.sizes)


def array_map(tensor: Tensor, box: Box, axis: int) -> Map:
    """A line has a coordinate for each axis of the box. That of `axis` is a residue, which moves no array."""
    across = (*tensor.strides[:axis], 0, *tensor.strides[axis + 1 :])
    return Map(tensor.offset + sum(part.start * step for part, step in zip(box, across)), across, tensor.strides[axis])


def coordinate_map(first: int, dilation: int, box: Box, axis: int) -> Map:
    return Map(first, tuple(int(a == axis) for a in range(len(box))), dilation)


def lines_of(box: Box, axis: int, residues: int, maps: Mapping[str, Map], ends: Sequence[Tensor]) -> Lines:
    """Numbers the lines in memory order, going by whichever of the source and the result has more side by side."""
    sizes = [residues if a == axis else len(part) for a, part in enumerate(box)]
    axes = [a for a, size in enumerate(sizes) if size > 1]

    def adjacent(tensor: Tensor) -> int:
        return prod(sizes[a] for a in axes if 0 < abs(tensor.strides[a]) <= abs(tensor.strides[axis]))

    leading = max(ends, key=adjacent)
    axes.sort(key=lambda a: abs(leading.strides[a]) or np.inf)
    kept: dict[int, int] = {}  # the length of each axis, with those after it that only continue it in every map
    for a in axes:
        last = next(reversed(kept), None)
        if last is not None and all(each.across[a] == each.across[last] * kept[last] for each in maps.values()):
            kept[last] *= sizes[a]
        else:
            kept[a] = sizes[a]
    extra = min(count for count in _COMPILED_AXES if count >= len(kept)) - len(kept)
    merged = {
        name: each._replace(across=(*[each.across[a] for a in kept], *[0] * extra)) for name, each in maps.items()
    }
    return Lines((*kept.values(), *[1] * extra), merged, (adjacent(ends[0]), adjacent(ends[1])))


def partials(name: str, dtype: DType, lines: Lines, count: int) -> Tensor:
    """Scratch for so many partial results of each line."""
    return Tensor(name, dtype, (1, lines.count, count), (0, 1, lines.count), is_scratch=True)


def partials_map(lines: Lines) -> Map:
    return Map(0, dense_strides(lines.sizes, range(len(lines.sizes))[::-1]), lines.count)


def holding(plan: Plan, *tensors: Tensor | None) -> Plan:
    """The plan, with room for those of the tensors that are scratch."""
    return plan.then(Plan("", (), {tensor.buffer: tensor.nbytes for tensor in tensors if tensor and tensor.is_scratch}))


def chunk_length(item_bytes: int) -> int:
    """As many as a thread has registers for."""
    return 17 if item_bytes <= 4 else 13 if item_bytes <= 8 else 7 if item_bytes <= 16 else 5


def price(work: Work) -> float:
    """For choosing a tiling. Large blocks save halos, but leave their SM idle while they wait for loads."""
    return seconds(work) * (1 + 0.3 / work.occupancy)


def block_shapes(lines: Lines) -> Iterator[BlockShape]:
    """How many lines a tile might have, and at most how many chunks of each."""
    few = next((count for count in lines.adjacent if 1 < count < _FEW), 1)
    for tile_lines in sorted({min(unit << i, lines.count) for unit in (1, few) for i in range(8)}):
        if tile_lines < few or tile_lines % few == 0:
            yield from ((tile_lines, most) for threads in (128, 256, 512, 1024) if (most := threads // tile_lines))


class Chooser:
    """Finds the best tiling of a pass. It remembers the block shape, as a plan's slabs have the same few passes."""

    def __init__(self) -> None:
        self._shapes: dict[Hashable, list[BlockShape]] = {}

    def best(
        self, key: Hashable, lines: Lines, tile: Callable[[int, int], Option | None], cost: Callable[[Option], Any]
    ) -> Option | None:
        """`key` and the sizes of `lines` must decide what `tile` accepts. `cost` is a key to sort by."""
        key = key, lines.sizes
        shapes = self._shapes[key] if key in self._shapes else block_shapes(lines)
        options = [(shape, option) for shape in shapes if (option := tile(*shape))]
        if len(options) > 1:
            options = [min(options, key=lambda pair: cost(pair[1]))]
        self._shapes[key] = [shape for shape, _ in options]
        return options[0][1] if options else None


@dataclass(frozen=True, slots=True)
class Tiling:
    """`Tiling` in lines.cuh. Lengths count chunks."""

    lines: Lines
    chunk: int
    tile_lines: int
    chunks: int
    owned: int
    advance: int
    tiles: int

    @property
    def threads(self) -> int:
        return self.tile_lines * self.chunks

    @property
    def blocks(self) -> int:
        return self.tiles * ceil_div(self.lines.count, self.tile_lines)

    @property
    def interleaved(self) -> tuple[int, ...]:
        """For reading, and for writing."""
        return tuple(n if n < _FEW and self.tile_lines % n == 0 else self.tile_lines for n in self.lines.adjacent)

    def traffic(self, side: int, itemsize: int) -> tuple[float, float]:
        """For each element of the source (0) or the result (1): the L2 bytes, and the L1 wavefronts."""
        interleaved, adjacent = self.interleaved[side], self.lines.adjacent[side]
        if interleaved < adjacent:
            piece = interleaved * itemsize
            return itemsize * max(SECTOR / piece, 1), 1 / min(interleaved, 32)
        piece = interleaved * self.chunks * itemsize
        return itemsize * (1 + SECTOR / piece), 1 / 32 + itemsize / piece

    def dram_bytes(self, device: Device, elements: float, *tensors: Tensor | None) -> float:
        """If each block takes so many elements that no other does."""
        moved = ((tensor, elements * self.blocks * tensor.dtype.itemsize) for tensor in tensors if tensor)
        return sum(device.spilled(size) if tensor.is_scratch else size for tensor, size in moved)

    def room(self, item_bytes: int) -> int:
        """The bytes of a tile at any pitch."""
        return self.threads * self.chunk * item_bytes + 128 * self.tile_lines

    def pitch(self, item_bytes: int) -> int:
        return _pitch(self.tile_lines, self.chunks, self.chunk, self.interleaved, min(item_bytes, 16))

    @property
    def params(self) -> dict[str, Any]:
        return {
            "sizes": self.lines.sizes,
            "tiles": self.tiles,
            "chunks": self.chunks,
            "lines": self.lines.count,
            "tile_lines": self.tile_lines,
            "advance": self.advance * self.chunk,
            "owned": self.owned * self.chunk,
        }


@lru_cache(maxsize=256)
def _pitch(rows: int, chunks: int, chunk: int, interleaved: tuple[int, ...], item_bytes: int) -> int:
    def access(side: int, step: int) -> Access:
        rest, inner = divmod(np.arange(min(rows * chunks, 64)), interleaved[side])
        return Access(np.array((rest // chunks * interleaved[side] + inner, rest % chunks * step)).T, item_bytes)

    def conflicts(*accesses: Access) -> tuple[float, int]:
        layout = solve((rows, chunks * chunk), item_bytes, item_bytes, *accesses)
        return sum(layout.conflicts), layout.pitches[0]

    own, reading, writing = access(0, chunk), access(0, 1), access(1, 1)
    return min(conflicts(own, own, reading, writing), conflicts(writing, own, own, reading))[1]
