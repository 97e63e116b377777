"""Fills, minima, a pool's padding modes and integer results: each block is padded, and is then a plain problem."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from math import prod

import numpy as np

from gpuconv.cpu import blocks, scratch
from gpuconv.cpu.blocks import Arrays, Method, at, cover, halved, native
from gpuconv.cpu.pooling.argmax import comparable
from gpuconv.cpu.replay import assign
from gpuconv.cpu.tiles.axes import tile_axis, tile_length
from gpuconv.cpu.tiles.padded import load
from gpuconv.geometry.boxes import Box
from gpuconv.geometry.dtypes import INT64, DType, accumulator, truncation_type
from gpuconv.geometry.problems import Conv, Pool, Problem, Reduction
from gpuconv.geometry.window import Axis, Shape, Window, positions, taps

_GAPS = 4  # a tile axis keeps the gaps between windows unless it would be this many times longer


def is_needed(problem: Conv | Pool, integer_result: bool) -> bool:
    if isinstance(problem, Conv):
        return integer_result or bool(problem.fill)
    return problem.reads_padding or problem.dtype is not None or problem.reduction is Reduction.min


def store(y: np.ndarray, sums: np.ndarray) -> None:
    """Converts as `geometry.problems` says. NumPy's own cast of a negative number to an unsigned type may saturate."""
    if y.dtype.kind not in "iu" or sums.dtype.kind != "f":
        assign(y, sums)
    elif y.dtype.kind == "u" and y.itemsize == 8:
        y[...] = np.where(sums >= 2**63, sums.astype(np.uint64), sums.astype(INT64).view(np.uint64))
    else:
        assign(y, scratch.as_type(sums, truncation_type(y.dtype)))


@lru_cache(maxsize=256)
def _block(planes: Shape, window: Window, cell_bytes: int) -> Shape:
    """Of (batch, groups, *positions). An axis is not cut shorter than its halo, as the tile would hardly shrink."""
    block, halos = (*planes, *positions(window)), [0, 0, *[(axis.span - 1) / axis.stride for axis in window]]

    def size() -> int:
        return prod(block[:2]) * prod(map(tile_length, window, block[2:], taps(window), [_GAPS] * len(window)))

    while size() * cell_bytes > blocks.MAX_BYTES and any(n > max(halo, 1) for n, halo in zip(block, halos)):
        block = halved(block, halos)
    return block


def _tile(x: np.ndarray, window: Window, box: Box, dtype: DType, fill: complex) -> tuple[np.ndarray, Window]:
    axes = [tile_axis(axis, part, range(axis.taps), None, _GAPS) for axis, part in zip(window, box)]
    unpadded = tuple(Axis(a.length, a.taps, a.stride, a.dilation, 0, 0, a.positions) for a in axes)
    return load(x, axes, dtype, fill), unpadded


def _convolve(choose: Callable[[Problem], Method], p: Conv, x: np.ndarray, w: np.ndarray, y: np.ndarray) -> None:
    dtype = accumulator(p.dtype)
    block = _block((p.batch, p.groups), p.window, max(p.channels, p.filters) * dtype.itemsize)
    for batch, groups, *box in cover((p.batch, p.groups, *y.shape[2:]), block):
        channels, filters = (range(groups.start * n, groups.stop * n) for n in (p.channels, p.filters))
        tile, window = _tile(x[at(batch, channels)], p.window, tuple(box), dtype, p.fill)
        target = y[at(batch, filters, *box)]
        sums = target if y.dtype == dtype else scratch.empty_like(target, dtype)
        plain = replace(p, batch=len(batch), groups=len(groups), window=window, fill=0)
        choose(plain).run({"x": tile, "w": w[at(filters)], "y": sums})
        if sums is not target:
            store(target, sums)


def _pool(choose: Callable[[Problem], Method], p: Pool, x: np.ndarray, y: np.ndarray) -> None:
    is_average, is_minimum = p.reduction is Reduction.avg, p.reduction is Reduction.min
    dtype, fill = (
        (accumulator(native(y.dtype) if p.dtype is None else p.dtype), 0) if is_average else comparable(x.dtype)
    )
    reverse = np.negative if dtype.kind == "f" else np.invert  # turns the order round, so minima become maxima
    if p.fill is not None:
        fill = p.fill
    elif is_minimum:
        fill = reverse(dtype.type(fill))
    for box in cover(y.shape, _block(y.shape[:2], p.window, dtype.itemsize)):
        tile, window = _tile(x[at(*box[:2])], p.window, box[2:], dtype, fill)
        tile = reverse(tile, out=scratch.empty_like(tile, dtype)) if is_minimum else tile
        target = y[at(*box)]
        results = scratch.empty_like(target, dtype)
        reduction, (batch, channels) = Reduction.max if is_minimum else p.reduction, target.shape[:2]
        plain = Pool(reduction, False, batch, channels, window, True, p.divisor)
        choose(plain).run({"x": tile, "y": results})
        store(target, reverse(results, out=results) if is_minimum else results)


def forward(choose: Callable[[Problem], Method], problem: Conv | Pool, arrays: Arrays) -> None:
    if isinstance(problem, Conv):
        _convolve(choose, problem, arrays["x"], arrays["w"], arrays["y"])
    else:
        _pool(choose, problem, arrays["x"], arrays["y"])
