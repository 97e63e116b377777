"""CuPy as a `Library`."""

import cupy

from gpuconv.cpu.conv.operands import Output
from gpuconv.fft.library import Library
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


GPU = Library(cupy, _Output, on_host=False)
