"""The three algorithms that run every convolution, each as contractions."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import takewhile
from math import prod

from gpuconv.geometry.phases import phases
from gpuconv.geometry.problems import Algorithm, Conv, Pass
from gpuconv.gpu import cost
from gpuconv.gpu.common.blocking import Blocks, Engine, Unaddressable, in_blocks, lowered
from gpuconv.gpu.common.contraction import Contraction, contractions
from gpuconv.gpu.common.no_terms import no_terms, unreached
from gpuconv.gpu.common.repack import layouts
from gpuconv.gpu.device import Device, Unit
from gpuconv.gpu.gemm import tiles
from gpuconv.gpu.gemm.direct import INSTRUCTIONS_PER_PRODUCT, Direct
from gpuconv.gpu.gemm.engine import MathOp
from gpuconv.gpu.offers import Deferred, Offer, revised
from gpuconv.gpu.plan import Plan
from gpuconv.gpu.tensor import Tensors

_MOST_SEPARATE_PHASES = 8
_FEW_PIECES = 4  # of a contraction; more are planned only if a sketch of them is the cheapest offer
_BRIEF_SECONDS = 60e-6
_TILES_PAY_FROM = 16  # channels times filters


def phase_count(problem: Conv) -> int:
    """At most, of an input gradient."""
    return prod(min(axis.stride, axis.taps) for axis in problem.window)


def _merges(problem: Conv) -> bool:
    """Whether an input gradient's stride phases share a GEMM. Wide layers whose phases differ in taps gain nothing."""
    one_launch = all(axis.taps % axis.stride == 0 for axis in problem.window)
    return problem.channels < 128 or phase_count(problem) > _MOST_SEPARATE_PHASES or one_launch


def has_no_contractions(problem: Conv) -> bool:
    """Whether the batch is empty, or on some axis no phase of an input gradient reaches a cell."""
    by_axis = (phases(axis, merged=_merges(problem)) for axis in problem.window)
    return not problem.batch or (problem.direction is Pass.backward_input and not all(by_axis))


def least_seconds(parts: Sequence[Contraction], unit: Unit, device: Device, passes: int = 1) -> float:
    """Of any engine that spends `passes` of the unit's multiply-adds on each product."""
    products = sum(c.to.out.size * c.k.size for c in parts)
    operands = sum(c.a.dram_bytes(device) + c.b.dram_bytes(device) for c in parts)
    return cost.least_seconds(device, passes * products, unit, operands + sum(c.to.traffic for c in parts))


def with_engine(
    start: Plan, parts: Sequence[Contraction], engine: Engine, algorithm: Algorithm, device: Device, least: float = 0
) -> list[Deferred]:
    """`start`, then the contractions: with as few split-K slices as may be, and with more if that fills the device.

    The contractions take at least `least` seconds.
    """
    im2col = algorithm is Algorithm.im2col

    def joined(split_k: bool, pieces: Iterable[Plan]) -> Iterator[Plan]:
        label = "im2col, " * im2col + engine.label + ", split-K" * split_k + start.label
        with suppress(Unaddressable):
            yield replace(start.then(*pieces), label=label, algorithm=algorithm)

    def make(split_k: bool) -> Iterator[Offer]:
        if split_k and not any(engine.slice_k(c, True) < min(engine.slice_k(c, False), c.k.size) for c in parts):
            return
        with suppress(Unaddressable):
            found = (in_blocks(c, engine, device, split_k=split_k, im2col=im2col, share=len(parts)) for c in parts)
            blocks = [each for each in takewhile(bool, found) if each]
            if len(blocks) < len(parts):
                return
            whole = partial(joined, split_k, map(Blocks.plan, blocks))
            if sum(each.count for each in blocks) <= _FEW_PIECES * len(parts):
                yield from whole()
            else:
                yield from (Deferred(x.price, whole, x) for x in joined(split_k, map(Blocks.sketch, blocks)))

    adding_up = cost.least_seconds(device, 0, Unit.fma32, 0)
    return [
        Deferred.after(start, least + split_k * adding_up, len(parts) + split_k, partial(make, split_k))
        for split_k in (False, True)
    ]


def tiled_inputs(problem: Conv, tensors: Tensors, device: Device) -> Iterator[tuple[Plan, list[Contraction]]]:
    """For each layout of the operands: what must run first, and the contractions."""
    start = unreached(problem, tensors, device)
    for copies, repacked in layouts(problem, tensors, device):
        yield copies.then(start), contractions(problem, repacked, merge_phases=_merges(problem))


def _judged(problem: Conv, needs_two_copies: bool, plan: Plan) -> Plan:
    """A problem of a few microseconds seldom repays split-K's second launch, or two copies for a small tile."""
    splits = plan.launches[-1].kernel.name != "gemm" and problem.direction is not Pass.backward_weight
    return replace(plan, spare=True) if plan.seconds < _BRIEF_SECONDS and (splits or needs_two_copies) else plan


def _tiled(problem: Conv, start: Plan, parts: Sequence[Contraction], device: Device) -> Iterator[Offer]:
    # Materialised windows never beat windows read in place, so "auto" does not plan them.
    algorithm = Algorithm.implicit_gemm if problem.algorithm is Algorithm.auto else problem.algorithm
    longest = max(parts, key=lambda c: c.k.size)
    for engine in tiles.engines(lowered(longest) if algorithm is Algorithm.im2col else longest, device):
        spare = start.spare or engine.n > 128 or problem.channels * problem.filters < _TILES_PAY_FROM
        least = least_seconds(parts, engine.unit, device, 3 if engine.math_op is MathOp.tf32x3 else 1)
        offers = with_engine(replace(start, spare=spare), parts, engine, algorithm, device, least)
        yield from revised(offers, partial(_judged, problem, max(engine.m, engine.n) < 128 and len(start.scratch) > 1))


def plans(problem: Conv, tensors: Tensors, device: Device) -> Iterator[Offer]:
    wanted = problem.algorithm
    if has_no_contractions(problem):
        algorithm = Algorithm.direct if wanted is Algorithm.auto else wanted
        yield Plan("no terms", (no_terms(problem, tensors, device),), algorithm=algorithm)
        return
    if wanted in (Algorithm.auto, Algorithm.direct):
        start = unreached(problem, tensors, device)
        start = replace(start, spare=problem.channels * problem.filters >= _TILES_PAY_FROM)
        parts = contractions(problem, tensors)
        least = least_seconds(parts, Unit.fma32, device, INSTRUCTIONS_PER_PRODUCT)
        yield from with_engine(start, parts, Direct(device), Algorithm.direct, device, least)
    if wanted is not Algorithm.direct:
        for start, parts in tiled_inputs(problem, tensors, device):
            least = least_seconds(parts, max(Unit.fma32, Unit.mma16, key=device.multiply_adds), device)
            yield Deferred.after(start, least, len(parts), partial(_tiled, problem, start, parts, device))
