"""NumPy as a `Library`."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from gpuconv.cpu import scratch
from gpuconv.cpu.conv.operands import Operand, Output
from gpuconv.cpu.replay import assign, do
from gpuconv.cpu.tiles.padded import restrided
from gpuconv.fft import holes, transforms
from gpuconv.fft.library import Block, Code, Factor, Library
from gpuconv.fft.pieces import Piece, copy_cells
from gpuconv.fft.surveys import parts, survey
from gpuconv.fft.tiling import Tiling
from gpuconv.fft.values import Survey
from gpuconv.geometry.dtypes import Array, DType
from gpuconv.geometry.window import Shape


def _scale(array: np.ndarray, shifts: np.ndarray) -> None:
    """Multiplies by 2 ** shifts, in place. They go with the leading axes."""
    for part in parts(array):
        np.ldexp(part, shifts.reshape(*shifts.shape, *[1] * (array.ndim - shifts.ndim)), out=part)


def _load(code: Code | None, cells: np.ndarray, out: np.ndarray) -> None:
    if code:
        code(cells, out)
    else:
        assign(out, cells)


def _coded(code: Code, dtype: DType, cells: np.ndarray) -> np.ndarray:
    code(cells, coded := np.empty(cells.shape, dtype))
    return coded


def _kernel_tile(w: Factor, code: Code | None, tiling: Tiling, places: transforms.Places) -> np.ndarray:
    (taps, dtype, conjugate), shifts = w.operand, w.survey.shifts
    tile, cells = transforms.tile((1, *taps.shape[:3], 1, *taps.shape[3:]), dtype, tiling, places, True)
    cells = cells[0, :, :, :, 0]
    if code or shifts is not None or taps.dtype != dtype:
        _load(code, taps, taps := cells)
    if shifts is not None:
        _scale(cells, -shifts)
    do(np.multiply, taps, transforms.gain(tiling, dtype), cells)
    if dtype.kind == "c" and conjugate != bool(tiling.columns):
        do(np.conjugate, cells, cells)
    return tile


def _input_tile(x: Factor, code: Code | None, tiling: Tiling, piece: Piece, repeats: int) -> np.ndarray:
    (array, dtype, conjugate), last = x.operand, tiling.cuts[-1]
    shape = (*array.shape[:2], 1, array.shape[2], 1, *piece.shape)
    tile, cells = transforms.tile(shape, dtype, tiling, piece.places, piece.is_full)
    cells = cells[:, :, 0, :, 0]
    for move in piece.moves:
        if np.ndarray not in map(type, move[1]):
            _load(code, array[..., *move[1]], cells[..., *move[0]])
        else:
            do(copy_cells, cells, array, move, code and partial(_coded, code, dtype))
    if x.survey.shifts is not None:
        _scale(cells, -x.survey.shifts)
    if conjugate:
        do(np.conjugate, cells, cells)
    if repeats == 1:
        return tile
    strides = (*tile.strides[:4], last.positions * last.stride * tile.itemsize, *tile.strides[5:])
    run = restrided(tile, (*shape[:4], repeats, *shape[5:-1], last.length), strides)
    if tile.size == shape[-1] or tiling.columns:
        return run
    assign(tile := scratch.empty(run.shape, dtype), run)  # so that the lines of several runs are evenly spaced
    return tile


class _Host(Library):
    xp, output, on_host = np, Output, True

    def empty(self, shape: Shape, dtype: DType) -> Array:
        return scratch.empty(shape, dtype)

    def empty_like(self, array: Array, dtype: DType, shape: Shape | None = None) -> Array:
        return scratch.empty_like(array, dtype, shape)

    def surveys(self, x: Operand, w: Operand) -> Sequence[Survey]:
        return survey(x), survey(w)

    def kernel_spectrum(self, w: Factor, code: Code | None, tiling: Tiling) -> Array:
        taps = zip(w.operand.array.shape[3:], tiling.cuts)
        places = [slice(0, cut.covered(1, count), cut.dilation) for count, cut in taps]
        return transforms.forward(_kernel_tile(w, code, tiling, places), tiling, places, correlating=True)

    def input_spectrum(self, x: Factor, code: Code | None, tiling: Tiling, piece: Piece, repeats: int) -> Array:
        return transforms.forward(_input_tile(x, code, tiling, piece, repeats), tiling, piece.places, repeats == 1)

    inverse = staticmethod(transforms.inverse)

    def sums(self, block: Block, correlate: Callable[..., Array | None]) -> Array | None:
        in_x, in_w = block.x.survey, block.w.survey

        def finite_sums() -> Array | None:
            sums = correlate([tuple(holes.without_holes if each.non_finite else None for each in (in_x, in_w))])
            if sums is not None and (in_x.shifts is not None or in_w.shifts is not None):
                of_images = 0 if in_x.shifts is None else in_x.shifts[:, :, None]
                _scale(sums, np.add(of_images, 0 if in_w.shifts is None else in_w.shifts[None]))
            return sums

        return holes.sums(block, finite_sums, correlate) if in_x.non_finite or in_w.non_finite else finite_sums()


HOST = _Host()
