"""`upfirdn` and `resample_poly`, on the core's convolution at a fractional stride."""

from functools import partial
from math import gcd, prod
from typing import Any

import numpy as np

from gpuconv.api.resampling import resample, result_type
from gpuconv.arguments.promotion import inexact
from gpuconv.dispatch.isolation import quiet
from gpuconv.geometry.dtypes import Array, DType, real_type
from gpuconv.geometry.window import ceil_div
from gpuconv.signal import arrays
from gpuconv.signal.extension import MODES, extended
from gpuconv.signal.lowpass import lowpass

_STATISTICS = {"maximum": "max", "mean": "mean", "median": "median", "minimum": "min"}
_NO_TAPS = np.ones(1)  # stands for a filter that is yet to be designed
_PIECE = 1 << 21  # elements of x that are copied at once


def _axis(axis: Any, x: Array) -> int:
    if not -x.ndim <= np.intp(axis) < x.ndim:
        raise np.exceptions.AxisError(axis, x.ndim)
    return range(x.ndim)[axis]


def _lines(x: Array, axis: int) -> Array:
    """As (batch, channels, cells)."""
    return x.reshape(prod(x.shape[:axis]), x.shape[axis], prod(x.shape[axis + 1 :])).swapaxes(1, 2)


def _filter(
    x: Array, h: Array, up: int, down: int, start: int, count: int, axis: int, mode: str, cval: Any = 0
) -> Array:
    """`count` results, the first of them at tap `start`. `mode` may also be a statistic, which is filtered apart."""
    xp, shape = arrays.library(x), (*x.shape[:axis], count, *x.shape[axis + 1 :])
    dtype = result_type(x.dtype, h.dtype)
    if not (x.size and count):
        return xp.zeros(shape, dtype)
    if (common := gcd(up, down)) > 1:  # the other taps meet only the zeros between cells
        h, up, down, start = h[::common], up // common, down // common, start // common
    lines, size = _lines(x, axis), x.shape[axis]

    def again(part: range, level: Array = None) -> None:
        """Computes these results from copies of the cells that they read: extended, or else less `level`."""
        length = max(_PIECE // (x.size // size) * up // down, 1)
        for first in part[::length]:
            out, tap = y[..., first : min(first + length, part.stop)], start + first * down
            cells = range(min(tap - len(h) + up, tap) // up, (tap + (out.shape[2] - 1) * down) // up + 1)
            if level is None:
                piece = extended(lines, cells, mode, cval, dtype)
            else:
                cells = range(min(max(cells.start, 0), size - 1), min(cells.stop, size))
                piece = lines[..., cells.start : cells.stop] - level
            resample(piece, h, up, down, tap - cells.start * up, out.shape[2], out=out, backend="auto")

    if mode in _STATISTICS:
        y = _lines(xp.empty(shape, dtype), axis)
        level = getattr(xp, _STATISTICS[mode])(lines, axis=2, keepdims=True)
        again(range(count), level.astype(dtype))
        y += level.astype(dtype)
    else:
        y = resample(lines, h, up, down, start, count, backend="auto")
        if mode != "constant" or cval != 0:
            head = min(max(ceil_div(len(h) - up - start, down), 0), count)
            again(range(head))
            again(range(max(ceil_div(size * up - start, down), head), count))
    return y.swapaxes(1, 2).reshape(shape)


def _cval(cval: Any, dtype: DType) -> complex:
    try:
        return complex(cval) if dtype.kind == "c" else float(cval)
    except (TypeError, ValueError):
        raise TypeError(f"cval must be a number that {dtype} holds, not {cval!r}") from None


@quiet
def _upfirdn(up: Any, down: Any, axis: Any, mode: str, cval: Any, x: Array, h: Array) -> Array:
    if h.ndim != 1 or not h.size:
        raise ValueError(f"h must be 1-D and not empty, but has shape {h.shape}")
    up, down = int(up), int(down)
    if up < 1 or down < 1:
        raise ValueError(f"up and down must be at least 1, not {up} and {down}")
    if mode.lower() not in MODES:
        raise ValueError(f"mode must be one of {', '.join(map(repr, MODES))}, not {mode!r}")
    axis, cval = _axis(axis, x), _cval(cval, result_type(x.dtype, h.dtype))
    count = max(((x.shape[axis] - 1) * up + len(h) - 1) // down + 1, 0)
    return _filter(x, h, up, down, 0, count, axis, mode.lower(), cval)


def upfirdn(
    h: Array,
    x: Array,
    up: int = 1,
    down: int = 1,
    axis: int = -1,
    mode: str = "constant",
    cval: Any = 0,
    *,
    backend: str | None = None,
) -> Array:
    """Puts `up - 1` zeros after each sample of x, convolves that with h, and keeps every `down`th result.

    `mode` and `cval` say what x reads beyond its ends. The result is on the device of x.
    """
    return arrays.run(partial(_upfirdn, up, down, axis, mode, cval), ("x", "h"), x, h, backend)


@quiet
def _resample_poly(up: int, down: int, axis: Any, design: Any, padtype: str, cval: Any, x: Array, h: Array) -> Array:
    """The filter is h, unless there is a window to `design` one with."""
    if up == down:
        return x.copy()
    axis = _axis(axis, x)
    if h.ndim > 1 or not h.size:
        raise ValueError(f"window must be 1-D and not empty, but has shape {h.shape}")
    if not isinstance(padtype, str) or padtype not in (*_STATISTICS, *MODES):
        raise ValueError(f"padtype must be one of {', '.join(map(repr, (*_STATISTICS, *MODES)))}, not {padtype!r}")
    if design:
        h = lowpass(design[0], max(up, down), up, real_type(inexact(x.dtype)))
    else:
        averaged = padtype in ("mean", "median")  # which makes floats of integers
        h = h.reshape(-1).astype(result_type(inexact(x.dtype) if averaged else x.dtype, h.dtype)) * up
    cval, count = _cval(0 if cval is None else cval, result_type(x.dtype, h.dtype)), ceil_div(x.shape[axis] * up, down)
    return _filter(x, h, up, down, (len(h) - 1) // 2, count, axis, padtype, cval)


def resample_poly(
    x: Array,
    up: int,
    down: int,
    axis: int = 0,
    window: Any = ("kaiser", 5.0),
    padtype: str = "constant",
    cval: Any = None,
    *,
    backend: str | None = None,
) -> Array:
    """Changes the sample rate of x by `up / down`, through a low-pass filter that has no delay.

    `window` is the filter's taps, or names the window to design them with. `padtype` is one of the modes of `upfirdn`,
    or the "mean", "median", "minimum" or "maximum" of each line.
    """
    if up != int(up) or down != int(down) or up < 1 or down < 1:
        raise ValueError(f"up and down must be integers of at least 1, not {up!r} and {down!r}")
    if cval is not None and padtype != "constant":
        raise ValueError(f"cval={cval!r} goes only with padtype='constant', not {padtype!r}")
    common, has_taps = gcd(int(up), int(down)), isinstance(window, list) or getattr(window, "ndim", 0) > 0
    function = partial(_resample_poly, int(up) // common, int(down) // common, axis, () if has_taps else (window,))
    return arrays.run(partial(function, padtype, cval), ("x", "window"), x, window if has_taps else _NO_TAPS, backend)
