"""Long filters with few outputs, as a GEMM against a banded matrix (see common/band.py)."""

from collections.abc import Iterator
from dataclasses import replace

from gpuconv.geometry.dtypes import FLOAT64
from gpuconv.geometry.problems import Algorithm, Conv, Pass
from gpuconv.gpu.common.band import banded, can_band
from gpuconv.gpu.common.contraction import Contraction, contractions
from gpuconv.gpu.common.no_terms import unreached
from gpuconv.gpu.device import Device
from gpuconv.gpu.gemm import tiles
from gpuconv.gpu.gemm.algorithms import with_engine
from gpuconv.gpu.gemm.engine import MathOp
from gpuconv.gpu.offers import Offer
from gpuconv.gpu.tensor import Tensors

_FEWEST_TAPS, _MOST_COLUMNS = 32, 8


def _suits(c: Contraction) -> bool:
    return (
        can_band(c, -1)
        and c.to.n.size <= _MOST_COLUMNS
        and c.k.extents[-1] >= _FEWEST_TAPS * c.a.rows.cells[-1]
        and c.to.m.extents[-1] >= _FEWEST_TAPS
    )


def plans(problem: Conv, tensors: Tensors, device: Device) -> Iterator[Offer]:
    # Without the speed of tensor cores, gpu/fir is as quick, and NaNs do not slow it down.
    has_mma64 = problem.dtype == FLOAT64 and device.has_fast_float64_mma
    if not (tiles.has_narrow_operands(problem) or has_mma64) or problem.window[-1].taps < _FEWEST_TAPS:
        return
    parts = contractions(problem, tensors)
    if problem.direction is Pass.backward_weight:
        # It is a correlation too, of x with y, whose rows are the taps.
        parts = [c.swapped for c in parts]
    if not parts or not all(map(_suits, parts)):
        return
    longest = max(parts, key=lambda c: c.k.size)
    narrow = problem.direction is Pass.backward_weight or longest.to.n.size > 2 or problem.window[-1].taps < 96
    bands = [banded(c, 32 if narrow else 64, -1) for c in parts]
    start = replace(unreached(problem, tensors, device), label=", banded")
    for engine in tiles.engines(bands[parts.index(longest)], device):
        if engine.math_op is MathOp.mma:
            yield from with_engine(start, bands, engine, Algorithm.implicit_gemm, device)
