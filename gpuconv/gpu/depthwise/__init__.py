"""Convolutions in which each filter sees one channel, or very few. All of them work on halo tiles."""

from collections.abc import Iterator

from gpuconv.geometry.problems import Conv
from gpuconv.gpu.depthwise import stencil, toeplitz
from gpuconv.gpu.depthwise.launches import plan_for
from gpuconv.gpu.depthwise.layer import as_layer
from gpuconv.gpu.depthwise.search import best_tilings
from gpuconv.gpu.device import Device
from gpuconv.gpu.plan import Plan
from gpuconv.gpu.tensor import Tensors


def plans(problem: Conv, tensors: Tensors, device: Device) -> Iterator[Plan]:
    layer = as_layer(problem, tensors)
    if layer is None:
        return
    schemes = (*stencil.schemes(layer), *toeplitz.schemes(layer, device))
    yield from map(plan_for, best_tilings(layer, schemes, device))
