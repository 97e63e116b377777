"""CuPy as a `Library`."""

import cupy

from gpuconv.cpu.conv.operands import Output
from gpuconv.fft.library import Kernels, Library
from gpuconv.fft.repair import THREADS, repair
from gpuconv.geometry.dtypes import Array, DType
from gpuconv.geometry.problems import Activation
from gpuconv.geometry.window import Shape, round_up
from gpuconv.gpu.runtime.source import read

_FORMULAS = {  # all keep NaN
    Activation.relu: "x < 0 ? T(0) : x",
    Activation.relu6: "x < 0 ? T(0) : x > 6 ? T(6) : x",
    Activation.gelu: "x * T(0.5) * erfc(x * T(-0.7071067811865476))",
    Activation.silu: "x / (1 + exp(-x))",
}
_ACTIVATIONS = {
    kind: cupy.ElementwiseKernel("T x", "T y", f"y = {f}", f"gpuconv_{kind}") for kind, f in _FORMULAS.items()
}


class _Output(Output):
    def part(self, *index: slice) -> Output:
        return _Output(*super().part(*index))

    def blank(self, shape: Shape, dtype: DType) -> Output:
        return _Output(cupy.empty(shape, dtype), dtype)

    def finish(self, sums: Array | None) -> None:
        sums = cupy.zeros(self.array.shape, self.dtype) if sums is None else sums.astype(self.dtype, copy=False)
        for term in (self.bias, self.residual):
            if term is not None:
                sums += term.astype(self.dtype, copy=False)
        if self.activation is not Activation.none:
            _ACTIVATIONS[self.activation](sums, sums)
        self.array[...] = sums


_CLEAN = cupy.ElementwiseKernel(
    "T x",
    "raw uint32 found, S y",
    "y = S(x); if (!isfinite(y)) y = S(0), atomicOr(&found[0], 1)",
    "gpuconv_clean",
)
_SCALING = {"preamble": read("fft/scaling.cuh"), "reduce_dims": False}
_FIND_SHIFTS = cupy.ElementwiseKernel(
    "raw T x, raw S example, int32 safe, int32 team",
    "raw int32 shifts",
    "find_shifts<S>(x, shifts, safe, i, team)",
    "gpuconv_find_shifts",
    **_SCALING,
)
_APPLY_SHIFTS = cupy.ElementwiseKernel(
    "raw int32 shifts, int32 sign, int32 team",
    "raw T x",
    "apply_shifts(x, shifts, sign, i, team)",
    "gpuconv_apply_shifts",
    **_SCALING,
)
_LEAST_SHIFT = -2000  # below any exponent. A plane of zeros keeps it, and comes to no harm.


def _team(array: Array, planes: int) -> int:
    return round_up(max(min(array.size, THREADS) // planes, 1), 32)


def _shifts(array: Array, dtype: DType, safe: int) -> Array:
    shifts = cupy.full(array.shape[:2], _LEAST_SHIFT, "i4")
    if array.size:
        team = _team(array, shifts.size)
        _FIND_SHIFTS(array, cupy.empty(1, dtype), safe, team, shifts, size=shifts.size * team)
    return shifts


def _scale(array: Array, shifts: Array, sign: int) -> None:
    shifts = cupy.broadcast_to(shifts, array.shape[: shifts.ndim])
    team = _team(array, shifts.size)
    _APPLY_SHIFTS(shifts, sign, team, array, size=shifts.size * team)


GPU = Library(cupy, _Output, on_host=False, kernels=Kernels(_CLEAN, _shifts, _scale, repair))
