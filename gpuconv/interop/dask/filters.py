"""An image filter on each block with its halo."""

from collections.abc import Callable
from functools import partial

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array

from gpuconv.cpu.threads import as_one_of
from gpuconv.geometry.dtypes import Array, DType
from gpuconv.geometry.filters import Filter
from gpuconv.geometry.window import Padding
from gpuconv.interop.adoption import adopt


def filtered(x: Array, image_filter: Filter, dtype: DType, task: Callable[[Array], Array]) -> Array:
    """`task` filters a block as if it were the whole array. What it makes of the halos is then cut off."""
    if np.isnan(x.shape).any():
        raise ValueError(f"input has unknown chunk sizes, shape {x.shape}; call input.compute_chunk_sizes()")
    sample = adopt("input", meta_from_array(x))
    # A chunk may hide a mask that the metadata does not show, and that joining chunks would drop.
    x, depths, boundaries = x.map_blocks(partial(adopt, "input"), dtype=x.dtype, meta=sample), {}, {}
    for axis, size in enumerate(x.shape):
        reaches = image_filter.reaches(axis)
        depth = max((max(reach.before, reach.after) for reach in reaches), default=0) if x.size else 0
        wraps = {reach.mode is Padding.circular for reach in reaches}
        if depth and (len(wraps) > 1 or 2 * depth > size):
            x = x.rechunk({axis: -1})
        depths[axis] = depth if x.numblocks[axis] > 1 else 0
        boundaries[axis] = "periodic" if wraps == {True} else "none"
    task = partial(as_one_of, x.npartitions, task)
    return da.map_overlap(task, x, depth=depths, boundary=boundaries, dtype=dtype, meta=meta_from_array(x, dtype=dtype))
