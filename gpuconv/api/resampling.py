"""The private operation behind `signal`'s resamplers: a convolution at a fractional stride."""

from math import gcd
from typing import NamedTuple

from gpuconv.api.public import public
from gpuconv.arguments.call import Call, Request, Result, Spec
from gpuconv.arguments.layout import in_order
from gpuconv.arguments.normalisation import integer
from gpuconv.arguments.promotion import promote
from gpuconv.geometry.dtypes import FLOAT32, Array, DType
from gpuconv.geometry.problems import Resampling


class _Options(NamedTuple):
    up: int
    down: int
    start: int
    positions: int


def result_type(x: DType, h: DType) -> DType:
    return promote(promote(x, FLOAT32), promote(h, FLOAT32))


def _check(request: Request, x: Spec, h: Spec) -> Call:
    up, down, start, positions = request.options
    (batch, channels, size), (taps,), dtype = x.shape, h.shape, result_type(x.dtype, h.dtype)
    assert gcd(up, down) == 1
    problem = Resampling(batch, channels, size, taps, integer("up", up), integer("down", down), start, positions, dtype)
    result = Result(in_order("y", 3), (batch, channels, positions), dtype, channel_axis=1)
    return Call(problem, (in_order("x", 3), in_order("w", 1)), (result,))


@public(_check, "x", "h")
def resample(
    x: Array,
    h: Array,
    up: int,
    down: int,
    start: int,
    positions: int,
    *,
    out: Array | None = None,
    backend: str | None = None,
) -> Array:
    """See `geometry.problems.Resampling`. The result has its channels last in memory."""
    return (x, h), _Options(up, down, start, positions), out, backend
