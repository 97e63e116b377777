"""The plan for unpooling."""

from math import prod
from typing import Any

import numpy as np

from gpuconv.geometry.boxes import boxes
from gpuconv.geometry.problems import Unpool
from gpuconv.geometry.window import ceil_div
from gpuconv.gpu.cost import elementwise
from gpuconv.gpu.device import Device
from gpuconv.gpu.plan import SCRATCH_BYTES, Kernel, Launch, Plan
from gpuconv.gpu.pool.axes import compiled_rank
from gpuconv.gpu.pool.layouts import with_rank
from gpuconv.gpu.tensor import Tensor, Tensors, index_type

THREADS = 256
MOST_OWNERS = SCRATCH_BYTES // 16
_ROLES = ("y", "indices", "x")


def _planes(tensor: Tensor) -> dict[str, Any]:
    batch, channel, *steps = tensor.strides
    return {"offset": tensor.offset, "batch": batch, "channel": channel, "steps": steps, "sizes": tensor.shape[2:]}


def plan(problem: Unpool, tensors: Tensors, device: Device) -> Plan:
    rank = compiled_rank(len(problem.sizes))
    y, indices, x = operands = [with_rank(tensors[role], rank) for role in _ROLES]
    index = index_type(*(max(tensor.reach, tensor.size) for tensor in operands))
    # Elements are only copied, so one kernel serves every dtype of a size.
    element = x.dtype if x.dtype.kind == "c" else np.dtype(f"u{x.dtype.itemsize}")
    kernel = Kernel.of("unpool", RANK=rank, THREADS=THREADS, T=element, Index=indices.dtype, index_t=index)
    buffers = (y.buffer, indices.buffer, x.buffer, "owners")
    common = {role: _planes(tensor) for role, tensor in zip(_ROLES, operands)} | {"channels": problem.channels}
    launches = []
    for planes, cells in boxes((problem.batch * problem.channels, prod(problem.sizes)), MOST_OWNERS):
        chunk = common | {"first_plane": planes.start, "first_cell": cells.start, "cells": len(cells)}
        for stage, per_plane in enumerate((len(cells), prod(problem.positions), len(cells))):
            threads = len(planes) * per_plane
            blocks = ceil_div(threads, THREADS)
            params = chunk | {"stage": stage, "threads": threads, "per_plane": per_plane}
            work = elementwise(device, blocks, THREADS, threads * (index.itemsize + x.dtype.itemsize), 25 * rank)
            launches.append(Launch(kernel, blocks, THREADS, buffers, params, work))
    return Plan("unpool", tuple(launches), {"owners": min(x.size, MOST_OWNERS) * index.itemsize})
