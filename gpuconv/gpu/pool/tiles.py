"""The boxes of steps that blocks stage in shared memory, and where each operand's part lies there."""

from bisect import bisect
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gpuconv.geometry.boxes import dense_strides, even_length
from gpuconv.geometry.window import Shape, ceil_div, round_up
from gpuconv.gpu.cost import RATES
from gpuconv.gpu.pool.strips import Reach, Strip
from gpuconv.gpu.shared_layout import BANK_BYTES, WAVEFRONT_BYTES, Access, Layout, best_padded, solve
from gpuconv.gpu.tensor import WIDEST_ACCESS

MOST_WARPS = 8
_FEWEST_ROWS = 8  # of steps, before a tile grows wider
_SHORTEST_RUN = 1024  # bytes; a smaller plane is not worth copying on its own
NO_LAYOUT = dict.fromkeys((*Reach._fields, "pitches", "along"), (0,) * 4) | dict.fromkeys(
    ("frames", "rows", "team", "teams", "runs", "margin", "start"), 1
)


@dataclass(frozen=True)
class Warp:
    """Lanes on adjacent strips of several planes. Idle ones cost less than bank conflicts, if they are few."""

    strip: Strip
    planes: int
    columns: int
    plane_step: int  # between its planes: 2 suits 16-bit planes of odd size, where every second one starts mid-word
    padded: bool = False  # if not, it is taken to have no bank conflicts

    @property
    def box(self) -> Shape:
        """The steps that `plane_step` warps cover in one row."""
        return (self.planes * self.plane_step, 1, 1, self.columns * self.strip.width)

    @cached_property
    def layouts(self) -> dict[str, Layout]:
        """Of each array as (plane, cell). Only the residue of a plane's pitch carries over to a tile."""
        return {role: self._layout(role) for role in self.strip.work.values}

    def _layout(self, role: str) -> Layout:
        work = self.strip.work
        size, cells = work.dtype.itemsize, prod(work.tensors[role].shape[2:])
        # A row may start at any element of a word. Idle lanes repeat the last one.
        planes, columns = divmod(np.minimum(np.arange(32), self.planes * self.columns - 1), self.columns)
        first = np.array((planes * self.plane_step, columns * self.strip.width * work.reach[role][2].scale)).T
        access = Access(
            np.concatenate([first + np.array((0, start)) for start in range(ceil_div(BANK_BYTES, size))]), size
        )
        # Planes can move only by whole vectors, and only if each is copied on its own.
        return solve((1, cells), size, WIDEST_ACCESS if cells * size >= _SHORTEST_RUN else WAVEFRONT_BYTES, access)

    @property
    def wavefronts(self) -> float:
        """For one row of steps."""
        return sum(
            self.strip.accesses(role) * (self.layouts[role].conflicts[0] if self.padded else 1)
            for role in self.strip.work.values
        )


def best_warp(strip: Strip) -> Warp:
    work = strip.work
    planes, columns = work.shape[0], ceil_div(work.shape[3], strip.width)

    def cost(warp: Warp) -> float:
        """Each further plane leaves a tile fewer rows."""
        clocks = strip.instructions * RATES.instruction + warp.wavefronts * RATES.wavefront
        warps = prod(map(ceil_div, work.shape, warp.box)) * warp.plane_step
        return clocks * warps * (1 + warp.box[0] / 50)

    widths = {even_length(columns, most) for most in (32, 16, 10, 8, 6, 5, 4)}
    shapes = {
        (min(max(32 // width - fewer, 1), planes), width, plane_step + 1)
        for width, fewer, plane_step in product(widths, (0, 1), range(ceil_div(4, work.dtype.itemsize)))
    }
    return best_padded((Warp(strip, *shape) for shape in sorted(shapes)), cost, partial(replace, padded=True))[0]


class Placement(NamedTuple):
    runs: Shape  # how many, on each axis that parts them
    pitches: Shape
    margin: int
    elements: int


@dataclass(frozen=True)
class StagedTile:
    """`steps` counts planes, frames, rows and columns."""

    warp: Warp
    steps: Shape

    def extents(self, role: str) -> Shape:
        work = self.warp.strip.work
        return (self.steps[0], *map(min, work.extents(role, self.steps[1:]), work.tensors[role].shape[2:]))

    def _place(self, role: str) -> Placement:
        work, (plane_pitch, _) = self.warp.strip.work, self.warp.layouts[role].pitches
        vector, extents = WIDEST_ACCESS // work.dtype.itemsize, self.extents(role)
        steps = dense_strides((1, *work.tensors[role].shape[2:]), range(4))
        cut = max((a for a in (1, 2, 3) if self.steps[a] < work.shape[a]), default=int(plane_pitch > steps[0]))
        # A strip at either end of a row reads past it. A run starts anywhere in a vector, and a read fills its last.
        margin = 0 if role == work.roles[2] else self.warp.strip.line_cells(role) + work.window[2].stride
        room = 2 * (margin + vector) + sum((n - 1) * step for n, step in zip(extents[cut:], steps[cut:]))
        pitches = list(steps)
        for a in reversed(range(cut)):
            wanted, period = (steps[a], vector) if a else (plane_pitch, WAVEFRONT_BYTES // work.dtype.itemsize)
            pitches[a] = room + (wanted - room) % period
            room += (extents[a] - 1) * pitches[a]
        return Placement(extents[:cut], tuple(pitches), margin, round_up(room + vector, vector))

    @cached_property
    def placements(self) -> dict[str, Placement]:
        return {role: self._place(role) for role in self.warp.layouts}

    @property
    def shared_bytes(self) -> int:
        return sum(placed.elements for placed in self.placements.values()) * self.warp.strip.work.dtype.itemsize

    def layouts(self, warps: int) -> dict[str, dict[str, Any]]:
        found, start = {}, 0
        for role, (runs, pitches, margin, elements) in self.placements.items():
            team, (_, frames, rows, *_) = max(warps // prod(runs), 1), (*runs, 1, 1, 1)
            found[role] = dict(zip(Reach._fields, zip(Reach(), *self.warp.strip.work.reach[role]))) | {
                "pitches": pitches,
                "along": (0,) * len(runs) + pitches[len(runs) :],
                "frames": frames,
                "rows": rows,
                "team": 32 * team,
                "teams": warps // team,
                "runs": prod(runs),
                "margin": margin,
                "start": start + round_up(margin, WIDEST_ACCESS // self.warp.strip.work.dtype.itemsize),
            }
            start += elements
        return found

    def warps(self, height: int) -> Shape:
        """Along each axis."""
        return tuple(map(ceil_div, self.steps, (self.warp.planes, 1, height, self.warp.box[3])))


def largest_tile(warp: Warp, shared_bytes: int) -> StagedTile | None:
    """Grows along the last axes first, for as long as the threads and the memory suffice."""
    shape, units = warp.strip.work.shape, warp.box
    steps: Shape = (units[0], 1, min(shape[2], _FEWEST_ROWS), units[3])
    for a in 3, 2, 1, 0:

        def too_large(count: int, a: int = a, steps: Shape = steps) -> bool:
            tile = StagedTile(warp, (*steps[:a], count * units[a], *steps[a + 1 :]))
            return prod(tile.warps(shape[2])) > MOST_WARPS or tile.shared_bytes > shared_bytes

        needed = ceil_div(shape[a], units[a])
        choices = range(1, min(needed, shared_bytes if a == 2 else MOST_WARPS) + 1)
        most = max(bisect(choices, False, key=too_large), 1) if too_large(len(choices)) else len(choices)
        steps = (*steps[:a], even_length(needed, most) * units[a], *steps[a + 1 :])
    tile = StagedTile(warp, steps)
    return tile if tile.shared_bytes <= shared_bytes else None
