"""Work that has been queued. It runs only once something waits for it."""

import itertools
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from tests.virtual_gpu.cuda.abi import Refusal

Action = Callable[[], object]
_numbers = itertools.count()
_faults: list[Refusal] = []  # that no call has reported yet
_clock = 0.0  # the seconds that all work so far has taken on this CPU, which say nothing of a GPU's


def nothing() -> None:
    """The action of an event, which only marks a place in its stream."""


@dataclass(eq=False)
class Work:
    action: Action
    after: list["Work"]
    number: int = field(default_factory=_numbers.__next__)
    ended: float | None = None


def run(wanted: Iterable[Work]) -> None:
    """Runs these and what they depend on, and nothing else."""
    global _clock
    needed, stack = set[Work](), list(wanted)
    while stack:
        if (work := stack.pop()).ended is None and work not in needed:
            needed.add(work)
            stack += work.after
    for work in sorted(needed, key=lambda work: work.number):
        start = time.perf_counter()
        try:
            work.action()
        except Refusal as fault:
            _faults.append(fault)
        _clock += time.perf_counter() - start
        work.action, work.after, work.ended = nothing, [], _clock


def wait_for(wanted: Iterable[Work]) -> None:
    """Also reports the first fault since the last wait. Unlike a real fault, it leaves the context usable."""
    run(wanted)
    if _faults:
        first = _faults[0]
        _faults.clear()
        raise first


def poll(pending: list[Work]) -> None:
    """Work is never ready when first asked about, and always the next time."""
    wait_for(pending)
    if pending:
        raise Refusal("NotReady", "")
