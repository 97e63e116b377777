"""Runs independent tasks on as many threads as BLAS is allowed: the caller, and helpers that all callers share.

The caller never waits for a helper to start, and takes the tasks that are left. So a result cannot depend on how many
helpers there are, and they can stay away whenever other callers need the cores or scratch would pass its bound.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar, copy_context
from queue import Empty, SimpleQueue
from threading import Lock, Thread
from typing import Any, TypeVar

from gpuconv.cpu import arena, blas

T = TypeVar("T")
Task = Callable[[], object]

_IDLE_SECONDS = 5  # after which a helper ends, and frees its arena
_DISMISSAL_SECONDS = 0.1  # the longest wait for one that is told to end; another caller may have reached it first
_ALL_SCRATCH = 96 << 20  # of the threads of one call
_TEMPORARIES = 4 << 20  # NumPy's own, in each thread; the arena does not see them
_FIRST_ARENA = 1 << 24  # a helper's, until the tasks have shown what they need

_allowed: ContextVar[int] = ContextVar("gpuconv.threads", default=1)
_sharers: ContextVar[int] = ContextVar("gpuconv.sharers", default=1)


def count() -> int:
    """How many threads `spread` may use here: 1 outside `with_threads`, and inside a task."""
    return _allowed.get()


def as_one_of(sharers: int, function: Callable[..., T], *args: Any) -> T:
    """Runs one of so many calls that a scheduler makes side by side, on its share of the threads."""
    context = copy_context()
    context.run(_sharers.set, sharers)
    return context.run(function, *args)


def with_threads(function: Callable[..., object], *args: Any) -> None:
    """Hands BLAS's threads to `spread` while the function runs. Call it in a context of its own."""
    holder = object()
    try:
        try:
            if (allowed := blas.hold(holder)) > 1:
                _allowed.set(max(allowed // _sharers.get(), 1))
            function(*args)
        finally:
            blas.release(holder)
    finally:  # in case an interrupt landed in the first
        blas.release(holder)


class Appetite:
    """The most scratch that tasks of one kind have been seen to take."""

    nbytes: int | None = None

    @property
    def threads(self) -> int:
        """Any two tasks fit the bound. More must have room to take twice as much, as they may on meeting a NaN."""
        return 2 if self.nbytes is None else max(_ALL_SCRATCH // (2 * self.nbytes + _TEMPORARIES), 2)


class _Job:
    def __init__(self, tasks: Iterable[Task], appetite: Appetite, threads: int) -> None:
        self.waiting, self.appetite, self.threads = deque(tasks), appetite, threads
        self.context = copy_context()  # which holds `np.errstate`
        self.context.run(_allowed.set, 1)
        self.errors: list[BaseException] = []
        self.at_work: list[Lock] = []  # each helper holds one for as long as it might touch the arrays
        self.invited: list[_Helper] = []

    def seats(self) -> int:
        """For helpers. Every call that is running has a thread of its own."""
        return min(self.threads - max(blas.holders(), 1), self.appetite.threads - 1)

    def run_next(self) -> None:
        try:
            task = self.waiting.popleft()
        except IndexError:
            return
        arena.take_peak()
        self.context.copy().run(task)
        self.appetite.nbytes = max(self.appetite.nbytes or 0, arena.take_peak())

    def invite(self) -> None:
        wanted = min(self.seats(), len(self.invited) + len(self.waiting) - 1)
        for number in range(self.threads - blas.holders()) if wanted > len(self.invited) else ():
            helper = _helpers.get(number) or _start(number)
            if helper and not helper.busy and helper not in self.invited:
                helper.inbox.put((self, len(self.invited)))
                self.invited.append(helper)
            if not helper or len(self.invited) == wanted:
                return

    def close(self) -> None:
        """Drops the tasks that have not begun, and waits for the others."""
        self.waiting.clear()
        for lock in self.at_work:
            with lock:
                pass


class _Helper:
    def __init__(self, number: int) -> None:
        self.number, self.busy = number, False
        self.inbox: SimpleQueue[tuple[_Job, int] | None] = SimpleQueue()  # a job and a seat, or None to end
        self.thread = Thread(target=self.serve, name=f"gpuconv-{number}", daemon=True)

    def serve(self) -> None:
        if (library := blas.control()).per_thread:
            library.write(1)
        arena.current.arena = arena.Arena(0)  # until a job says what it needs
        with suppress(Empty):
            while invitation := self.inbox.get(timeout=_IDLE_SECONDS):
                self._help(*invitation)
                del invitation
        if _helpers.get(self.number) is self:
            _helpers.pop(self.number, None)

    def _help(self, job: _Job, seat: int) -> None:
        lock = Lock()
        with lock:
            job.at_work.append(lock)
            self.busy = True
            try:
                while job.waiting and seat < job.seats():
                    arena.reserve(_FIRST_ARENA if job.appetite.nbytes is None else job.appetite.nbytes)
                    job.run_next()
            except BaseException as error:
                job.waiting.clear()
                job.errors.append(error)
            self.busy = False


_helpers: dict[int, _Helper] = {}


def _start(number: int) -> _Helper | None:
    helper = _Helper(number)
    try:
        helper.thread.start()
    except RuntimeError:  # the system has no more threads, or the interpreter is shutting down
        return None
    return _helpers.setdefault(number, helper)


def spread(tasks: Iterable[Task], appetite: Appetite | None = None) -> None:
    """Runs the tasks in any order. When it returns or raises, none is running.

    Each must take under 56 MiB of scratch. More than two run at once only when `appetite` shows that they fit, so keep
    one for each problem.
    """
    if count() == 1:
        for task in tasks:
            task()
        return
    job = _Job(tasks, appetite or Appetite(), count())
    try:
        try:
            while job.waiting:
                job.invite()
                job.run_next()
        finally:
            job.close()
    finally:  # in case an interrupt landed in the first
        job.close()
    if job.errors:
        raise job.errors.pop(0)


def _dismiss() -> None:
    """Ends the idle helpers, since Python warns of forking a process that has threads."""
    for helper in [helper for helper in list(_helpers.values()) if not helper.busy]:
        helper.inbox.put(None)
        helper.thread.join(_DISMISSAL_SECONDS)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_dismiss, after_in_child=_helpers.clear)
