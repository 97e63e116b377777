"""Gathers the plans of every convolution schedule."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from math import inf

from gpuconv.geometry.problems import Algorithm, Conv, Pass
from gpuconv.geometry.window import Padding
from gpuconv.gpu import depthwise, fir, hopper, patch
from gpuconv.gpu.common import padded_gradient
from gpuconv.gpu.common.repack import within_scratch_bound
from gpuconv.gpu.device import Device
from gpuconv.gpu.gemm import algorithms, banded
from gpuconv.gpu.offers import Offer, as_offered, best_seconds, revised
from gpuconv.gpu.plan import Plan
from gpuconv.gpu.tensor import Tensors

# Each yields plans for the problems it is good at, and nothing for the rest.
_TUNED: Sequence[Callable[[Conv, Tensors, Device], Iterable[Offer]]] = (
    depthwise.plans,
    patch.plans,
    banded.plans,
    hopper.plans,
)


def _allowed(problem: Conv, found: Iterable[Offer]) -> list[Offer]:
    def check(plan: Plan) -> Plan | None:
        return plan if problem.algorithm in (Algorithm.auto, plan.algorithm) and within_scratch_bound(plan) else None

    return list(revised(found, check))


def offers(problem: Conv, tensors: Tensors, device: Device) -> list[Offer]:
    if problem.direction is Pass.backward_input and any(x.mode is not Padding.zeros for x in problem.window):
        return _allowed(problem, padded_gradient.offers(problem, tensors, device, offers))
    tuned = [] if algorithms.has_no_contractions(problem) else list(_TUNED)
    if problem.fill or tensors[problem.result].dtype.kind in "iu":
        # No GEMM takes a fill or writes integers, whichever algorithm is asked for.
        problem, tuned = replace(problem, algorithm=Algorithm.direct), [depthwise.plans]
    found = _allowed(
        problem, (x for schedule in (algorithms.plans, *tuned) for x in schedule(problem, tensors, device))
    )
    best = best_seconds(found)
    if problem.algorithm in (Algorithm.auto, Algorithm.direct):
        return found + _allowed(problem, fir.plans(problem, tensors, device, best))
    if best < inf:
        return found
    others = offers(replace(problem, algorithm=Algorithm.auto), tensors, device)  # it would take too many launches
    return list(revised(others, lambda plan: replace(plan, algorithm=problem.algorithm)))


def plans(problem: Conv, tensors: Tensors, device: Device) -> list[Plan]:
    return list(as_offered(offers(problem, tensors, device)))
