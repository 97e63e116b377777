"""Bundles of narrow groups, and the order of terms: the planning side of kernels/patch/k_order.cuh."""

from dataclasses import replace
from typing import Any

from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.problems import Conv
from gpuconv.gpu.common.matrix import Matrix
from gpuconv.gpu.patch.layout import CELL, Patch

MOST_UNITS = 224  # their offsets are kernel parameters, which must fit in 4 KiB


def bundled(problem: Conv, width: int) -> Conv:
    """The problem with groups merged until they are up to `width` channels and filters wide."""
    most = max(1, width // max(problem.channels, problem.filters))
    size = next(size for size in range(most, 0, -1) if problem.groups % size == 0)
    return replace(
        problem, groups=problem.groups // size, channels=problem.channels * size, filters=problem.filters * size
    )


def untiled_patch(windows: Matrix, dtype: DType, most_planes: int) -> Patch:
    """The planes and pixels that waste the least of each cell."""
    channels, tile = windows.columns.dimension.count, (1,) * (len(windows.start) + 1)
    cell = CELL // dtype.itemsize
    if 2 * channels <= cell and windows.rows.cells[-1] % 2 == 0 and windows.columns.cells[-1] == 1:
        return Patch(windows, dtype, tile, planes=1, pixels=2)
    options = [planes for planes in (1, 2, 4, 8) if planes <= most_planes]
    return Patch(windows, dtype, tile, min(options, key=lambda n: -(-channels // (cell * n)) * (n + 0.5)))


def params(patch: Patch, groups: int, filters: int) -> dict[str, Any]:
    """`groups` and `filters` are those of one bundle."""
    terms = patch.windows.columns.dimension
    return {
        "taps": patch.taps,
        "group_channels": terms.count // groups,
        "group_filters": filters // groups,
        "last_taps": terms.extents[-1],
        "channels": terms.count,
        "groups": groups,
    }


def bundle_label(groups: int) -> str:
    return f", {groups} groups in a bundle" if groups > 1 else ""
