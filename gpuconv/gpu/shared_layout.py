"""The one bank-conflict solver: pads an array in shared memory so that a warp's accesses fall in different banks."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpuconv.geometry.window import Shape

BANK_BYTES, WAVEFRONT_BYTES = 4, 128  # of one bank, and of all 32
_GROWTH_WEIGHT = 0.15  # an array twice as large is as bad as this share of extra wavefronts

Option = TypeVar("Option")


class Access(NamedTuple):
    """Thread i reads or writes `nbytes` from element `coordinates[i]` on."""

    coordinates: np.ndarray  # (threads, axes)
    nbytes: int

    @property
    def groups(self) -> np.ndarray:
        """The coordinates as (group, thread, axis), where one wavefront can serve a group."""
        size, threads = WAVEFRONT_BYTES // max(self.nbytes, BANK_BYTES), len(self.coordinates)
        # Repeating the last thread fills its group, and adds no conflict.
        filled = self.coordinates.take(np.arange(threads + -threads % size), axis=0, mode="clip")
        return filled.reshape(-1, size, filled.shape[1])


class Layout(NamedTuple):
    pitches: Shape  # in elements
    conflicts: tuple[float, ...]  # for each access, its wavefronts over the fewest possible


def _pitches(shape: Shape, residues: dict[int, Any], period: int) -> list[Any]:
    """The least pitches in C order that have the given residues."""
    pitches = [1]
    for axis in reversed(range(len(shape) - 1)):
        least = pitches[0] * shape[axis + 1]
        pitches.insert(0, least + (residues[axis] - least) % period if axis in residues else least)
    return pitches


def _conflicts(groups: np.ndarray, pitch_bytes: np.ndarray) -> np.ndarray:
    """The mean wavefronts of a group, for each row of `pitch_bytes`."""
    banks = groups.shape[1]  # each as wide as an access
    # Most groups differ only by a shift. An odd one counts, since two 16-bit elements share a word.
    origins = groups[:, :1].copy()
    origins[..., -1] &= -2
    patterns = Counter(map(bytes, groups - origins))
    offsets = np.frombuffer(b"".join(patterns), groups.dtype).reshape(-1, groups.shape[2])
    words = np.sort((pitch_bytes @ offsets.T // (WAVEFRONT_BYTES // banks)).reshape(-1, banks))
    bins = np.arange(0, words.size, banks)[:, None] + words % banks
    bins[:, 1:][words[:, 1:] == words[:, :-1]] = words.size  # threads share a word without conflict
    depths = np.bincount(bins.ravel(), minlength=words.size)[: words.size].reshape(len(pitch_bytes), -1, banks)
    return depths.max(axis=2) @ list(patterns.values()) / len(groups)


def solve(shape: Shape, itemsize: int, pad_bytes: int, *accesses: Access) -> Layout:
    """Pads an array in C order, by multiples of `pad_bytes` on any axis but the last.

    Banks repeat, so only a pitch's residue matters. Each access in turn tries every residue for the axes along which
    its threads differ, unless an earlier access has chosen one.
    """
    period, dense = WAVEFRONT_BYTES // itemsize, _pitches(shape, {}, 1)
    pads = np.arange(0, WAVEFRONT_BYTES, max(pad_bytes, BANK_BYTES)) // itemsize
    residues: dict[int, Any] = {}
    conflicts = []
    for access in accesses:
        groups = access.groups
        differs = (groups != groups[:, :1]).any(axis=(0, 1))
        free = [axis for axis in range(len(shape) - 1) if differs[axis] and axis not in residues]
        tried = {axis: dense[axis] + pads.reshape(-1, *[1] * i) for i, axis in enumerate(free)}
        candidates = np.empty((*[len(pads)] * len(free), len(shape)), np.int64)
        for axis, pitch in enumerate(_pitches(shape, residues | tried, period)):
            candidates[..., axis] = pitch
        candidates = candidates.reshape(-1, len(shape))
        found = _conflicts(groups, candidates * itemsize)
        best = np.argmin(found + _GROWTH_WEIGHT / dense[0] * candidates[:, 0])
        residues |= {axis: int(candidates[best, axis]) for axis in free}
        conflicts.append(float(found[best]))
    return Layout(tuple(_pitches(shape, residues, period)), tuple(conflicts))


def best_padded(
    options: Iterable[Option], cost: Callable[[Option], float], pad: Callable[[Option], Option | None], count: int = 1
) -> list[Option]:
    """The `count` cheapest options once they are padded. `pad` gives None for one that then no longer fits.

    Solving is slow. Unpadded options are costed as if they had no conflicts, so only those that can still win need it.
    """
    best: list[tuple[float, Option]] = []
    for least, option in sorted(((cost(option), option) for option in options), key=lambda pair: pair[0]):
        if len(best) == count and least >= best[-1][0]:
            break
        if (padded := pad(option)) is not None:
            best = sorted([*best, (cost(padded), padded)], key=lambda pair: pair[0])[:count]
    return [option for _, option in best]
