"""What NaN and infinity make of the sums, on the GPU, where the host may not ask whether there are any.

Two kernels are always launched, and return at once unless a flag on the device is set. The first lists the values that
are not finite in a tree of bits. With it the second finds those in each window, without reading the rest.
"""

from functools import cache
from math import prod
from typing import Any

import cupy

from gpuconv.cpu.blocks import at
from gpuconv.fft.pieces import pieces_of
from gpuconv.fft.tiling import Cut
from gpuconv.fft.values import nan_of
from gpuconv.geometry.boxes import Box
from gpuconv.geometry.dtypes import Array
from gpuconv.geometry.window import Padding, Window
from gpuconv.gpu.runtime.source import paste

_FIELDS = ("int64 first", "int64 step", "int32 mode", "int32 length", "int32 stride", "int32 dilation")  # of a `Line`
THREADS = 1 << 17  # enough to fill a GPU, and few enough to return quickly
_KINDS, _SPARE_WORDS = 3, 16  # the latter for the signs, and to round each level of the tree up


@cache
def _kernels(rank: int) -> tuple[Any, Any]:
    """They are CuPy's kind of kernel, which takes any dtype and any view."""
    text = (
        f'#include "common/prelude.cuh"\nusing index_t = i64;\nconstexpr int RANK = {rank};\n#include "fft/repair.cuh"'
    )
    options = {"preamble": f"namespace gpuconv {{\n{paste('repair', text, set())}\n}}", "reduce_dims": False}
    fields = [[f"{field}{axis}" for field in _FIELDS] for axis in range(rank)]
    inputs = ", ".join(["raw uint32 found, raw X x, raw W w, S nan", *map(", ".join, fields)])
    lines = ", ".join("{" + ", ".join(field.split()[1] for field in line) + "}" for line in fields)
    block = f"if (found[0]) gpuconv::Block<S, decltype(x), decltype(w)>{{x, w, {{{lines}}}, &words[0]}}"
    mark, add = (
        cupy.ElementwiseKernel(inputs, "raw uint32 words, raw S sums", f"{block}.{call}", name, **options)
        for name, call in (
            ("gpuconv_mark", "mark(i, _ind.size())"),
            ("gpuconv_repair", "repair(sums, nan, i, _ind.size())"),
        )
    )
    return mark, add


def repair(
    sums: Array, x: Array, w: Array, window: Window, cuts: tuple[Cut, ...], positions: Box, found: Array
) -> None:
    """Adds the terms that are not finite, if any were `found`."""
    mark, add = _kernels(len(window))
    nan = nan_of(sums.dtype)
    for piece in pieces_of(window, cuts, positions, pruned=False):
        taps, cells, lines = w[..., *at(*piece.taps)], prod(x.shape[:2]), []
        for axis, cut, part, some in zip(window, cuts, positions, piece.taps):
            first = part.start * axis.stride + some.start * axis.dilation - axis.before
            cells *= (length := cut.covered(len(part), len(some)))
            lines += [first, cut.step, list(Padding).index(axis.mode), length, cut.stride, cut.dilation]
        members = cells + taps.size // taps.shape[2]
        words = cupy.zeros(_KINDS * members // 31 + _SPARE_WORDS, "u4")
        mark(found, x, taps, nan, *lines, words, sums, size=min(members, THREADS))
        add(found, x, taps, nan, *lines, words, sums, size=min(sums.size, THREADS))
