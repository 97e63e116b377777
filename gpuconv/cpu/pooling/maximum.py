"""Max pooling and its gradient."""

from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import Any

import numpy as np

from gpuconv.cpu import blocks
from gpuconv.cpu.blocks import Arrays, at, cover, native
from gpuconv.cpu.lines import Line, real_cells, starts
from gpuconv.cpu.pooling.adaptive import cells_under, reduce_cells
from gpuconv.cpu.pooling.tiling import Pooling, Tiling, along_axes, plane_numbers, reduce_windows, tiling
from gpuconv.cpu.pooling.unpool import locate
from gpuconv.cpu.scatter import reaching_boxes, sum_type
from gpuconv.cpu.slabs import in_space, load, restrided, windows
from gpuconv.geometry.boxes import Box, boxes, dense_strides
from gpuconv.geometry.dtypes import DType, accumulator, is_inexact

FEW_TAPS = 32  # up to here, comparing tap by tap beats an argmax per window


def _comparable(dtype: DType) -> tuple[DType, Any]:
    """The type to compare in, and its lowest value, which stands for padding."""
    dtype = native(dtype)
    if is_inexact(dtype):
        return accumulator(dtype), -np.inf
    return dtype, False if dtype.kind == "b" else np.iinfo(dtype).min


def _first_taps(slab: np.ndarray, lines: Sequence[Line], best: np.ndarray) -> np.ndarray:
    """Each window's first tap that holds `best`, counted in C order."""
    view, rank = windows(slab, lines), len(lines)
    shape = view.shape[2 : 2 + rank]
    count = prod(shape)
    if count > FEW_TAPS:
        view = np.moveaxis(view, range(2, 2 + rank), range(-rank, 0))
        found = np.empty(best.shape, np.intp)
        for box in boxes(best.shape, blocks.CACHE_BYTES // slab.itemsize // count):
            found[at(*box)] = view[at(*box)].reshape(*map(len, box), count).argmax(-1)
        return found
    has_nan = best.dtype.kind == "f" and np.isnan(best.max())
    from_end = np.zeros_like(best, np.uint8)
    for number, tap in enumerate(np.ndindex(shape)):
        values = view[:, :, *tap]
        hit = values == best
        if has_nan:
            hit |= np.isnan(values)
        np.maximum(from_end, hit.view(np.uint8) * np.uint8(count - number), out=from_end)
    return count - from_end


def _flat(tiles: Tiling, cells: Sequence[np.ndarray]) -> np.ndarray:
    """The indices within a plane of a grid of cells."""
    steps = dense_strides(tuple(axis.size for axis in tiles.axes), range(len(cells)))
    return reduce(np.add, along_axes([cell * step for cell, step in zip(cells, steps)]))


def _look_up(table: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """`table[keys]`, but quicker, and laid out like `keys`, which has no gaps."""
    found = np.empty_like(keys, table.dtype)
    table.take(keys.ravel("K"), out=found.ravel("K"), mode="wrap")
    return found


def _maxima(x: np.ndarray, tiles: Tiling, positions: Box, with_indices: bool) -> tuple[np.ndarray, Any]:
    """The largest values, though perhaps with another NaN or the other zero, and exactly where they are."""
    dtype, lowest = _comparable(x.dtype)
    if tiles.by_axis and not with_indices:
        cells = in_space(x, at(*cells_under(tiles, positions))).astype(dtype, copy=False)
        return reduce_cells(np.maximum, cells, tiles, positions), None
    best: Any = None
    offsets: Any = None
    for taps, lines in tiles.lines(positions):
        slab = load(x, lines, dtype, lowest)
        values = reduce_windows(np.maximum, slab, lines, dtype)
        if with_indices:
            steps = [np.arange(part.start, part.stop) * axis.dilation for axis, part in zip(tiles.axes, taps)]
            found = _look_up(_flat(tiles, steps).ravel(), _first_taps(slab, lines, values))
            offsets = found if best is None else np.where((values <= best) | (best != best), offsets, found)
        best = values if best is None else np.maximum(best, values)
    if not with_indices:
        return best, None
    offsets += _flat(tiles, list(map(starts, tiles.axes, positions)))
    ties_with_padding = best == lowest
    if ties_with_padding.any():
        firsts = [real_cells(axis, part)[0] for axis, part in zip(tiles.axes, positions)]
        np.copyto(offsets, _flat(tiles, firsts), where=ties_with_padding)
    return best, offsets


def _is_ambiguous(best: np.ndarray, x: np.ndarray, tiles: Tiling, positions: Box) -> bool:
    """Whether the order of comparisons could matter: NaNs have payloads, and the two zeros are equal."""
    if best.dtype.kind != "f":
        return False
    smallest = np.abs(best).min()
    if smallest != 0:
        return bool(np.isnan(smallest))
    # Read as an integer, -0.0 is the lowest there is.
    bits = np.dtype(f"i{best.itemsize}")
    slabs = (load(x, lines, best.dtype) for _, lines in tiles.lines(positions))
    return any(slab.view(bits).min() == np.iinfo(bits).min for slab in slabs)


def forward(problem: Pooling, arrays: Arrays) -> None:
    x, y, indices = arrays["x"], arrays["y"], arrays.get("indices")
    tiles = tiling(problem, x)
    for box in cover(y.shape, tiles.block):
        source, positions = x[at(*box[:2])], box[2:]
        best, found = _maxima(source, tiles, positions, indices is not None)
        if _is_ambiguous(best, source, tiles, positions):
            found = _maxima(source, tiles, positions, True)[1] if found is None else found
            planes, key = locate(source, found)
            best = planes[key]
        y[at(*box)] = best
        if indices is not None:
            indices[at(*box)] = found


def backward(problem: Pooling, arrays: Arrays) -> None:
    x, dy, dx = arrays["x"], arrays["dy"], arrays["dx"]
    tiles = tiling(problem, x)
    dtype = sum_type(tiles.axes, accumulator(native(dx.dtype)))
    for box in tiles.input_boxes(dx.shape):
        planes, cells, target = at(*box[:2]), box[2:], dx[at(*box)]
        first, count = np.ravel_multi_index([part.start for part in cells], dx.shape[2:]), prod(target.shape[2:])
        # One spare cell at either end takes the gradients that belong to other boxes.
        shape = (*target.shape[:2], count + 2)
        steps = dense_strides(shape, (0, 2, 1) if tiles.channels_last else (0, 1, 2))
        flat = np.zeros(prod(shape), dtype)
        images, channels = plane_numbers(target.shape)
        origins = images * steps[0] + channels * steps[1] + (1 - first) * steps[2]
        for positions in reaching_boxes(tiles.axes, cells, tiles.block[2:]):
            found = _maxima(x[planes], tiles, positions, True)[1]
            if target.shape[2:] != dx.shape[2:]:
                found.clip(first - 1, first + count, out=found)
            if tiles.channels_last:
                found *= steps[2]
            found += origins
            grads = np.empty_like(found, dtype)
            grads[...] = dy[*planes, *at(*positions)]
            np.add.at(flat, found.ravel("K"), grads.ravel("K"))
        total = restrided(flat, shape, [step * dtype.itemsize for step in steps])
        target[...] = total[:, :, 1:-1].reshape(target.shape)
