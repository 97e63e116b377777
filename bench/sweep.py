"""Looks for cliffs on NumPy: steps that cost more than twice what their extra work explains."""

import time
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from bench.walks import Point, Walk

LIMIT = 2.0
_ROUNDS, _SECONDS = 3, 0.002  # a call is repeated for at least this long in each round


class Step(NamedTuple):
    steepness: float  # the time's growth over the work's
    start: Any
    end: Any
    seconds: tuple[float, float]


def _seconds(point: Point) -> float:
    start, calls = time.thread_time(), 0
    while (elapsed := time.thread_time() - start) < _SECONDS:
        point.call()
        calls += 1
    return elapsed / calls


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


def measure(walk: Walk) -> tuple[Step, list[float]]:
    """The points take turns, so that a busy moment does not look like a step."""
    points = list(map(walk.point, walk.values))
    with threadpool_limits(1):
        seconds = [min(times) for times in zip(*[list(map(_seconds, points)) for _ in range(_ROUNDS)])]
    return steepest(walk.values, [point.work for point in points], seconds), seconds


def _line(name: str, step: Step) -> str:
    before, after = (f"{1e3 * seconds:.3g}" for seconds in step.seconds)
    mark = "!" if step.steepness > LIMIT else " "
    return f"{step.steepness:5.1f}{mark} {name}: {step.start} to {step.end}, {before} to {after} ms"


def run(walks: Iterable[Walk]) -> int:
    """Prints each walk's steepest step, and gives the exit status: 1 if any is above the limit."""
    steps = {}
    for walk in walks:
        steps[walk.name] = measure(walk)[0]
        print(_line(walk.name, steps[walk.name]), flush=True)
    name = max(steps, key=lambda name: steps[name].steepness)
    above = sum(step.steepness > LIMIT for step in steps.values())
    print(f"{above} of {len(steps)} walks have a step above {LIMIT:g} times its work. The steepest is")
    print(_line(name, steps[name]))
    return int(above > 0)
