"""What the sweep walks: one size, dtype, layout, padding mode or count of NaNs at a time."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import inf, prod
from typing import Any, NamedTuple

import numpy as np

import gpuconv

Shape = tuple[int, ...]


class Operand(NamedTuple):
    shape: Shape
    dtype: str = "float32"
    nans: int = 0
    layout: str = "C"
    nan: float = np.nan  # or an infinity in its place

    @property
    def size(self) -> int:
        return prod(self.shape)

    def draw(self) -> np.ndarray:
        rng = np.random.default_rng(0)
        array = (rng.random(self.shape, np.float32) * 4).astype(self.dtype)
        if self.nans:
            array.flat[rng.integers(array.size, size=self.nans)] = self.nan
        if self.layout == "channels last":
            return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1)
        return array.copy("F") if self.layout == "Fortran" else array


class Point(NamedTuple):
    """A call, and its measures of work. A step may cost as much more as the measure that grows most."""

    function: Callable[..., object]  # of the operands
    operands: tuple[Operand, ...]
    work: tuple[float, ...]


class Walk(NamedTuple):
    name: str
    values: Sequence[Any]
    point: Callable[[Any], Point]


class Scale(NamedTuple):
    """A GPU needs larger inputs to be busy, and works in 16 bits where NumPy widens to 32."""

    side: int  # multiplies an image's sides
    volume_side: int
    narrowest_bytes: int
    fresh_bytes: float  # from which malloc takes a result from the system, which first fills it with zeros

    def image(self, rows: int, columns: int | None = None, channels: int = 1) -> Shape:
        return (1, channels, rows * self.side, (columns or rows) * self.side)

    def volume(self, side: int) -> Shape:
        return (1, 1, *[side * self.volume_side] * 3)

    def signal(self, samples: int, channels: int = 1) -> Shape:
        return (1, channels, samples * self.side**2)


SCALES = {"cpu": Scale(1, 1, 4, 1 << 25), "gpu": Scale(4, 3, 2, inf)}


def convolution(
    scale: Scale,
    which: str,
    x_shape: Shape,
    w_shape: Shape,
    data: dict[str, Any] | None = None,
    weights: str | None = None,
    **options: Any,
) -> Point:
    x = Operand(x_shape, **data or {})
    w = Operand(w_shape, weights or x.dtype)
    window = {name: options[name] for name in ("stride", "padding", "dilation") if name in options}
    y = x._replace(shape=(x_shape[0], w_shape[0], *gpuconv.output_size(x_shape[2:], w_shape[2:], **window)))
    passes: dict[str, tuple[Callable[..., object], tuple[Operand, Operand]]] = {
        "forward": (gpuconv.conv, (x, w)),
        "input gradient": (partial(gpuconv.conv_backward_input, input_shape=x_shape), (y, w)),
        "weight gradient": (
            partial(gpuconv.conv_backward_weight, weight_shape=w_shape),
            (y, x._replace(dtype=w.dtype)),
        ),
    }
    function, operands = passes[which]
    summed = np.result_type(x.dtype, w.dtype)
    size = 8 if summed.kind in "iu" else max(summed.itemsize, scale.narrowest_bytes)
    terms = y.size * w_shape[1] * prod(map(min, x_shape[2:], w_shape[2:])) * (2 if summed.kind == "c" else 1)
    direct = options.get("algorithm") != "fft"
    work = (size * (x.size + w.size + y.size), size * terms if direct else 1)
    return Point(partial(function, **options), operands, work)


def pool(
    scale: Scale, which: str, shape: Shape, window: int, data: dict[str, Any] | None = None, **options: Any
) -> Point:
    x, options = Operand(shape, **data or {}), {"stride": 1, **options}
    kernel = (window,) * (len(shape) - 2)
    grad = Operand((*shape[:2], *gpuconv.output_size(shape[2:], kernel, **options)))
    pools: dict[str, tuple[Callable[..., object], tuple[Operand, ...]]] = {
        "max": (gpuconv.max_pool, (x,)),
        "max with indices": (partial(gpuconv.max_pool, return_indices=True), (x,)),
        "max gradient": (gpuconv.max_pool_backward, (grad, x)),
        "average": (gpuconv.avg_pool, (x,)),
        "average gradient": (partial(gpuconv.avg_pool_backward, input_shape=shape), (grad,)),
    }
    function, operands = pools[which]
    size = max(np.dtype(x.dtype).itemsize, scale.narrowest_bytes)
    read = prod(min(n * window, (n - 1) * options["stride"] + window) for n in grad.shape[2:]) * prod(shape[:2])
    is_written_twice = which == "average gradient" and size * x.size >= scale.fresh_bytes
    work = (size * x.size * (2 if is_written_twice else 1), size * read, size * grad.size)
    return Point(partial(function, kernel_size=kernel, **options), operands, work)


_MODES = ("zeros", "reflect", "symmetric", "replicate", "circular")
_NANS = (0, 1, 64, 4096, 1 << 18)
_LAYOUTS = ("C", "channels last", "Fortran")


def _pool_walks(scale: Scale, which: str) -> Iterator[Walk]:
    at, image = partial(pool, scale, which), scale.image(1024)
    sides = (2, 3, 5, 9, 16, 17, 31, 51, 75, 101, 151, 301, 601)
    yield Walk("2-D window", sides, lambda k: at(image, k, padding="same"))
    yield Walk("3-D window", sides[:8], lambda k: at(scale.volume(100), k, padding="same"))
    lengths = (3, 8, 17, 64, 256, 1024, 4096, 16384, 32768, 44100, 200_000)
    yield Walk("1-D window", lengths, lambda k: at(scale.signal(500_000), k, padding="same"))
    yield Walk("stride of 64x64", (1, 2, 3, 5, 8, 9, 16, 32, 48, 64, 80, 150, 170), lambda s: at(image, 64, stride=s))
    yield Walk("window at stride 2", sides[:9], lambda k: at(image, k, stride=2))
    yield Walk("window at its own stride", (*sides, 1024), lambda k: at(image, k, stride=k))
    yield Walk("dilation of 9x9", (1, 2, 3, 8, 16, 40), lambda d: at(image, 9, dilation=d))
    yield Walk("global, side", (64, 96, 128, 192, 256), lambda n: at(scale.volume(n), n * scale.volume_side))
    batches = {n: (round((256 / n) ** 3), *scale.volume(n)[1:]) for n in (64, 96, 128, 192, 256)}
    yield Walk("global, side at equal cells", tuple(batches), lambda n: at(batches[n], n * scale.volume_side))
    sides_2d = (7, 16, 17, 56, 256, 257, 1000)
    yield Walk("global, 2-D side", sides_2d, lambda n: at((1, (2000 * scale.side // n) ** 2, n, n), n))
    for k in (5, 51, 201):
        yield Walk(f"NaNs under {k}x{k}", _NANS, partial(lambda k, n: at(image, k, {"nans": n}), k))
    yield Walk("dtype", ("float32", "float64", "int32"), lambda t: at(image, 101, {"dtype": t}))
    yield Walk("layout", _LAYOUTS, lambda layout: at(scale.image(512, channels=3), 51, {"layout": layout}))


def _convolution_walks(scale: Scale, which: str) -> Iterator[Walk]:
    at, signal = partial(convolution, scale, which), scale.signal
    image, small = scale.image(1024), scale.image(384)
    sides = (3, 5, 9, 15, 23, 33, 47, 67, 69, 101, 151)
    yield Walk("2-D kernel", sides, lambda k: at(small, (1, 1, k, k), padding="same"))
    yield Walk("3-D kernel", (3, 5, 9, 15, 17, 21), lambda k: at(scale.volume(64), (1, 1, k, k, k), padding="same"))
    lengths = (2, 4, 16, 64, 256, 1024, 1025, 4608, 4609, 16384)
    yield Walk("1-D kernel", lengths, lambda k: at(signal(200_000), (1, 1, k), padding="same"))
    valid = [k * scale.side for k in (16, 64, 128, 200, 240, 250, 256)]
    yield Walk("valid kernel", valid, lambda k: at(scale.image(256), (1, 1, k, k)))
    for shape in ((1, 8), (32, 64)):
        shapes = (scale.image(400), (1, 1, *shape))
        walk = partial(lambda s, first: at(*s[:: 1 if first == "large" else -1], padding="full"), shapes)
        yield Walk(f"first operand, with {shape[0]}x{shape[1]}", ("large", "small"), walk)
    yield Walk("filters of 257 taps", (1, 2, 4, 8, 16, 32), lambda n: at(signal(100_000), (n, 1, 257)))
    yield Walk("channels of 257 taps", (1, 2, 4, 8), lambda n: at(signal(100_000, n), (1, n, 257)))
    yield Walk("channels of 31x31", (1, 2, 4, 5, 8), lambda n: at(scale.image(256, channels=n), (1, n, 31, 31)))
    layer = scale.image(96, channels=64)
    yield Walk("filters of a layer", (1, 2, 3, 4, 8, 16), lambda n: at(layer, (n, 64, 3, 3), padding=1))
    cells = prod(scale.image(512))
    yield Walk(
        "axes", (1, 2, 3, 4, 5), lambda n: at((1, 1, *[round(cells ** (1 / n))] * n), (1, 1, *[3] * n), padding=1)
    )
    yield Walk("dilation of 257 taps", (1, 2, 3, 8, 32), lambda d: at(signal(200_000), (1, 1, 257), dilation=d))
    strides = (1, 2, 4, 8, 9, 16, 64, 100, 256, 257, 300)
    yield Walk("stride of 257 taps", strides, lambda s: at(signal(500_000), (1, 1, 257), stride=s))
    yield Walk("dilation of 15x15", (1, 2, 3, 8), lambda d: at(small, (1, 1, 15, 15), dilation=d))
    yield Walk("stride of 15x15", (1, 2, 3, 4, 8, 15, 16, 32, 40), lambda s: at(image, (1, 1, 15, 15), stride=s))
    for name, x, k, stride in (("tiny", (32, 32), 3, 1), ("square", (512, 512), 15, 1), ("tall", (30000, 100), 3, 4)):
        padded = partial(at, scale.image(*x), (1, 1, k, k), stride=(stride, 1), padding=k // 2)
        yield Walk(f"padding mode, {name}", _MODES, partial(lambda f, mode: f(padding_mode=mode), padded))
    by_fft = partial(at, algorithm="fft")
    yield Walk(
        "2-D kernel by FFT", (3, 9, 31, 63, 127, 255, 511), lambda k: by_fft(image, (1, 1, k, k), padding="same")
    )
    longer = (*lengths, 48000, 200_000)
    yield Walk("1-D kernel by FFT", longer, lambda k: by_fft(signal(500_000), (1, 1, k), padding="same"))
    yield Walk("NaNs by FFT", _NANS, lambda n: by_fft(image, (1, 1, 63, 63), {"nans": n}))
    yield Walk("infinities by FFT", _NANS, lambda n: by_fft(image, (1, 1, 63, 63), {"nans": n, "nan": np.inf}))
    yield Walk("NaNs", _NANS, lambda n: at(image, (1, 1, 15, 15), {"nans": n}))
    yield Walk("NaNs under 257 taps", _NANS, lambda n: at(signal(500_000), (1, 1, 257), {"nans": n}))
    dtypes = ("float16", "float32", "float64", "uint8", "complex64", "complex128")
    yield Walk("dtype", dtypes, lambda t: at(small, (1, 1, 15, 15), {"dtype": t}))
    images = ("uint8", "float32", "uint16", "float16", "int32")
    yield Walk("dtype of the image", images, lambda t: at(image, (1, 1, 5, 5), {"dtype": t}, "float32"))
    kernels = ("float16", "float32", "float64", "complex64")
    yield Walk("dtype of the kernel", kernels, lambda t: at(image, (1, 1, 5, 5), weights=t))
    photograph = scale.image(384, channels=3)
    yield Walk("layout", _LAYOUTS, lambda layout: at(photograph, (3, 1, 15, 15), {"layout": layout}, groups=3))


def walks(device: str) -> Iterator[Walk]:
    scale = SCALES[device]
    for which in ("max", "max with indices", "max gradient", "average", "average gradient"):
        yield from (walk._replace(name=f"{which} pool: {walk.name}") for walk in _pool_walks(scale, which))
    for which in ("forward", "input gradient", "weight gradient"):
        yield from (walk._replace(name=f"conv {which}: {walk.name}") for walk in _convolution_walks(scale, which))
