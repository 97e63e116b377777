"""The memory that each thread keeps between calls, for their scratch.

`malloc` hands large freed blocks back to the system, and faulting them in again can take longer than the work done in
them. An array's part of the arena is free again once no view of it is left, so there is nothing to release, even after
an exception. Threads share nothing, and a forked child gets its own copy.
"""

import threading
import weakref
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gpuconv.geometry.window import round_up

CACHE_LINE = 64  # bytes, which is also the size of BLAS's widest vector
ARENA_BYTES = 1 << 25  # address space: only the pages that calls have used take memory
_GROWTH = 1 << 20


def aligned_bytes(size: int) -> np.ndarray:
    memory = np.empty(size + CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :]


class Arena:
    smallest = 1 << 15  # `malloc` reuses smaller blocks by itself

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.peak = 0  # bytes, with those that did not fit
        self.recordings: dict[Any, Any] = {}  # which hold views of the memory; see `replay`
        self._loans: Sequence[tuple[int, int, weakref.ref[np.ndarray]]] = ()  # (start, end, the array), by start

    @cached_property
    def memory(self) -> memoryview:
        return aligned_bytes(self.capacity).data

    def top(self) -> int:
        """Where the memory that is in use ends."""
        for _, end, array in reversed(self._loans):
            if array() is not None:
                return end
        return 0

    def borrow(self, size: int, start: int = 0) -> np.ndarray:
        """The first gap from `start` on that is large enough, or else new memory."""
        loans, index = [loan for loan in self._loans if loan[2]() is not None], 0
        while index < len(loans) and loans[index][0] < start + size:
            start, index = max(start, loans[index][1]), index + 1
        if start + size > self.peak:
            self.peak = start + size
        if start + size > self.capacity:
            return aligned_bytes(size)
        # An array over a memoryview is the `base` of all its views, so it lives as long as any of them.
        array = np.frombuffer(self.memory, np.uint8, size, start)
        loans.insert(index, (start, start + round_up(size, CACHE_LINE), weakref.ref(array)))
        self._loans = loans
        return array


class _Current(threading.local):
    def __init__(self) -> None:
        self.arena = Arena(ARENA_BYTES)


current = _Current()


def take_peak() -> int:
    """About the most bytes that this thread has held since it last asked."""
    peak, current.arena.peak = current.arena.peak, 0
    return peak


def reserve(size: int) -> None:
    """Gives this thread an arena that is only as large as it has needed, so that many threads take little."""
    size = min(round_up(size + 1, _GROWTH), ARENA_BYTES)
    if size > current.arena.capacity:
        current.arena = Arena(size)
