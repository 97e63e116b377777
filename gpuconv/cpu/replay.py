"""Writes down a method's NumPy calls, so that a repeated call runs them with no Python in between.

Cutting blocks and making views can take a third of a call's time, and threads must take turns at it. A method that can
be replayed changes arrays only through `do` and `assign`, and looks at their values only through `holds`. To record it,
it is run on read-only stand-ins, whose addresses tell which array each view is of. So a method that writes in another
way, or passes on an array that it computed by itself, is found out, and is then always run directly.
"""

import ctypes
import mmap
import sys
import weakref
from bisect import bisect_right
from collections.abc import Callable, Mapping
from contextvars import ContextVar, copy_context
from functools import partial
from itertools import accumulate
from operator import itemgetter, setitem
from typing import Any

import numpy as np

from gpuconv.cpu.arena import ARENA_BYTES, CACHE_LINE, Arena, current
from gpuconv.geometry.window import round_up

_Run = Callable[[Mapping[str, np.ndarray]], None]
_Task = Callable[[], object]
_Steps = list[tuple[Callable[..., object], Callable[[list[Any]], Any]]]  # a function, and what picks its arguments

_DIRECT_CALLS = 1  # before a call is recorded
_PATIENCE = 8  # times as many after its data has broken off a replay, whose work was then lost
_MAX_STEPS = 1500  # of a recording
_MAX_KEPT, _MAX_KEPT_STEPS = 1000, 30_000  # by each thread, which is about 10 MiB
_MAX_SPAN = 1 << 27  # bytes of a call's arrays; larger calls spend little of their time in Python

in_a_part: ContextVar[bool] = ContextVar("gpuconv.in_a_part", default=False)  # of a split problem, whose blocks differ


class _Unrecordable(Exception):
    pass


class _Unusual(Exception):
    """The data takes another path than the recorded one."""


def _check(condition: Callable[..., object], *args: Any) -> None:
    if not condition(*args):
        raise _Unusual


def _span(array: np.ndarray) -> tuple[int, int]:
    """How far its first element is from its lowest byte, and the bytes from that to its highest."""
    reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides)]
    return -sum(reach for reach in reaches if reach < 0), sum(map(abs, reaches)) + array.itemsize


def _bytes_of(array: np.ndarray, kind: Any, first: int) -> Any:
    """A buffer over its span, which NumPy exports only for an array without gaps."""
    buffer = kind.from_address(array.ctypes.data - first)
    buffer.owner = array
    return buffer


def _blank(size: int) -> mmap.mmap:
    """Read-only zeros. Private ones take no memory even if they are read."""
    if sys.platform == "win32":
        return mmap.mmap(-1, size, access=mmap.ACCESS_READ)
    return mmap.mmap(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ)


class _Recording:
    """Steps whose arguments are numbered: the fixed ones from the start, and views of a call's arrays from the end."""

    def __init__(self) -> None:
        self.direct_calls = _DIRECT_CALLS  # that are still to come
        self.possible = True
        self.scratch_bytes = 0
        self.spans: list[tuple[Any, int]] = []  # for each array, a ctypes type that spans it, and where it begins there
        self.views: list[tuple[Any, Any, int, int, Any]] = []  # (shape, dtype, which array, offset, strides)
        self.fixed: list[Any] = []
        self.steps: _Steps = []
        self.length = 0  # in steps, those of all threads

    def play(self, arrays: Mapping[str, np.ndarray]) -> None:
        spans = [a if a.flags.c_contiguous else _bytes_of(a, *span) for a, span in zip(arrays.values(), self.spans)]
        ndarray = np.ndarray
        known = self.fixed + [ndarray(shape, dtype, spans[i], at, steps) for shape, dtype, i, at, steps in self.views]
        _play(self.steps, known)


def _play(steps: _Steps, known: list[Any]) -> None:
    for function, arguments in steps:
        function(*arguments(known))


def _play_side_by_side(spread: Callable[[list[_Task]], None], lanes: list[_Steps], known: list[Any]) -> None:
    spread([partial(_play, steps, known) for steps in lanes])


class _StandInArena(Arena):
    smallest = 0
    floor = 0  # what lies below belongs to other threads

    def borrow(self, size: int, start: int = 0) -> np.ndarray:
        return super().borrow(size, max(start, self.floor))


class _Recorder:
    def __init__(self, arrays: Mapping[str, np.ndarray], floor: int) -> None:
        self.recording, self.constants = _Recording(), list[np.ndarray]()
        self._numbers: dict[Any, int] = {}
        self._scratch = current.arena.memory[floor:]
        spans = list(map(_span, arrays.values()))
        self._starts = [0, *accumulate(round_up(size, CACHE_LINE) for _, size in spans)]  # the last is the scratch's
        if self._starts[-1] > _MAX_SPAN or not all(array.flags.aligned and array.size for array in arrays.values()):
            raise _Unrecordable
        self.recording.spans = [(ctypes.c_char * size, first) for first, size in spans]
        self._length = self._starts[-1] + ARENA_BYTES
        self.memory = _blank(self._length)
        self._address = np.frombuffer(self.memory, np.uint8).ctypes.data

    def record(self, run: _Run, arrays: Mapping[str, np.ndarray]) -> None:
        _recorder.set(self)
        arena = _StandInArena(len(self._scratch))
        arena.memory = memoryview(self.memory)[self._starts[-1] :]
        stand_ins = {
            role: np.ndarray(array.shape, array.dtype, self.memory, start + first, array.strides)
            for (role, array), start, (_, first) in zip(arrays.items(), self._starts, self.recording.spans)
        }
        current.arena = arena
        run(stand_ins)
        self.recording.scratch_bytes = arena.peak

    def _number(self, argument: Any) -> int:
        fixed = self.recording.fixed
        if type(argument) is np.ndarray and not argument.size:
            argument = np.empty_like(argument)
        elif type(argument) is np.ndarray and 0 <= (offset := argument.ctypes.data - self._address) < self._length:
            return self._view(argument, offset)
        elif isinstance(argument, np.ndarray) and not any(argument is c or argument.base is c for c in self.constants):
            raise _Unrecordable
        fixed.append(argument)
        return len(fixed) - 1

    def _view(self, array: np.ndarray, offset: int) -> int:
        which = bisect_right(self._starts, offset) - 1
        start = offset - self._starts[which]
        view = array.shape, array.dtype, which, start, array.strides
        if view not in self._numbers and which < len(self.recording.spans):
            self.recording.views.insert(0, view)
            self._numbers[view] = -len(self.recording.views)
        elif view not in self._numbers:
            self._numbers[view] = len(self.recording.fixed)
            self.recording.fixed.append(np.ndarray(array.shape, array.dtype, self._scratch, start, array.strides))
        return self._numbers[view]

    def add(self, function: Callable[..., object], *args: Any) -> None:
        self.recording.length += 1
        if self.recording.length > _MAX_STEPS:
            raise _Unrecordable
        first, *others = map(self._number, args)
        self.recording.steps.append((function, itemgetter(first, *others) if others else lambda known: [known[first]]))

    def add_lanes(self, spread: Callable[[list[_Task]], None], tasks: list[_Task]) -> None:
        arena, steps, lanes = current.arena, self.recording.steps, list[_Steps]()
        assert isinstance(arena, _StandInArena)
        for task in tasks:
            self.recording.steps, arena.floor = [], round_up(arena.peak, CACHE_LINE)
            task()
            lanes.append(self.recording.steps)
        self.recording.steps = [*steps, (partial(_play_side_by_side, spread, lanes), lambda known: [known])]


_recorder: ContextVar[_Recorder | None] = ContextVar("gpuconv.recorder", default=None)


def do(function: Callable[..., object], *args: Any) -> None:
    """Calls the function, whose arrays must be among the arguments themselves."""
    if recorder := _recorder.get():
        recorder.add(function, *args)
    else:
        function(*args)


def assign(target: np.ndarray, source: Any) -> None:
    if recorder := _recorder.get():
        recorder.add(setitem, target, ..., source)
    else:
        target[...] = source


def holds(condition: Callable[..., object], *args: Any) -> bool:
    """For a condition that usual data meets. A recording takes that path, and is broken off where it is not met."""
    if recorder := _recorder.get():
        recorder.add(_check, condition, *args)
        return True
    return bool(condition(*args))


def side_by_side(spread: Callable[[list[_Task]], None], tasks: list[_Task]) -> None:
    """`spread(tasks)`. In a recording each task has scratch of its own, so other threads have only steps to take."""
    if recorder := _recorder.get():
        recorder.add_lanes(spread, tasks)
    else:
        spread(tasks)


def constant(array: np.ndarray) -> np.ndarray:
    """Declares that a small array depends on no data, so that a recording may keep it."""
    if recorder := _recorder.get():
        if array.nbytes > Arena.smallest:
            raise _Unrecordable
        recorder.constants += [array, array.base] if isinstance(array.base, np.ndarray) else [array]
    return array


def refuse() -> None:
    """Keeps the running call from being recorded, for code that does not follow this module's rules."""
    if _recorder.get():
        raise _Unrecordable


def _recorded(run: _Run, arrays: Mapping[str, np.ndarray], floor: int) -> _Recording | None:
    arena = current.arena
    try:
        try:
            recorder = _Recorder(arrays, floor)
            copy_context().run(recorder.record, run, arrays)
        finally:
            current.arena = arena
    except (_Unrecordable, ValueError, OSError):  # NumPy refuses a write with ValueError, and the system memory
        return None
    finally:  # in case an interrupt landed in the first
        current.arena = arena
    memory = weakref.ref(recorder.memory)
    del recorder.memory
    return None if memory() else recorder.recording  # or else a step has a stand-in hidden in it


def _replay(run: _Run, arrays: Mapping[str, np.ndarray]) -> bool:
    """Whether it has done the call."""
    arena = current.arena
    kept, floor = arena.recordings, arena.top()
    key = (
        run,
        floor,
        in_a_part.get(),
        *arrays,
        *[(a.shape, a.strides, a.dtype, a.flags.aligned) for a in arrays.values()],
    )
    if (recording := kept.get(key)) is None:
        if len(kept) >= _MAX_KEPT:
            kept.clear()
        recording = kept[key] = _Recording()
    if recording.direct_calls or not recording.possible:
        recording.direct_calls = max(recording.direct_calls - 1, 0)
        return False
    if not recording.steps:
        if not (recorded := _recorded(run, arrays, floor)):
            recording.possible = False
            return False
        if sum(each.length for each in kept.values()) > _MAX_KEPT_STEPS:
            kept.clear()
        recorded.direct_calls = 0
        recording = kept[key] = recorded
    _loan = arena.borrow(recording.scratch_bytes, floor)  # so that a step's own scratch lies beyond it
    try:
        recording.play(arrays)
    except _Unusual:
        recording.direct_calls = _DIRECT_CALLS * _PATIENCE
        return False
    return True


def _replay_or_run(run: _Run, arrays: Mapping[str, np.ndarray]) -> None:
    if _recorder.get() or not _replay(run, arrays):
        run(arrays)


def replayed(run: _Run) -> _Run:
    """The same method, with the same bits, but quicker from its second call on."""
    return partial(_replay_or_run, run)


def is_replayed(run: _Run) -> bool:
    return isinstance(run, partial) and run.func is _replay_or_run
