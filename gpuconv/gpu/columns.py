"""The public im2col and col2im."""

from collections.abc import Iterable
from dataclasses import replace

from gpuconv.geometry.problems import Algorithm, Columns
from gpuconv.gpu import pool
from gpuconv.gpu.common.contraction import windows
from gpuconv.gpu.common.copy import copy
from gpuconv.gpu.common.matrix import Matrix, Steps
from gpuconv.gpu.device import Device
from gpuconv.gpu.plan import Plan
from gpuconv.gpu.tensor import Tensors


def plans(problem: Columns, tensors: Tensors, device: Device) -> Iterable[Plan]:
    if problem.backward:
        return pool.col2im_plans(problem, tensors, device)
    source, columns = windows(tensors["x"], 1, problem.window, channel_last=False), tensors["columns"]
    sample, entry, position = columns.strides
    rows = replace(Steps.evenly(source.rows.dimension, position), plain=sample)
    rank = len(problem.window)
    flat = replace(columns, shape=(*columns.shape[:2], *(1,) * rank), strides=(sample, entry, *(0,) * rank))
    target = Matrix(flat, rows, Steps.evenly(source.columns.dimension, entry), 1, 0, (0,) * rank)
    return [Plan("copy", (copy(source, target, device),), algorithm=Algorithm.im2col)]
