"""Looks for cliffs: steps that cost more than twice what their extra work explains."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from bench.walks import Point, Walk
from gpuconv.gpu.runtime.gpu_status import runtime

LIMIT = 2.0
_ROUNDS, _SECONDS = 3, 0.002  # a call is repeated for at least this long in each round


class Step(NamedTuple):
    steepness: float  # the time's growth over the work's
    start: Any
    end: Any
    seconds: tuple[float, float]


def cpu_seconds(call: Callable[[], object]) -> float:
    call()  # so that the time does not depend on what the last call left in the caches
    start, calls = time.thread_time(), 0
    while (elapsed := time.thread_time() - start) < _SECONDS:
        call()
        calls += 1
    return elapsed / calls


def gpu_seconds(call: Callable[[], object]) -> float:
    from cupyx.profiler import benchmark

    return float(benchmark(call, name="call", n_repeat=10, n_warmup=1, max_duration=_SECONDS).gpu_times.min())


def _call(point: Point, device: str) -> Callable[[], object]:
    arrays = [operand.draw() for operand in point.operands]
    return partial(point.function, *map(runtime().upload, arrays) if device == "gpu" else arrays, backend=device)


def steepest(values: Sequence[Any], works: Sequence[Sequence[float]], seconds: Sequence[float]) -> Step:
    """Of the steps between neighbours, in either direction. Less work need not take less time."""
    return max(
        (
            Step(
                seconds[j] / seconds[i] / max(1, *[after / before for before, after in zip(works[i], works[j])]),
                values[i],
                values[j],
                (seconds[i], seconds[j]),
            )
            for pair in pairwise(range(len(values)))
            for i, j in (pair, pair[::-1])
        ),
        key=lambda step: step.steepness,
    )


def measure(walk: Walk, device: str) -> Step:
    """The points take turns, so that a busy moment does not look like a step."""
    points = list(map(walk.point, walk.values))
    calls, clock = [_call(point, device) for point in points], gpu_seconds if device == "gpu" else cpu_seconds
    with threadpool_limits(1):
        seconds = [min(times) for times in zip(*[list(map(clock, calls)) for _ in range(_ROUNDS)])]
    return steepest(walk.values, [point.work for point in points], seconds)


def _line(name: str, step: Step) -> str:
    before, after = (f"{1e3 * seconds:.3g}" for seconds in step.seconds)
    mark = "!" if step.steepness > LIMIT else " "
    return f"{step.steepness:5.1f}{mark} {name}: {step.start} to {step.end}, {before} to {after} ms"


def run(walks: Iterable[Walk], device: str) -> int:
    """Prints each walk's steepest step, and gives the exit status: 1 if any is above the limit."""
    steps = {}
    for walk in walks:
        steps[walk.name] = measure(walk, device)
        print(_line(walk.name, steps[walk.name]), flush=True)
    name = max(steps, key=lambda name: steps[name].steepness)
    above = sum(step.steepness > LIMIT for step in steps.values())
    print(f"{above} of {len(steps)} walks have a step above {LIMIT:g} times its work. The steepest is")
    print(_line(name, steps[name]))
    return int(above > 0)
