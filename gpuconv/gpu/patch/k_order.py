"""Merged groups, and the order along K: the planning side of kernels/patch/k_order.cuh."""

from dataclasses import replace
from typing import Any

from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.problems import Conv
from gpuconv.geometry.window import ceil_div
from gpuconv.gpu.common.matrix import Matrix
from gpuconv.gpu.patch.layout import VECTOR_BYTES, Patch

MOST_K_VECTORS = 224  # their offsets are kernel parameters, which must fit in 4 KiB


def merge_groups(problem: Conv, width: int) -> Conv:
    """The problem with groups merged until they are up to `width` channels and filters wide."""
    most = max(1, width // max(problem.channels, problem.filters))
    size = next(size for size in range(most, 0, -1) if problem.groups % size == 0)
    return replace(
        problem, groups=problem.groups // size, channels=problem.channels * size, filters=problem.filters * size
    )


def untiled_patch(windows: Matrix, dtype: DType, most_vectors: int) -> Patch:
    """The vectors and pixels of a cell that leave the least padding."""
    channels, tile = windows.columns.dimension.count, (1,) * (len(windows.start) + 1)
    size = VECTOR_BYTES // dtype.itemsize
    if 2 * channels <= size and windows.rows.cells[-1] % 2 == 0 and windows.columns.cells[-1] == 1:
        return Patch(windows, dtype, tile, vectors=1, pixels=2)
    options = [vectors for vectors in (1, 2, 4, 8) if vectors <= most_vectors]
    return Patch(windows, dtype, tile, min(options, key=lambda n: -(-channels // (size * n)) * (n + 0.5)))


def untiled_patches(windows: Matrix, dtype: DType) -> list[Patch]:
    """One for each length of a chunk, up to eight vectors, that shares out the channels evenly."""
    single = untiled_patch(windows, dtype, 1)
    vectors = ceil_div(windows.columns.dimension.count, single.vector_size)
    lengths = {ceil_div(vectors, ceil_div(vectors, most)) for most in range(1, 9)}
    return [replace(single, vectors=length) for length in sorted(lengths)]


def params(patch: Patch, groups: int, filters: int) -> dict[str, Any]:
    """`groups` and `filters` are those of one merged group."""
    k = patch.windows.columns.dimension
    return {
        "taps": patch.taps,
        "group_channels": k.count // groups,
        "group_filters": filters // groups,
        "last_taps": k.extents[-1],
        "channels": k.count,
        "groups": groups,
    }


def merged_label(groups: int) -> str:
    return f", {groups} groups merged" if groups > 1 else ""
