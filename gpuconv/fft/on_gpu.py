"""CuPy as a `Library`."""

from functools import reduce
from math import prod

import cupy

from gpuconv.cpu.conv.operands import Output
from gpuconv.fft.library import Kernels, Library
from gpuconv.fft.repair import repair
from gpuconv.geometry.dtypes import Array, DType
from gpuconv.geometry.problems import Activation
from gpuconv.geometry.window import Shape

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
    "T x, S zero",
    "raw uint32 found, S y",
    "y = S(x); if (!isfinite(y)) y = zero, atomicOr(&found[0], 1)",
    "gpuconv_clean",
)
_FINITE_PEAK = cupy.ReductionKernel(
    "T x", "T y", "isfinite(x) ? fabs(x) : T(0)", "max(a, b)", "y = a", "0", "gpuconv_peak"
)
_STRETCHES = 1024


def _peaks(array: Array) -> Array:
    """CuPy gives each result of a reduction to one block, so the longest axis is first reduced in many stretches."""
    array = array.swapaxes(2, max(range(2, array.ndim), key=array.shape.__getitem__))
    (*planes, length), others = array.shape[:3], array.shape[3:]
    count = min(length, max(_STRETCHES // prod(planes), 1))
    parts = [array[:, :, : length // count * count]] + [array[:, :, -count:]] * (length % count > 0)
    found = [
        _FINITE_PEAK(part.reshape(*planes, count, -1, *others), axis=tuple(range(3, array.ndim + 1))) for part in parts
    ]
    return _FINITE_PEAK(reduce(cupy.maximum, found), axis=2)


GPU = Library(cupy, _Output, on_host=False, kernels=Kernels(_CLEAN, _peaks, repair))
