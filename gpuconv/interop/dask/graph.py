"""Builds the lazy result from Dask's rechunking, overlap and map_blocks."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from dask.utils import parse_bytes

from gpuconv.arguments.call import Call, Request, Result, Spec
from gpuconv.geometry.dtypes import Array
from gpuconv.geometry.problems import Conv, Pool
from gpuconv.geometry.window import Axis, Padding, ceil_div
from gpuconv.gpu.runtime.gpu_status import runtime
from gpuconv.interop.adoption import adopt, adopt_all, has_list_weight
from gpuconv.interop.dask.block import BlockCall, Runner
from gpuconv.interop.dask.cuts import Cuts, cut_channels, cut_space, split
from gpuconv.interop.kinds import is_dask_array, on_device


def _lazy(name: str, value: Any, sample: Array) -> Array:
    if is_dask_array(value):
        # A chunk may hide a mask that the metadata does not show, and that joining chunks would drop.
        return value.map_blocks(partial(adopt, name), dtype=sample.dtype, meta=sample)
    return None if value is None else da.from_array(sample, -1, name=False, asarray=False)


def _checked(request: Request) -> tuple[Call, list[Array]]:
    """The call, and its arguments as Dask arrays."""
    (function, rank, names, _), values = request.operation, request.arrays
    if function.removesuffix(f"{rank}d") not in ("conv", "max_pool", "avg_pool"):
        raise TypeError(
            f"{function} does not take Dask arrays, as conv, max_pool and avg_pool do; call .compute() first"
        )
    if request.out is not None:
        raise TypeError("out cannot be used with Dask arrays, whose result is lazy; write it with dask.array.store")
    for name, value in zip(names, values):
        if is_dask_array(value) and np.isnan(value.shape).any():
            raise ValueError(f"{name} has unknown chunk sizes, shape {value.shape}; call {name}.compute_chunk_sizes()")
    metas = [meta_from_array(value) if is_dask_array(value) else value for value in values]
    samples = adopt_all(replace(request, arrays=metas))
    # Dask would copy a GPU operand from whichever GPU is current in its threads. Blocks upload what they need.
    operands = [
        runtime().download(sample) if on_device(sample) and not is_dask_array(value) else sample
        for value, sample in zip(values[1:], samples.arrays[1:])
    ]
    arrays = list(map(_lazy, names, values, [samples.arrays[0], *operands]))
    call = samples.check([None if a is None else Spec(a.shape, (0,) * a.ndim, a.dtype) for a in arrays])
    if len(call.results) > 1:
        raise ValueError("return_indices=True cannot be used with Dask arrays; call .compute() first")
    return call, arrays


def _most_positions(axis: Axis, cells: int) -> int:
    """Of a chunk of so many cells. Those that wide padding adds may all fall to one chunk."""
    added = max(0, axis.positions - ceil_div(axis.size, axis.stride))
    return min(axis.positions, ceil_div(cells, axis.stride) + added)


def _fit(x: Array, axes: Any, itemsize: int, problem: Conv | Pool, channels: Cuts) -> Array:
    """Gives x these channel chunks, and cuts other axes until no block or result outgrows both x's and Dask's limit."""
    batch_axis, channel_axis, *space = axes
    allowed = max(parse_bytes(dask.config.get("array.chunk-size")), prod(x.chunksize) * x.itemsize)
    longest = {index: x.chunksize[index] for index in range(x.ndim) if index != channel_axis}

    def block_bytes() -> int:
        positions = (_most_positions(axis, longest[index]) for index, axis in zip(space, problem.window))
        result = longest.get(batch_axis, 1) * max(channels.outputs) * prod(positions) * itemsize
        return max(prod(longest.values()) * max(channels.inputs) * x.itemsize, result)

    while block_bytes() > allowed:
        # The batch goes first, as it needs no halos.
        long = [index for index, axis in zip(space, problem.window) if longest[index] >= 2 * axis.span]
        index = batch_axis if longest.get(batch_axis, 1) > 1 else max(long, key=longest.__getitem__, default=None)
        if index is None:
            break
        longest[index] = ceil_div(longest[index], 2)
    return x.rechunk(tuple(split(c, longest[i]) if i in longest else channels.inputs for i, c in enumerate(x.chunks)))


def _unwrap(x: Array, index: int, axis: Axis) -> tuple[Array, Axis]:
    """Circular padding reads the far end, which an edge block lacks, so it becomes part of the array."""
    if x.numblocks[index] == 1 or max(axis.before, axis.after) > axis.size:
        return x.rechunk({index: -1}), axis
    others = (slice(None),) * index
    parts = [x[*others, axis.size - axis.before :], x, x[*others, : axis.after]]
    size = axis.before + axis.size + axis.after
    return da.concatenate(parts, index), replace(axis, size=size, before=0, after=0, mode=Padding.zeros)


def _cut(x: Array, result: Result, problem: Conv | Pool) -> tuple[Array, Conv | Pool, list[Cuts]]:
    """x and the problem with any circular padding applied, and the cuts along each axis of x."""
    axes: Any = result.operand.axes
    _, channel_axis, *space = axes
    group = (problem.channels, problem.filters) if isinstance(problem, Conv) else (1, 1)
    channels = cut_channels((1,) if channel_axis is None else x.chunks[channel_axis], *group)
    x, cuts, window = _fit(x, axes, result.dtype.itemsize, problem, channels), {channel_axis: channels}, []
    for index, axis in zip(space, problem.window):
        lead = min(axis.before, axis.span - 1)  # so that a result as large as x is chunked as x is
        if axis.mode is Padding.circular:
            x, axis = _unwrap(x, index, axis)
        cuts[index] = cut_space(x.chunks[index], axis, lead)
        window.append(axis)
    return x, replace(problem, window=tuple(window)), [cuts.get(i, Cuts(c, c)) for i, c in enumerate(x.chunks)]


class Graph:
    """A call on Dask arrays, cut into blocks. Each block is a request of its own, which `run` carries out."""

    def __init__(self, request: Request, run: Runner) -> None:
        call, (x, *others) = _checked(request)
        (result,) = call.results
        assert isinstance(call.problem, Conv | Pool)
        self._name, self._shape = request.operation.name, result.shape
        self._meta = meta_from_array(x, dtype=result.dtype)
        if not all(result.shape):
            return
        x, problem, self._cuts = _cut(x, result, call.problem)
        self._chunks, halos = tuple(cut.outputs for cut in self._cuts), [cut.halo for cut in self._cuts]
        x = x.rechunk(tuple(cut.inputs for cut in self._cuts))
        self._arrays = [da.overlap.overlap(x, dict(enumerate(halos)), "none", allow_rechunk=False)]
        if others:
            *shared, residual = others
            # As one flat chunk each, the weight and the bias are in the graph once and broadcast to every block.
            self._arrays += [None if array is None else array.rechunk(-1).ravel() for array in shared]
            self._arrays.append(None if residual is None else residual.rechunk(self._chunks))
        widths = result.operand.arrange(tuple(map(sum, halos)), 0)[2:]
        self._task = BlockCall(
            run, request.operation, problem, result.operand, widths, request.backend, has_list_weight(request)
        )

    def result(self) -> Array:
        if not all(self._shape):
            return da.from_array(np.empty_like(self._meta, shape=self._shape), -1, name=False, asarray=False)
        return da.map_blocks(self._task, *self._arrays, chunks=self._chunks, dtype=self._meta.dtype, meta=self._meta)

    def explain(self, explain_block: Callable[[Request], str]) -> str:
        """The blocks, and the first one's call on arrays that are never read."""
        if not all(self._shape):
            return f"{self._name}: lazy, with nothing to compute"
        blocks = [
            None if array is None else np.empty_like(meta_from_array(array), shape=[c[0] for c in array.chunks])
            for array in self._arrays
        ]
        x, cuts = self._arrays[0], self._cuts
        corner = {"array-location": [(0, cut.outputs[0]) for cut in cuts], "chunk-location": (0,) * len(cuts)}
        return (
            f"{self._name}: lazy, on {x.npartitions} Dask blocks of at most {x.chunksize} cells, "
            f"which includes halos of {[cut.halo for cut in cuts]}\nthe first block, if it ran in this process:\n"
        ) + explain_block(self._task.request({0: corner, None: corner}, *blocks))
