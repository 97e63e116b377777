"""Dense layers with Hopper's TMA and wgmma.

A process checks each kernel before relying on it (see gpu/runtime/probation.py, and docs/hopper.md).
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from gpuconv.geometry.dtypes import FLOAT32
from gpuconv.geometry.problems import Algorithm, Conv, Pass
from gpuconv.gpu.common.blocking import Unaddressable
from gpuconv.gpu.common.contraction import contractions
from gpuconv.gpu.common.no_terms import unreached
from gpuconv.gpu.common.repack import layouts
from gpuconv.gpu.device import Device, Unit
from gpuconv.gpu.gemm.algorithms import least_seconds, phase_count, with_engine
from gpuconv.gpu.gemm.tiles import TF32X3_FROM_K
from gpuconv.gpu.hopper import gradient, patches
from gpuconv.gpu.hopper.operand import require
from gpuconv.gpu.hopper.pipeline import LEAST_NVRTC, engines, uses_tf32x3
from gpuconv.gpu.hopper.prepared import prepared
from gpuconv.gpu.offers import Deferred, Offer
from gpuconv.gpu.plan import Plan
from gpuconv.gpu.tensor import Tensors

_FEWEST_CHANNELS = 16
_MOST_PHASES = 256  # each takes a launch, and time to plan


def runs_on(device: Device) -> bool:
    return device.arch == 90 and device.nvrtc >= LEAST_NVRTC


def _applies(problem: Conv, device: Device) -> bool:
    return (
        runs_on(device)
        and problem.algorithm in (Algorithm.auto, Algorithm.implicit_gemm)
        and (problem.dtype.itemsize == 2 or problem.dtype == FLOAT32)
        and len(problem.window) <= 3
    )


def _on_layout(problem: Conv, start: Plan, tensors: Tensors, device: Device, has_rival: bool) -> Iterator[Deferred]:
    require(all(tensors[role].dtype == problem.dtype for role in problem.operands))
    parts = contractions(problem, tensors, merge_phases=False)
    longest = max(parts, key=lambda c: c.k.size, default=None)
    if not longest or (uses_tf32x3(problem) and longest.k.size < TF32X3_FROM_K):
        return
    # Swap the operands where the filters would not fill a tile's 128 rows, since tiles may be narrow but not low.
    # Swap float32 ones always: the windows must be transposed, and only a can pass through registers.
    narrow = problem.filters % 128 and longest.to.n.size > problem.filters
    if problem.direction is Pass.backward_weight and (narrow or problem.dtype == FLOAT32):
        parts = [longest := longest.swapped]
    found = list(engines(longest, device))
    # Beside a rival kernel, one tile is enough. That of three warpgroups differs most from the rivals' tiles.
    usual = max(found, key=lambda engine: engine.m == 192, default=None)
    least = least_seconds(parts, Unit.wgmma16, device, problem.dtype.itemsize // 2 * (3 if uses_tf32x3(problem) else 1))
    for engine in found:
        first = replace(start, spare=has_rival and engine is not usual)
        yield from with_engine(first, parts, engine, Algorithm.implicit_gemm, device, least)


def _layouts(problem: Conv, tensors: Tensors, device: Device) -> Iterator[tuple[Plan, Tensors]]:
    """A float32 b must be K-major, so it is used as it lies or else copied by `prepared`."""
    if problem.dtype != FLOAT32:
        yield from layouts(problem, tensors, device)
        return
    role = "y" if problem.direction is Pass.backward_weight else "w"
    as_it_lies = [] if uses_tf32x3(problem) else [(Plan("", ()), tensors[role])]
    for first, b in (*as_it_lies, prepared(problem, tensors[role], role, device)):
        for copies, repacked in layouts(problem, {**tensors, role: b}, device):
            if repacked[role] is b:
                yield replace(first.then(copies), label=first.label + copies.label), repacked


def _gemm_plans(problem: Conv, tensors: Tensors, device: Device, has_rival: bool) -> list[Deferred]:
    """On the first layout of the operands that TMA can read."""
    if min(problem.channels, problem.filters) < _FEWEST_CHANNELS:
        return []
    if problem.direction is Pass.backward_input and phase_count(problem) > _MOST_PHASES:
        return []
    start = unreached(problem, tensors, device)
    for copies, repacked in _layouts(problem, tensors, device):
        with suppress(Unaddressable):
            first = replace(start.then(copies), label=copies.label)
            found = list(_on_layout(problem, first, repacked, device, has_rival))
            if any(deferred.offers for deferred in found):
                return found
    return []


def plans(problem: Conv, tensors: Tensors, device: Device) -> list[Offer]:
    if not _applies(problem, device):
        return []
    schedule = gradient if problem.direction is Pass.backward_weight else patches
    on_patches = list(schedule.plans(problem, tensors, device))
    # With one tap, the kernel for mma.sync reads NCHW in place.
    is_planar = not tensors[problem.operands[0]].channels_innermost
    has_rival = schedule is patches and (bool(on_patches) or is_planar)
    return [*_gemm_plans(problem, tensors, device, has_rival), *on_patches]
