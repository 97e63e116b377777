"""The three algorithms that run every convolution, each as contractions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod

from gpuconv.geometry.phases import phases
from gpuconv.geometry.problems import Algorithm, Conv, Pass
from gpuconv.gpu.common.blocking import Engine, in_blocks, lowered
from gpuconv.gpu.common.contraction import Contraction, contractions
from gpuconv.gpu.common.no_terms import no_terms, unreached
from gpuconv.gpu.common.repack import layouts
from gpuconv.gpu.device import Device
from gpuconv.gpu.gemm import tiles
from gpuconv.gpu.gemm.direct import Direct
from gpuconv.gpu.plan import Plan
from gpuconv.gpu.tensor import Tensors

_MOST_SEPARATE_PHASES = 8
_BRIEF_SECONDS = 60e-6
_TILES_PAY_FROM = 16  # channels times filters


def _merges(problem: Conv) -> bool:
    """Whether an input gradient's stride phases share a GEMM. Wide layers whose phases differ in taps gain nothing."""
    count = prod(min(axis.stride, axis.taps) for axis in problem.window)
    one_launch = all(axis.taps % axis.stride == 0 for axis in problem.window)
    return problem.channels < 128 or count > _MOST_SEPARATE_PHASES or one_launch


def with_engine(
    start: Plan, parts: Sequence[Contraction], engine: Engine, algorithm: Algorithm, device: Device
) -> Iterator[Plan]:
    """`start`, then the contractions: with as few split-K slices as may be, and with more if that fills the device."""
    splits = any(engine.slice_k(c, True) < min(engine.slice_k(c, False), c.k.size) for c in parts)
    for split_k in (False, True)[: 1 + splits]:
        im2col = algorithm is Algorithm.im2col
        pieces = [in_blocks(c, engine, device, split_k=split_k, im2col=im2col) for c in parts]
        if not all(pieces):
            continue
        plan = start.then(*filter(None, pieces))
        label = "im2col, " * im2col + engine.label + ", split-K" * split_k + start.label
        yield replace(plan, label=label, algorithm=algorithm)


def tiled_inputs(problem: Conv, tensors: Tensors, device: Device) -> Iterator[tuple[Plan, list[Contraction]]]:
    """For each layout of the operands: what must run first, and the contractions."""
    start = unreached(problem, tensors, device)
    for copies, repacked in layouts(problem, tensors, device):
        yield copies.then(start), contractions(problem, repacked, merge_phases=_merges(problem))


def plans(problem: Conv, tensors: Tensors, device: Device) -> Iterator[Plan]:
    wanted = problem.algorithm
    no_phases = problem.direction is Pass.backward_input and not all(phases(x, merged=True) for x in problem.window)
    if not problem.batch or no_phases:
        algorithm = Algorithm.direct if wanted is Algorithm.auto else wanted
        yield Plan("no terms", (no_terms(problem, tensors, device),), algorithm=algorithm)
        return
    if wanted in (Algorithm.auto, Algorithm.direct):
        start = unreached(problem, tensors, device)
        start = replace(start, spare=problem.channels * problem.filters >= _TILES_PAY_FROM)
        yield from with_engine(start, contractions(problem, tensors), Direct(device), Algorithm.direct, device)
    if wanted is not Algorithm.direct:
        # Materialised windows never beat windows read in place, so "auto" does not plan them.
        algorithm = Algorithm.implicit_gemm if wanted is Algorithm.auto else wanted
        for start, parts in tiled_inputs(problem, tensors, device):
            longest = max(parts, key=lambda c: c.k.size)
            for engine in tiles.engines(lowered(longest) if wanted is Algorithm.im2col else longest, device):
                is_small = max(engine.m, engine.n) < 128
                for plan in with_engine(start, parts, engine, algorithm, device):
                    # A problem of a few microseconds seldom repays split-K's second launch, or two copies.
                    splits = plan.launches[-1].kernel.name != "gemm" and problem.direction is not Pass.backward_weight
                    is_brief = plan.seconds < _BRIEF_SECONDS
                    spare = (
                        start.spare
                        or engine.n > 128
                        or (is_brief and (splits or (is_small and len(start.scratch) > 1)))
                    )
                    yield replace(plan, spare=spare or problem.channels * problem.filters < _TILES_PAY_FROM)
