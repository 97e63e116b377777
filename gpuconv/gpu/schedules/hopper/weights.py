"""Copies of float32 weights in the form that warpgroup products need."""

from dataclasses import replace

from gpuconv.geometry.problems import Conv, Pass
from gpuconv.geometry.window import ceil_div
from gpuconv.gpu.card import CLOCK, Card
from gpuconv.gpu.matrix import whole
from gpuconv.gpu.plan import Kernel, Launch, Plan
from gpuconv.gpu.schedules.copy import copy
from gpuconv.gpu.schedules.hopper.pipeline import splits_floats
from gpuconv.gpu.tensor import Tensor, dense, index_type

_THREADS = 256


def _swapped(tensor: Tensor) -> Tensor:
    shape, strides = ((values[1], values[0], *values[2:]) for values in (tensor.shape, tensor.strides))
    return replace(tensor, shape=shape, strides=strides)


def _split(w: Tensor, card: Card) -> Launch:
    blocks = ceil_div(w.size, 4 * _THREADS)
    kernel = Kernel.of("split_copy", index_t=index_type(3 * w.size), THREADS=_THREADS)
    seconds = card.seconds(blocks, 100 / CLOCK, 3 * w.nbytes)
    return Launch(kernel, blocks, _THREADS, (w.buffer,), {"count": w.size}, seconds)


def prepared(problem: Conv, w: Tensor, card: Card) -> tuple[Plan, Tensor]:
    """The weights with the summed axis innermost, followed by their parts if floats are split."""
    spatial, split = range(2, len(w.shape)), splits_floats(problem)
    forward = problem.direction is Pass.forward
    made = dense("prepared w", problem.dtype, w.shape, (0, *spatial, 1) if forward else (1, *spatial, 0))
    source, target = (whole(tensor if forward else _swapped(tensor)) for tensor in (w, made))
    launches = (copy(source, target, card), *[_split(made, card)] * split)
    return Plan(f", {made.buffer}", launches, {made.buffer: made.nbytes * (3 if split else 1)}), made
