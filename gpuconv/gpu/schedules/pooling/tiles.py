"""The boxes of steps that blocks stage in shared memory, and where each operand's part lies there."""

from bisect import bisect
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from gpuconv.geometry.boxes import dense_strides, pieces
from gpuconv.geometry.window import Shape, ceil_div, round_up
from gpuconv.gpu.schedules.pooling.strips import Reach, Strip
from gpuconv.gpu.tensor import WIDEST_ACCESS

MOST_THREADS = 256
_FEWEST_ROWS = 8  # of steps, before a tile grows wider
_LAYOUT_FIELDS = ("scale", "lead", "trail", "pitches", "along", "across")
NO_LAYOUT = dict.fromkeys(_LAYOUT_FIELDS, (0,) * 4) | {"run_step": 0, "run_pitch": 0, "start": 0}


@dataclass(frozen=True)
class Tile:
    """`steps` counts planes, slices, rows and columns. Only the axis before a cut one can part it into runs."""

    strip: Strip
    whole: Shape
    steps: Shape
    planes_first: bool = False  # threads pass to the next plane before the next rows, and so meet other banks

    @property
    def _cut(self) -> int:
        """The last axis that the tile does not span."""
        return max((a for a in range(4) if self.steps[a] < self.whole[a]), default=0)

    def extents(self, role: str) -> Shape:
        work = self.strip.work
        return (self.steps[0], *map(min, work.extents(role, self.steps[1:]), work.tensors[role].shape[2:]))

    @property
    def is_evenly_spaced(self) -> bool:
        return all(prod(self.extents(role)[: max(self._cut - 1, 0)]) == 1 for role in self.strip.work.values)

    @property
    def has_runs(self) -> bool:
        """Whether some operand has more than one."""
        return any(prod(self.extents(role)[: self._cut]) > 1 for role in self.strip.work.values)

    @cached_property
    def _placed(self) -> tuple[dict[str, dict[str, Any]], int]:
        work, cut = self.strip.work, self._cut
        chunk = WIDEST_ACCESS // work.dtype.itemsize
        layouts, start = {}, 0
        for role, tensor in work.values.items():
            extents = self.extents(role)
            steps = dense_strides((1, *tensor.shape[2:]), range(4))
            along = (0,) * cut + steps[cut:]
            length = 1 + sum((n - 1) * step for n, step in zip(extents, along))
            room = round_up(length + chunk - 1, chunk)  # a run starts anywhere in a chunk, and fills its last
            run_step = steps[cut - 1] if cut else 0
            run_pitch = room + run_step % chunk
            layouts[role] = dict(zip(Reach._fields, zip(Reach(), *work.reach(role)))) | {
                "pitches": (run_pitch,) * cut + steps[cut:],
                "along": along,
                "across": [a == cut - 1 for a in range(4)],
                "run_step": run_step,
                "run_pitch": run_pitch,
                "start": start,
            }
            start += round_up(prod(extents[:cut]) * (room + chunk), chunk)
        return layouts, start * work.dtype.itemsize

    @property
    def layouts(self) -> dict[str, dict[str, Any]]:
        return self._placed[0]

    @property
    def shared_bytes(self) -> int:
        return self._placed[1]

    def strips(self, height: int) -> Shape:
        return tuple(map(ceil_div, self.steps, (1, 1, height, self.strip.wide)))

    def wavefronts(self, role: str, height: int) -> int:
        """Passes through the shared-memory banks when every thread makes one access."""
        layout, strips = self.layouts[role], self.strips(height)
        steps = np.prod([layout["scale"], layout["pitches"], (1, 1, height, self.strip.wide)], 0)
        elements = np.tensordot(steps, np.indices(strips), 1)
        words = np.moveaxis(elements, 0, 2 * self.planes_first).ravel() * self.strip.work.dtype.itemsize // 4
        warps, words = np.divmod(np.unique(np.arange(len(words)) // 32 << 32 | words), 1 << 32)
        return int(np.bincount(warps * 32 + words % 32, minlength=MOST_THREADS).reshape(-1, 32).max(1).sum())


def largest_tile(strip: Strip, shared_bytes: int) -> Tile | None:
    """Grows along the last axes first, for as long as the threads and the memory suffice."""
    work = strip.work
    planes = prod(work.tensors[work.roles[0]].shape[:2])
    slices, rows, columns = map(len, work.steps)
    whole = (planes, slices, rows, round_up(columns, strip.wide))
    steps = [1, 1, min(rows, _FEWEST_ROWS), strip.wide]
    for a, unit in (3, strip.wide), (2, 1), (1, 1), (0, 1):

        def too_large(units: int, a: int = a, unit: int = unit) -> bool:
            tile = Tile(strip, whole, (*steps[:a], units * unit, *steps[a + 1 :]))
            return tile.shared_bytes > shared_bytes or prod(tile.strips(rows)) > MOST_THREADS

        choices = range(1, min(whole[a] // unit, shared_bytes) + 1)
        most = len(choices) if not too_large(len(choices)) else bisect(choices, False, key=too_large)
        if not most:
            return None
        steps[a] = len(pieces(whole[a] // unit, most)[0]) * unit
        if a < 3 and steps[a:] != list(whole[a:]):
            break
    tile = Tile(strip, whole, tuple(steps))
    return tile if tile.is_evenly_spaced and tile.shared_bytes <= shared_bytes else None
