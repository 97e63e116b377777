"""A part of the full convolution of two arrays, as a call to the core: its axes become batch, channels and space."""

from functools import lru_cache, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gpuconv.api.extended import extended_conv
from gpuconv.arguments.normalisation import MAX_RANK
from gpuconv.arguments.promotion import promote
from gpuconv.dispatch.isolation import quiet
from gpuconv.geometry.dtypes import FLOAT64, Array, DType, is_inexact
from gpuconv.geometry.window import Axis, Shape
from gpuconv.signal import integers
from gpuconv.signal.arrays import library, moved
from gpuconv.signal.method import fft_is_quicker

# For each axis, the wanted indices of the full convolution; or None, where the arrays pair off and are not convolved.
Part = tuple[range | None, ...]

_SHORT_KERNEL = 1024
_FEW_CHANNELS = 4  # as in a photograph. More, after an axis that is convolved, make an axis of space with one tap.


class _Layout(NamedTuple):
    x_index: tuple[slice, ...]  # drops cells that no window reads
    w_index: tuple[slice, ...]  # reverses the taps
    order: Shape | None  # the axes as (batch, groups, filters, space), unless the core gives C order
    x_shape: Shape  # these three as the core takes them
    w_shape: Shape
    y_shape: Shape
    shape: Shape  # of the result
    padding: tuple[tuple[int, int], ...]


@lru_cache(maxsize=256)
def _layout(sizes: Shape, taps: Shape, part: Part, zeros: bool) -> _Layout:
    """`zeros` says that x reads 0 beyond its edges."""
    space: list[int] = []
    batch, groups, filters, padding = [], [], [], []
    x_index, w_index = [slice(None)] * len(part), [slice(None)] * len(part)
    for i, (n, k, run) in enumerate(zip(sizes, taps, part)):
        if run is None:
            groups.append(i)
        elif n == 1 and (zeros or k == 1):
            filters.append(i)
            w_index[i] = slice(run.start, run.stop)
        else:
            x_index[i] = slice(max(run.start - k + 1, 0), run.stop) if zeros else slice(None)
            if k == 1 and (not space or n <= _FEW_CHANNELS or len(space) + sum(t > 1 for t in taps[i:]) >= MAX_RANK):
                batch.append(i)
                continue
            space.append(i)
            w_index[i] = slice(None, None, -1)
            padding.append((max(k - 1 - run.start, 0), max(run.stop - n, 0)))
    if len(space) > MAX_RANK:
        raise NotImplementedError(
            f"in1 and in2 are convolved along {len(space)} axes; at most {MAX_RANK} are supported"
        )
    shape = tuple(n if run is None else len(run) for n, run in zip(sizes, part))
    images, pairs, each = (prod(shape[i] for i in axes) for axes in (batch, groups, filters))
    order = (*batch, *groups, *filters, *space)
    moving = [i for i in order if shape[i] > 1 or sizes[i] > 1]
    return _Layout(
        tuple(x_index),
        tuple(w_index),
        None if moving == sorted(moving) and pairs == 1 else order,
        (images, pairs, *[len(range(sizes[i])[x_index[i]]) for i in space]),
        (pairs * each, 1, *[taps[i] for i in space]),
        (images, pairs * each, *[shape[i] for i in space]),
        shape,
        tuple(padding),
    )


@lru_cache(maxsize=256)
def _fft_pays(x: Shape, w: Shape, padding: tuple[tuple[int, int], ...], dtype: DType, on_host: bool) -> bool:
    window = tuple(Axis(n, k, 1, 1, *sides, n + sum(sides) - k + 1) for n, k, sides in zip(x[2:], w[2:], padding))
    return fft_is_quicker((*x[:2], w[0] // x[1], 1), window, dtype, on_host)


def _convolve(
    layout: _Layout, mode: str, algorithm: str, x: Array, w: Array, fill: Any, dtype: DType, result: DType
) -> Array:
    """Of arrays that have the core's axes. Sums are kept in `dtype`."""
    y = out = None
    if layout.order:
        y = library(x).empty(layout.shape, result)
        out = y.transpose(layout.order).reshape(layout.y_shape)
    out = extended_conv(
        x,
        w,
        1,
        layout.padding,
        1,
        x.shape[1],
        padding_mode=mode,
        fill=fill,
        dtype=dtype,
        result_dtype=result,
        algorithm=algorithm,
        out=out,
        backend="auto",
    )
    if y is None:
        return out.reshape(layout.shape)
    if not library(x).may_share_memory(out, y):  # the axes could be merged only in a copy
        arranged = y.transpose(layout.order)
        arranged[...] = out.reshape(arranged.shape)
    return y


def sums(x: Array, w: Array, part: Part, dtype: DType, method: str, mode: str = "zeros", fill: Any = 0) -> Array:
    """Computed where x is. `mode` and `fill` say what x reads beyond its edges."""
    on_host, zeros = type(x) is np.ndarray, mode == "zeros" and not fill
    if zeros and w.size > x.size:
        x, w = moved(w, not on_host), x
    layout = _layout(x.shape, w.shape, part, zeros)
    if part:
        x, w = x[layout.x_index], w[layout.w_index]
    if not layout.padding:
        return quiet(library(x).multiply)(x, moved(w, not on_host), dtype=dtype, casting="unsafe", order="C")
    if layout.order:
        x, w = x.transpose(layout.order), w.transpose(layout.order)
    x, w, is_exact = x.reshape(layout.x_shape), w.reshape(layout.w_shape), not is_inexact(dtype)
    if on_host and w.size <= _SHORT_KERNEL:  # a copy takes less time than the core's way into a reversed view
        w = w.copy()
    by_fft = method == "fft" or (method == "auto" and _fft_pays(x.shape, w.shape, layout.padding, dtype, on_host))
    convolve = partial(_convolve, layout, mode, "fft" if by_fft else "auto")
    if is_exact:
        return integers.exact_sums(convolve, x, w, fill, dtype, by_fft)
    # SciPy transforms integers in double precision, so its callers count on less noise where they hold zeros.
    is_double = method == "fft" and not (is_inexact(x.dtype) and is_inexact(w.dtype))
    return convolve(x, w, fill, promote(dtype, FLOAT64) if is_double else dtype, dtype)
