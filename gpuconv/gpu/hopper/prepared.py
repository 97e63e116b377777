"""Copies of a float32 operand b in the form that wgmmas need: K-major."""

from dataclasses import replace
from math import prod

from gpuconv.geometry.problems import Conv, Pass
from gpuconv.geometry.window import ceil_div, round_up
from gpuconv.gpu.common.copy import copy
from gpuconv.gpu.common.matrix import whole
from gpuconv.gpu.cost import elementwise
from gpuconv.gpu.device import Device
from gpuconv.gpu.hopper.pipeline import span, uses_tf32x3
from gpuconv.gpu.plan import Kernel, Launch, Plan
from gpuconv.gpu.tensor import Tensor, channels_last, dense, index_type

_THREADS, _VECTOR = 256, 4


def _swapped(tensor: Tensor) -> Tensor:
    shape, strides = ((values[1], values[0], *values[2:]) for values in (tensor.shape, tensor.strides))
    return replace(tensor, shape=shape, strides=strides)


def _split(tensor: Tensor, device: Device) -> Launch:
    count = span(tensor)
    blocks = ceil_div(count, _VECTOR * _THREADS)
    kernel = Kernel.of("tf32x3_split", index_t=index_type(3 * count), THREADS=_THREADS)
    work = elementwise(device, blocks, _THREADS, 3 * tensor.nbytes, 40)
    return Launch(kernel, blocks, _THREADS, (tensor.buffer,), {"count": count}, work)


def _k_major(buffer: str, problem: Conv, b: Tensor) -> Tensor:
    if problem.direction is Pass.forward:
        return channels_last(buffer, problem.dtype, b.shape)
    if problem.direction is Pass.backward_input:
        return _swapped(channels_last(buffer, problem.dtype, _swapped(b).shape))
    # Each filter's images follow one another. Copies never read the gap that aligns the next filter's.
    made = dense(buffer, problem.dtype, b.shape, (1, 0, *range(2, len(b.shape))))
    pitch = round_up(b.shape[0] * prod(b.shape[2:]), _VECTOR)
    return replace(made, strides=(made.strides[0], pitch, *made.strides[2:]))


def prepared(problem: Conv, b: Tensor, role: str, device: Device) -> tuple[Plan, Tensor]:
    """With 3xTF32, the copy is followed by its parts, and so counts toward the scratch bound."""
    split = uses_tf32x3(problem)
    made = _k_major(f"{'parts of' if split else 'repacked'} {role}", problem, b)
    made = replace(made, is_scratch=True)
    source, target = (whole(_swapped(x) if problem.direction is Pass.backward_input else x) for x in (b, made))
    launches = (copy(source, target, device), *[_split(made, device)] * split)
    return Plan(f", {made.buffer}", launches, {made.buffer: span(made) * made.dtype.itemsize * (1 + 2 * split)}), made
