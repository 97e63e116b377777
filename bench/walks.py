"""What the sweep walks: one size, dtype, layout, padding mode or count of NaNs at a time."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

import gpuconv

Shape = tuple[int, ...]


class Point(NamedTuple):
    """A call, and its measures of work. A step may cost as much more as the measure that grows most."""

    call: Callable[[], object]
    work: tuple[float, ...]


class Walk(NamedTuple):
    name: str
    values: Sequence[Any]
    point: Callable[[Any], Point]


def _data(shape: Shape, dtype: str = "float32", nans: int = 0, layout: str = "C") -> np.ndarray:
    rng = np.random.default_rng(0)
    array = (rng.random(shape, np.float32) * 4).astype(dtype)
    if nans:
        array.flat[rng.integers(array.size, size=nans)] = np.nan
    if layout == "channels last":
        return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1)
    return array.copy("F") if layout == "Fortran" else array


def _cell_bytes(dtype: np.dtype[Any]) -> int:
    """In the type that sums are kept in."""
    return max(dtype.itemsize, 4)


def convolution(
    which: str, x_shape: Shape, w_shape: Shape, data: dict[str, Any] | None = None, **options: Any
) -> Point:
    x = _data(x_shape, **data or {})
    w, options = _data(w_shape, x.dtype.name), {"backend": "cpu", **options}
    window = {name: options[name] for name in ("stride", "padding", "dilation") if name in options}
    y_shape = (x_shape[0], w_shape[0], *gpuconv.output_size(x_shape[2:], w_shape[2:], **window))
    y = _data(y_shape, **data or {})
    call = {
        "forward": partial(gpuconv.conv, x, w),
        "input gradient": partial(gpuconv.conv_backward_input, y, w, x_shape),
        "weight gradient": partial(gpuconv.conv_backward_weight, y, x, w_shape),
    }[which]
    size = _cell_bytes(np.dtype(float) if x.dtype.kind in "iu" else x.dtype)
    terms = y.size * w_shape[1] * prod(map(min, x_shape[2:], w_shape[2:])) * (2 if x.dtype.kind == "c" else 1)
    direct = options.get("algorithm") != "fft"
    return Point(partial(call, **options), (size * (x.size + w.size + y.size), size * terms if direct else 1))


def pool(which: str, shape: Shape, window: int, data: dict[str, Any] | None = None, **options: Any) -> Point:
    x, options = _data(shape, **data or {}), {"stride": 1, **options}
    kernel = (window,) * (len(shape) - 2)
    grad = _data((*shape[:2], *gpuconv.output_size(shape[2:], kernel, **options)))
    call = {
        "max": partial(gpuconv.max_pool, x),
        "max with indices": partial(gpuconv.max_pool, x, return_indices=True),
        "max gradient": partial(gpuconv.max_pool_backward, grad, x),
        "average": partial(gpuconv.avg_pool, x),
        "average gradient": partial(gpuconv.avg_pool_backward, grad, shape),
    }[which]
    size = _cell_bytes(x.dtype)
    read = prod(min(n * window, (n - 1) * options["stride"] + window) for n in grad.shape[2:]) * prod(shape[:2])
    return Point(partial(call, kernel, backend="cpu", **options), (size * x.size, size * read, size * grad.size))


_IMAGE, _SMALL_IMAGE, _VOLUME, _SIGNAL = (1, 1, 1024, 1024), (1, 1, 384, 384), (1, 1, 64, 64, 64), (1, 1, 500_000)
_MODES = ("zeros", "reflect", "symmetric", "replicate", "circular")
_NANS = (0, 1, 64, 4096, 1 << 18)
_LAYOUTS = ("C", "channels last", "Fortran")


def _pool_walks(which: str) -> Iterator[Walk]:
    at = partial(pool, which)
    sides = (2, 3, 5, 9, 16, 17, 31, 51, 75, 101, 151, 301, 601)
    yield Walk("2-D window", sides, lambda k: at(_IMAGE, k, padding="same"))
    yield Walk("3-D window", sides[:8], lambda k: at((1, 1, 100, 100, 100), k, padding="same"))
    lengths = (3, 8, 17, 64, 256, 1024, 4096, 16384, 32768, 44100, 200_000)
    yield Walk("1-D window", lengths, lambda k: at(_SIGNAL, k, padding="same"))
    yield Walk("stride of 64x64", (1, 2, 3, 5, 8, 9, 16, 32, 48, 64, 80, 150, 170), lambda s: at(_IMAGE, 64, stride=s))
    yield Walk("window at stride 2", sides[:9], lambda k: at(_IMAGE, k, stride=2))
    yield Walk("window at its own stride", (*sides, 1024), lambda k: at(_IMAGE, k, stride=k))
    yield Walk("dilation of 9x9", (1, 2, 3, 8, 16, 40), lambda d: at(_IMAGE, 9, dilation=d))
    yield Walk("global, side", (64, 96, 128, 192, 256), lambda n: at((1, 1, n, n, n), n))
    for k in (5, 51, 201):
        yield Walk(f"NaNs under {k}x{k}", _NANS, partial(lambda k, n: at(_IMAGE, k, {"nans": n}), k))
    yield Walk("dtype", ("float32", "float64", "int32"), lambda t: at(_IMAGE, 101, {"dtype": t}))
    yield Walk("layout", _LAYOUTS, lambda layout: at((1, 3, 512, 512), 51, {"layout": layout}))


def _convolution_walks(which: str) -> Iterator[Walk]:
    at = partial(convolution, which)
    sides = (3, 5, 9, 15, 23, 33, 47, 67, 69, 101, 151)
    yield Walk("2-D kernel", sides, lambda k: at(_SMALL_IMAGE, (1, 1, k, k), padding="same"))
    yield Walk("3-D kernel", (3, 5, 9, 15, 17, 21), lambda k: at(_VOLUME, (1, 1, k, k, k), padding="same"))
    lengths = (2, 4, 16, 64, 256, 1024, 1025, 4608, 4609, 16384)
    yield Walk("1-D kernel", lengths, lambda k: at((1, 1, 200_000), (1, 1, k), padding="same"))
    yield Walk("valid kernel", (16, 64, 128, 200, 240, 250, 256), lambda k: at((1, 1, 256, 256), (1, 1, k, k)))
    for shape in ((1, 8), (32, 64)):
        shapes = ((1, 1, 400, 400), (1, 1, *shape))
        walk = partial(lambda s, first: at(*s[:: 1 if first == "large" else -1], padding="full"), shapes)
        yield Walk(f"first operand, with {shape[0]}x{shape[1]}", ("large", "small"), walk)
    yield Walk("filters of 257 taps", (1, 2, 4, 8, 16, 32), lambda n: at((1, 1, 100_000), (n, 1, 257)))
    yield Walk("channels of 257 taps", (1, 2, 4, 8), lambda n: at((1, n, 100_000), (1, n, 257)))
    yield Walk("channels of 31x31", (1, 2, 4, 5, 8), lambda n: at((1, n, 256, 256), (1, n, 31, 31)))
    yield Walk("dilation of 257 taps", (1, 2, 3, 8, 32), lambda d: at((1, 1, 200_000), (1, 1, 257), dilation=d))
    yield Walk(
        "stride of 257 taps", (1, 2, 4, 8, 9, 16, 64, 100, 256, 257, 300), lambda s: at(_SIGNAL, (1, 1, 257), stride=s)
    )
    yield Walk("dilation of 15x15", (1, 2, 3, 8), lambda d: at(_SMALL_IMAGE, (1, 1, 15, 15), dilation=d))
    yield Walk("stride of 15x15", (1, 2, 3, 4, 8, 15, 16, 32, 40), lambda s: at(_IMAGE, (1, 1, 15, 15), stride=s))
    for name, x, k, stride in (("32x32", (32, 32), 3, 1), ("512x512", (512, 512), 15, 1), ("tall", (30000, 100), 3, 4)):
        padded = partial(at, (1, 1, *x), (1, 1, k, k), stride=(stride, 1), padding=k // 2)
        yield Walk(f"padding mode, {name}", _MODES, partial(lambda f, mode: f(padding_mode=mode), padded))
    by_fft = partial(at, algorithm="fft")
    yield Walk(
        "2-D kernel by FFT", (3, 9, 31, 63, 127, 255, 511), lambda k: by_fft(_IMAGE, (1, 1, k, k), padding="same")
    )
    yield Walk("1-D kernel by FFT", (*lengths, 48000, 200_000), lambda k: by_fft(_SIGNAL, (1, 1, k), padding="same"))
    yield Walk("NaNs by FFT", _NANS, lambda n: by_fft(_IMAGE, (1, 1, 63, 63), {"nans": n}))
    yield Walk("NaNs", _NANS, lambda n: at(_IMAGE, (1, 1, 15, 15), {"nans": n}))
    yield Walk("NaNs under 257 taps", _NANS, lambda n: at(_SIGNAL, (1, 1, 257), {"nans": n}))
    dtypes = ("float16", "float32", "float64", "uint8", "complex64", "complex128")
    yield Walk("dtype", dtypes, lambda t: at(_SMALL_IMAGE, (1, 1, 15, 15), {"dtype": t}))
    yield Walk("layout", _LAYOUTS, lambda layout: at((1, 3, 384, 384), (3, 1, 15, 15), {"layout": layout}, groups=3))


def walks() -> Iterator[Walk]:
    for which in ("max", "max with indices", "max gradient", "average", "average gradient"):
        yield from (walk._replace(name=f"{which} pool: {walk.name}") for walk in _pool_walks(which))
    for which in ("forward", "input gradient", "weight gradient"):
        yield from (walk._replace(name=f"conv {which}: {walk.name}") for walk in _convolution_walks(which))
