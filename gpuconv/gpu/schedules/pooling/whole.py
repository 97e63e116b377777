"""Plans for global average pooling and its gradient, with the plane's size left to run time."""

from collections.abc import Iterator
from math import prod

from gpuconv.geometry.dtypes import accumulator, is_inexact
from gpuconv.geometry.problems import Pool, Reduction
from gpuconv.geometry.window import ceil_div
from gpuconv.gpu.card import CLOCK, Card
from gpuconv.gpu.plan import Kernel, Launch, Plan
from gpuconv.gpu.schedules.pooling.gather import power_below
from gpuconv.gpu.schedules.pooling.layouts import is_packed
from gpuconv.gpu.schedules.pooling.stream import LOAD_SECONDS
from gpuconv.gpu.tensor import WIDEST_ACCESS, Tensors, index_type

_THREADS = 128
_DEPTH = 4  # accesses that a thread has under way
_MOST_TERMS = 512  # that one thread adds up in turn


def plans(problem: Pool, tensors: Tensors, card: Card) -> Iterator[Plan]:
    whole = all(axis.taps == axis.size == axis.covered and not axis.before for axis in problem.window)
    if problem.reduction is Reduction.max or not whole or any(axis.positions > 1 for axis in problem.window):
        return
    image, means = (tensors[role] for role in (("dx", "dy") if problem.backward else ("x", "y")))
    dtype, cells = image.dtype, prod(image.shape[2:])
    if means.dtype != dtype or dtype.kind == "c" or not is_inexact(dtype) or not is_packed(means):
        return
    chunk = WIDEST_ACCESS // dtype.itemsize
    planar = is_packed(image) and image.size % chunk == 0 and cells >= chunk
    if not planar and not (is_packed(image, last=True) and problem.channels % chunk == 0):
        return

    def plan(name: str, label: str, threads: int, turns: int, params: dict[str, int], **constants: int) -> Plan:
        kernel = Kernel.of(
            name,
            T=dtype,
            Sum=accumulator(dtype),
            PLANAR=planar,
            THREADS=_THREADS,
            DEPTH=_DEPTH,
            index_t=index_type(image.size, threads * _DEPTH),
            **constants,
        )
        blocks, divisor = ceil_div(threads, _THREADS), problem.divisor or cells
        seconds = card.seconds(blocks, (60 + turns * 40 * _DEPTH) / CLOCK, image.nbytes + means.nbytes)
        buffers = (means.buffer, image.buffer) if problem.backward else (image.buffer, means.buffer)
        sizes = {"cells": cells, "units": problem.channels // chunk, "count": divisor, "reciprocal": 1 / divisor}
        return Plan(label, (Launch(kernel, blocks, _THREADS, buffers, sizes | params, seconds + turns * LOAD_SECONDS),))

    if problem.backward:
        chunks = image.size // chunk
        yield plan("pool_spread", "pool spread", ceil_div(chunks, _THREADS * _DEPTH) * _THREADS, 1, {"chunks": chunks})
        return
    # A plane may start anywhere in a chunk.
    terms = ceil_div(cells + (chunk - 1) * bool(cells % chunk), chunk) if planar else cells
    outputs = means.size if planar else means.size // chunk
    for lanes in {min(power_below(2 * terms - 1), most) for most in ((32, 8) if planar else (16, 4))}:
        each = _DEPTH if planar and terms <= lanes else 1
        if terms <= lanes * _MOST_TERMS:
            threads, turns = ceil_div(outputs, 32 // lanes * each) * 32, ceil_div(terms * each, lanes * _DEPTH)
            params = {"outputs": outputs, "lanes": lanes, "slots": 32 // lanes}
            yield plan("pool_whole", f"pool whole, {lanes} lanes", threads, turns, params, OUTPUTS=each)
