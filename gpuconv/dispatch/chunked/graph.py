"""Builds the lazy result from Dask's rechunking, overlap and map_blocks."""

from dataclasses import replace
from math import prod
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from dask.utils import parse_bytes

from gpuconv.arguments.call import Call, Request, Spec
from gpuconv.dispatch.adoption import adopt_all, spec
from gpuconv.dispatch.chunked.block import BlockCall
from gpuconv.dispatch.chunked.cuts import Cuts, cut_channels, cut_space
from gpuconv.dispatch.explain import Explanation, explain
from gpuconv.dispatch.kinds import is_dask_array
from gpuconv.dispatch.settings import Backend, Settings
from gpuconv.geometry.dtypes import Array
from gpuconv.geometry.problems import Conv, Pool
from gpuconv.geometry.window import Axis, Padding


def _checked(request: Request, values: tuple[Any, ...], out: Any) -> tuple[Call, list[Array]]:
    """The call, and its arguments as Dask arrays."""
    names = request.operation.arrays
    if request.operation.name not in ("conv", "max_pool", "avg_pool"):
        raise TypeError(
            f"{request.name} does not take Dask arrays, as conv, max_pool and avg_pool do; call .compute() first"
        )
    if out is not None:
        raise TypeError("out cannot be used with Dask arrays, whose result is lazy; write it with dask.array.store")
    for name, value in zip(names, values):
        if is_dask_array(value) and np.isnan(value.shape).any():
            raise ValueError(f"{name} has unknown chunk sizes, shape {value.shape}; call {name}.compute_chunk_sizes()")
    samples = adopt_all(names, tuple(meta_from_array(value) if is_dask_array(value) else value for value in values))
    arrays = [
        value if value is None or is_dask_array(value) else da.from_array(sample, -1, name=False, asarray=False)
        for value, sample in zip(values, samples)
    ]
    specs = [None if a is None else Spec(a.shape, (0,) * a.ndim, spec(s).dtype) for a, s in zip(arrays, samples)]
    call = request.describe(tuple(specs))
    if len(call.results) > 1:
        raise ValueError("return_indices=True cannot be used with Dask arrays; call .compute() first")
    return call, arrays


def _join_groups(x: Array, index: int, chunks: tuple[int, ...]) -> Array:
    """Gives x these channel chunks, and shrinks the others if that makes blocks larger than Dask's limit."""
    grown = prod(x.chunksize) // x.chunksize[index] * max(chunks) * x.itemsize
    too_large = max(chunks) > x.chunksize[index] and grown > parse_bytes(dask.config.get("array.chunk-size"))
    return x.rechunk((dict.fromkeys(range(x.ndim), "auto") if too_large else {}) | {index: chunks})


def _unwrap(x: Array, index: int, axis: Axis) -> tuple[Array, Axis]:
    """Circular padding reads the far end, which an edge block lacks, so it becomes part of the array."""
    if x.numblocks[index] == 1 or max(axis.before, axis.after) > axis.size:
        return x.rechunk({index: -1}), axis
    others = (slice(None),) * index
    parts = [x[*others, axis.size - axis.before :], x, x[*others, : axis.after]]
    size = axis.before + axis.size + axis.after
    return da.concatenate(parts, index), replace(axis, size=size, before=0, after=0, mode=Padding.zeros)


def _cut(x: Array, axes: Any, problem: Conv | Pool) -> tuple[Array, Conv | Pool, list[Cuts]]:
    """x and the problem with any circular padding applied, and the cuts along each axis of x."""
    _, channel_axis, *space = axes
    cuts, window = {}, []
    if isinstance(problem, Conv) and channel_axis is not None:
        cuts[channel_axis] = cut_channels(x.chunks[channel_axis], problem.channels, problem.filters)
        x = _join_groups(x, channel_axis, cuts[channel_axis].inputs)
    for index, axis in zip(space, problem.window):
        lead = min(axis.before, axis.span - 1)  # so that a result as large as x is chunked as x is
        if axis.mode is Padding.circular:
            x, axis = _unwrap(x, index, axis)
        cuts[index] = cut_space(x.chunks[index], axis, lead)
        window.append(axis)
    return x, replace(problem, window=tuple(window)), [cuts.get(i, Cuts(c, c)) for i, c in enumerate(x.chunks)]


def _explanation(task: BlockCall, cuts: list[Cuts], arrays: list[Array]) -> Explanation:
    """Explains the first block's call, on arrays that are never read."""
    blocks = [
        None if array is None else np.empty_like(meta_from_array(array), shape=[chunks[0] for chunks in array.chunks])
        for array in arrays
    ]
    corner = {"array-location": [(0, cut.outputs[0]) for cut in cuts], "chunk-location": (0,) * len(cuts)}
    return Explanation(
        f"{task.function}: lazy, on {arrays[0].npartitions} Dask blocks of at most {arrays[0].chunksize} cells, "
        f"which includes halos of {[cut.halo for cut in cuts]}\nthe first block, if it ran in this process:\n"
        + explain(task, *blocks, block_info={0: corner, None: corner})
    )


def run_chunked(request: Request, values: tuple[Any, ...], out: Any, backend: Backend, settings: Settings) -> Array:
    call, (x, *others) = _checked(request, values, out)
    (result,) = call.results
    assert isinstance(call.problem, Conv | Pool)
    meta = meta_from_array(x, dtype=result.dtype)
    if not all(result.shape):
        if settings.explaining:
            raise Explanation(f"{request.name}: lazy, with nothing to compute")
        return da.from_array(np.empty_like(meta, shape=result.shape), -1, name=False, asarray=False)

    x, problem, cuts = _cut(x, result.operand.axes, call.problem)
    x = x.rechunk(tuple(cut.inputs for cut in cuts))
    arrays = [da.overlap.overlap(x, dict(enumerate(cut.halo for cut in cuts)), "none", allow_rechunk=False)]
    chunks = tuple(cut.outputs for cut in cuts)
    if others:
        *shared, residual = others
        # As one flat chunk each, the weight and the bias are in the graph once and broadcast to every block.
        arrays += [None if array is None else array.rechunk(-1).ravel() for array in shared]
        arrays.append(None if residual is None else residual.rechunk(chunks))
    halos = result.operand.arrange(tuple(sum(cut.halo) for cut in cuts), 0)[2:]
    task = BlockCall(request.name, problem, result.operand, halos, backend, settings.tuning)
    if settings.explaining:
        raise _explanation(task, cuts, arrays)
    return da.map_blocks(task, *arrays, token=request.name, chunks=chunks, dtype=result.dtype, meta=meta)
