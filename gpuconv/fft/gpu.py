"""CuPy as a `Library`."""

from collections.abc import Callable

import cupy

from gpuconv.cpu.conv.operands import Output
from gpuconv.fft import kernels
from gpuconv.fft.library import Block, Code, Factor, Library
from gpuconv.fft.pieces import Piece
from gpuconv.fft.tiling import Tiling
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


def _forward(tiles: Array, tiling: Tiling) -> Array:
    transform = cupy.fft.fftn if tiles.dtype.kind == "c" else cupy.fft.rfftn
    return transform(tiles, None, tiling.axes[::-1]) if tiling.axes else tiles


class _Gpu(Library):
    xp, output, on_host = cupy, _Output, False

    def empty(self, shape: Shape, dtype: DType) -> Array:
        return cupy.empty(shape, dtype)

    def empty_like(self, array: Array, dtype: DType, shape: Shape | None = None) -> Array:
        return cupy.empty(shape or array.shape, dtype)

    surveys = staticmethod(kernels.surveys)

    def kernel_spectrum(self, w: Factor, code: Code | None, tiling: Tiling) -> Array:
        shape = (1, *w.operand.array.shape[:3], 1, *[cut.length if cut.taps > 1 else 1 for cut in tiling.cuts])
        lines = [field for cut in tiling.cuts for field in (0, 0, 0, 0, 0, cut.dilation)]
        return _forward(kernels.load(cupy.empty(shape, w.operand.dtype), w, lines, True, gain=1 / tiling.cells), tiling)

    def input_spectrum(self, x: Factor, code: Code | None, tiling: Tiling, piece: Piece, repeats: int) -> Array:
        images, groups, channels = x.operand.array.shape[:3]
        shape, last = (images, groups, 1, channels, repeats, *[cut.length for cut in tiling.cuts]), tiling.cuts[-1]
        lines, hop = kernels.lines_of(tiling.cuts, piece), last.positions * last.stride
        return _forward(kernels.load(cupy.empty(shape, x.operand.dtype), x, lines, False, hop), tiling)

    def inverse(self, spectrum: Array, tiling: Tiling, dtype: DType) -> Array:
        if axes := tiling.axes[::-1]:
            transform = cupy.fft.ifftn if dtype.kind == "c" else cupy.fft.irfftn
            lengths = [tiling.cuts[axis].length for axis in axes]
            spectrum = transform(spectrum, lengths, axes, "forward")  # which spares it a pass to divide
        return spectrum[..., *[cut.results for cut in tiling.cuts]]

    def sums(self, block: Block, correlate: Callable[..., Array | None]) -> Array | None:
        sums = correlate([(None, None)])
        if sums is not None and (block.x.survey.non_finite or block.w.survey.non_finite):
            kernels.repair(sums, block)
        return sums


GPU = _Gpu()
