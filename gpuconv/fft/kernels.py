"""Launches the sources in kernels/fft. They become CuPy's kind of kernel, which takes any dtype and any view."""

from collections.abc import Sequence
from functools import cache
from math import prod
from typing import Any

import cupy

from gpuconv.cpu.blocks import at
from gpuconv.cpu.conv.operands import Operand
from gpuconv.cpu.tiles.padded import in_space
from gpuconv.fft.library import Block, Factor
from gpuconv.fft.pieces import Piece, pieces_of
from gpuconv.fft.tiling import Cut
from gpuconv.fft.values import SAFE_EXPONENT, Survey, is_moderate, nan_of
from gpuconv.geometry.dtypes import Array
from gpuconv.geometry.window import Padding, ceil_div, round_up
from gpuconv.gpu.runtime.source import paste

_THREADS = 1 << 17  # enough to fill a GPU, and few enough to return quickly
_CELLS = 8  # of a row, that one thread loads
_KINDS, _SPARE_WORDS = 5, 32  # the latter to round each kind and each level of the tree up
_FIELDS = ("int64 first", "int64 step", "int32 mode", "int32 length", "int32 stride", "int32 dilation")  # of a `Line`
_MODES = {mode: number for number, mode in enumerate(Padding)}

_BLOCK = "Block<S, decltype(x), decltype(w)>{x, w, LINES, &words[0]}"
_SOURCES = {  # each kernel's header, inputs, outputs and body. LINES stands for a `Line` for each axis.
    "find_peaks": (
        "scaling",
        "raw X x, raw W w, raw S example, int64 x_threads, int32 x_team, int32 w_team",
        "raw int32 of_x, raw int32 of_w",
        "if (i < x_threads) find_peaks<S>(x, of_x, i, x_team); else find_peaks<S>(w, of_w, i - x_threads, w_team)",
    ),
    "load": (
        "load",
        "raw X x, raw int32 peaks, bool is_kernel, int32 team, int32 hop, bool conjugated, S gain, LINES",
        "raw S tiles, raw int32 found",
        "Loader<S, decltype(x), decltype(tiles)>{x, tiles, LINES, is_kernel}"
        ".load(peaks, &found[0], i, team, hop, conjugated, gain)",
    ),
    "mark": (
        "repair",
        "raw int32 found, raw X x, raw W w, raw int32 of_x, raw int32 of_w, bool unscales, LINES",
        "raw uint32 words, raw S sums",
        "if (unscales && found[0] & SCALED) unscale(sums, of_x, of_w, i, _ind.size());"
        f"if (found[0] & NOT_FINITE) {_BLOCK}.mark(i, _ind.size())",
    ),
    "repair": (
        "repair",
        "raw int32 found, raw X x, raw W w, S nan, LINES",
        "raw uint32 words, raw S sums",
        f"if (found[0] & NOT_FINITE) {_BLOCK}.repair(sums, nan, i, _ind.size())",
    ),
}


@cache
def _kernel(name: str, rank: int = 0) -> Any:
    header, inputs, outputs, body = _SOURCES[name]
    constants = f"constexpr int RANK = {rank}, CELLS = {_CELLS}, SAFE_EXPONENT = {SAFE_EXPONENT};"
    text = f'#include "common/prelude.cuh"\nusing index_t = i64;\n{constants}\n#include "fft/{header}.cuh"'
    fields = [[f"{field}{axis}" for field in _FIELDS] for axis in range(rank)]
    lines = ", ".join("{" + ", ".join(field.split()[1] for field in line) + "}" for line in fields)
    return cupy.ElementwiseKernel(
        inputs.replace("LINES", ", ".join(map(", ".join, fields))),
        outputs,
        "using namespace gpuconv; " + body.replace("LINES", f"{{{lines}}}"),
        f"gpuconv_{name}",
        reduce_dims=False,
        preamble=f"namespace gpuconv {{\n{paste(name, text, set())}\n}}",
    )


def lines_of(cuts: Sequence[Cut], piece: Piece) -> list[int]:
    return [
        field
        for cut, cells in zip(cuts, piece.cells)
        for field in (cells.start, cells.step, _MODES[cut.mode], len(cells), cut.stride, cut.dilation)
    ]


def surveys(x: Operand, w: Operand) -> list[Survey]:
    """Their `shifts` are the peaks from which the kernels derive them."""
    planes = [prod(each.array.shape[:2]) for each in (x, w)]
    zeros = cupy.zeros(sum(planes) + 1, "i4")
    of_x, of_w = zeros[: planes[0]].reshape(x.array.shape[:2]), zeros[planes[0] : -1].reshape(w.array.shape[:2])
    teams = [
        0 if is_moderate(each) else round_up(max(min(each.array.size // _CELLS, 2 * _THREADS) // count, 1), 32)
        for each, count in zip((x, w), planes)
    ]
    x_threads, w_threads = planes[0] * teams[0], planes[1] * teams[1]
    if size := x_threads + w_threads:
        _kernel("find_peaks")(x.array, w.array, cupy.empty(1, x.dtype), x_threads, *teams, of_x, of_w, size=size)
    return [Survey(peaks, team > 0, found=zeros[-1:]) for peaks, team in zip((of_x, of_w), teams)]


def load(tiles: Array, factor: Factor, lines: list[int], is_kernel: bool, hop: int = 0, gain: float = 1) -> Array:
    (array, dtype, conjugate), survey, length = factor.operand, factor.survey, tiles.shape[-1]
    team = max(ceil_div(length, _CELLS), min(length, 16))
    options = is_kernel, team, hop, conjugate, dtype.type(gain)
    size = tiles.size // length * team
    _kernel("load", array.ndim - 3)(array, survey.shifts, *options, *lines, tiles, survey.found, size=size)
    return tiles


def repair(sums: Array, block: Block) -> None:
    """Undoes the scaling, and adds the terms that are not finite.

    The host may not ask whether there are any, so two kernels are always launched, and return at once unless a flag on
    the device is set. The first lists the values that are not finite in a tree of bits. With it the second finds those
    in each window, without reading the rest.
    """
    (x, in_x), (w, in_w), window, cuts, positions = block
    mark, add = _kernel("mark", len(window)), _kernel("repair", len(window))
    for number, piece in enumerate(pieces_of(window, cuts, positions, pruned=False)):
        taps, lines = in_space(w.array, at(*piece.taps)), lines_of(cuts, piece)
        members = prod(x.array.shape[:2]) * prod(map(len, piece.cells)) + taps.size // taps.shape[2]
        words = cupy.zeros(_KINDS * members // 31 + _SPARE_WORDS, "u4")
        arrays, size = (in_x.found, x.array, taps), min(round_up(max(members, sums.size), 32), _THREADS)
        mark(*arrays, in_x.shifts, in_w.shifts, number == 0, *lines, words, sums, size=size)
        add(*arrays, nan_of(sums.dtype), *lines, words, sums, size=size)
