"""Checks contenders against float64, then times them in turn."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from math import ceil, nan
from statistics import median
from typing import Any, NamedTuple

import torch

from bench.machines import Calls, Gpu, Graph, Machine, SharedGpu
from gpuconv.geometry.dtypes import Array
from gpuconv.geometry.window import ceil_div

# For the largest error, as a share of the largest value. TF32 misses float32's, so no peer can use it unasked.
TOLERANCES = {"float16": 3e-3, "tf32": 3e-3, "float32": 5e-5, "float64": 1e-12}
_LEAST_ROUNDS, _MOST_ROUNDS = 3, 15
_LEAST_CALLS_IN_A_GRAPH = 8
_SAMPLE_SECONDS = 2e-3  # so that the clock and the one synchronisation are a small part of a sample


class WrongResultError(Exception):
    pass


class Contender(NamedTuple):
    name: str
    prepare: Callable[[], Calls]  # gives one call for each set of inputs
    settings: Callable[[], AbstractContextManager[Any]] = nullcontext
    required: bool = False  # whether its failure ends the race


class Race(NamedTuple):
    contenders: Sequence[Contender]
    expected: torch.Tensor  # for the first set of inputs
    tolerance: float
    graphs: bool = True  # False where a contender's work is not on the GPU
    timed: bool = True


@dataclass
class _Runner:
    contender: Contender
    calls: Calls
    error: float
    graph: Graph | None
    graph_laps: int
    laps: int = 1
    wall: list[float] = field(default_factory=list)
    device: list[float] = field(default_factory=list)

    def sample(self, machine: Machine) -> None:
        time.sleep(machine.pause)
        with self.contender.settings():
            if machine.pause:  # after which its threads are asleep, and their caches cold
                self.calls[0]()
            machine.synchronize()
            start = time.perf_counter()
            for _ in range(self.laps):
                for call in self.calls:
                    call()
            machine.synchronize()
            lap = (time.perf_counter() - start) / self.laps
        self.laps = ceil(_SAMPLE_SECONDS / lap)
        self.wall.append(lap / len(self.calls))
        if self.graph and isinstance(machine, Gpu):
            self.graph.replay()  # keeps the GPU busy while the timed replay is queued
            self.device.append(machine.runtime.seconds(self.graph.replay) / (self.graph_laps * len(self.calls)))


def _check(result: Array, race: Race, machine: Machine) -> float:
    found, expected = result if isinstance(result, torch.Tensor) else machine.as_tensor(result), race.expected
    if found.shape != expected.shape or found.device != expected.device:
        raise WrongResultError(f"{found.shape} on {found.device} should be {expected.shape} on {expected.device}")
    error = float((found - expected).abs_().max() / expected.abs().max())
    if not error <= race.tolerance:  # written so that NaN fails
        raise WrongResultError(f"the error against float64 is {error:.2g}, above {race.tolerance:.2g}")
    return error


def _last_lap(calls: Calls, laps: int) -> list[Array]:
    """Earlier laps' results are freed, as a caller's would be."""
    results: list[Array] = []
    for _ in range(laps):
        results.clear()
        results += [call() for call in calls]
    return results


def _enter(contender: Contender, race: Race, machine: Machine) -> _Runner:
    """The first call compiles and tunes."""
    with contender.settings():
        calls = contender.prepare()
        first = calls[0]()
        error, is_peer = _check(first, race, machine), isinstance(first, torch.Tensor)
        del first
        graph, laps = None, ceil_div(_LEAST_CALLS_IN_A_GRAPH, len(calls)) if race.timed else 1
        if isinstance(machine, Gpu) and race.graphs:
            capture = machine.capture_peer if is_peer and isinstance(machine, SharedGpu) else machine.capture
            graph = capture(partial(_last_lap, calls, laps))
            # Only a replay that does the work on the GPU can put the values back.
            graph.results[0][...] = nan
            graph.replay()
            _check(graph.results[0], race, machine)
    return _Runner(contender, calls, error, graph, laps)


def run_race(race: Race, machine: Machine, seconds: float) -> dict[str, dict[str, Any]]:
    """For each contender its median seconds per call and its error, or why it was left out."""
    runners, outcomes = [], dict[str, dict[str, Any]]()
    for contender in race.contenders:
        try:
            runners.append(_enter(contender, race, machine))
        except Exception as error:  # PyTorch's variants refuse some shapes, each in its own way
            if contender.required:
                error.add_note(f"in contender {contender.name}")
                raise
            outcomes[contender.name] = {"left_out": f"{type(error).__name__}: {error}"[:300]}
    if not race.timed:
        return outcomes | {runner.contender.name: {"error": runner.error} for runner in runners}
    deadline = time.perf_counter() + seconds
    for rounds in range(1, _MOST_ROUNDS + 1):
        for runner in runners:
            runner.sample(machine)
        if rounds >= _LEAST_ROUNDS and time.perf_counter() > deadline:
            break
    for runner in runners:
        times = {"wall": median(runner.wall)} | ({"device": median(runner.device)} if runner.graph else {})
        outcomes[runner.contender.name] = times | {"error": runner.error}
    return outcomes
