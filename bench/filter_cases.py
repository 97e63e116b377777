"""The calls in the race of `gpuconv.ndimage` and `gpuconv.signal` against their namesakes."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

Shape = tuple[int, ...]


class FilterCase(NamedTuple):
    module: str  # "ndimage" or "signal"
    row: str  # the data, such as "large float32 image"
    name: str  # the filter
    arrays: Callable[[], tuple[np.ndarray, ...]]  # which the GPU's race uploads beforehand
    call: Callable[..., Any]  # of a library's module and the arrays
    opencv: Callable[..., Any] | None = None  # of cv2 and the arrays
    slack: int = 0  # how far an integer result may be from SciPy's

    @property
    def key(self) -> str:
        return f"{self.module}/{self.row}/{self.name}"


@lru_cache(maxsize=1)
def picture(shape: Shape, dtype: str) -> np.ndarray:
    """scikit-learn's china.jpg, resized, with noise in the bits that it lacks. A volume is all noise."""
    from PIL import Image
    from sklearn.datasets import load_sample_image

    values = np.random.default_rng(0).random(shape, np.float32)
    if len(shape) == 2 or shape[-1] == 3:
        photograph = Image.fromarray(load_sample_image("china.jpg")).convert("L" if len(shape) == 2 else "RGB")
        values = (np.asarray(photograph.resize((shape[1], shape[0]))) + 0.99 * values) / 256
    return (values * (np.iinfo(dtype).max + 1 if np.dtype(dtype).kind == "u" else 1)).astype(dtype)


def _with_kernel(shape: Shape, dtype: str, taps: Shape) -> tuple[np.ndarray, ...]:
    if not taps:
        return (picture(shape, dtype),)
    kernel = np.random.default_rng(1).random(taps)
    return picture(shape, dtype), (kernel / kernel.sum()).astype("float64" if dtype == "float64" else "float32")


class _Filter(NamedTuple):
    call: Callable[..., Any]
    opencv: Callable[..., Any] | None = None
    slack: int = 0
    taps: Shape = ()  # of a second array


def _filters(rank: int, options: dict[str, Any]) -> Iterator[tuple[str, _Filter]]:
    """OpenCV's calls have the same windows and edges. It rounds integers to the nearest, and saturates."""
    edges = {"borderType": 2}  # BORDER_REFLECT, which is SciPy's default

    def gaussian(sigma: int) -> _Filter:
        return _Filter(
            lambda nd, x: nd.gaussian_filter(x, sigma, **options),
            lambda cv, x: cv.GaussianBlur(x, (8 * sigma + 1,) * 2, sigma, **edges),
            rank,
        )

    def mean(n: int) -> _Filter:
        return _Filter(
            lambda nd, x: nd.uniform_filter(x, n, **options), lambda cv, x: cv.blur(x, (n, n), **edges), rank
        )

    def extreme(ours: str, theirs: str, n: int) -> _Filter:
        return _Filter(
            lambda nd, x: getattr(nd, ours)(x, n, **options),
            lambda cv, x: getattr(cv, theirs)(x, np.ones((n, n), np.uint8), **edges),
        )

    def kernel(n: int) -> _Filter:
        return _Filter(
            lambda nd, x, w: nd.correlate(x, w[..., None] if options else w),
            lambda cv, x, w: cv.filter2D(x, -1, w, **edges),
            1,
            (n,) * rank,
        )

    yield from ((f"gaussian_filter {sigma}", gaussian(sigma)) for sigma in (1, 4))
    yield from ((f"uniform_filter {n}", mean(n)) for n in (3, 15))
    yield "maximum_filter 3", extreme("maximum_filter", "dilate", 3)
    yield "minimum_filter 15", extreme("minimum_filter", "erode", 15)
    yield from ((f"correlate {n}", kernel(n)) for n in (3, 9 if rank == 2 else 5))
    yield (
        "correlate1d 7",
        _Filter(
            lambda nd, x, w: nd.correlate1d(x, w, rank - 1),
            lambda cv, x, w: cv.filter2D(x, -1, w[None], **edges),
            1,
            (7,),
        ),
    )


def _derivatives() -> Iterator[tuple[str, _Filter]]:
    """Into float32 at least, as an unsigned type has no room for their signs."""

    def wide(x: Any) -> Any:
        return np.promote_types(x.dtype, np.float32)

    def depth(cv: Any, x: Any) -> Any:
        return cv.CV_64F if x.dtype == np.float64 else cv.CV_32F

    yield (
        "sobel",
        _Filter(lambda nd, x: nd.sobel(x, output=wide(x)), lambda cv, x: cv.Sobel(x, depth(cv, x), 1, 0, borderType=2)),
    )
    yield (
        "laplace",
        _Filter(lambda nd, x: nd.laplace(x, wide(x)), lambda cv, x: cv.Laplacian(x, depth(cv, x), borderType=2)),
    )
    yield "gaussian_gradient_magnitude 2", _Filter(lambda nd, x: nd.gaussian_gradient_magnitude(x, 2, wide(x)))


# Small and large. A GPU's are larger, since below that both sides time little but their launches.
_SIZES: dict[str, dict[str, tuple[Shape, Shape]]] = {
    "cpu": {
        "image": ((64, 64), (1500, 2000)),
        "colour photograph": ((96, 128, 3), (1080, 1920, 3)),
        "volume": ((24, 32, 32), (100, 160, 160)),
    },
    "gpu": {
        "image": ((768, 1024), (3000, 4000)),
        "colour photograph": ((720, 1280, 3), (3000, 4000, 3)),
        "volume": ((64, 128, 128), (200, 320, 320)),
    },
}
_DATA = (
    ("image", "float32"),
    ("image", "float64"),
    ("image", "uint8"),
    ("image", "uint16"),
    ("colour photograph", "uint8"),
    ("volume", "float32"),
    ("volume", "uint16"),
)


def _ndimage_cases(device: str) -> Iterator[FilterCase]:
    for kind, dtype in _DATA:
        is_colour, rank = kind == "colour photograph", 3 if kind == "volume" else 2
        filters = [*_filters(rank, {"axes": (0, 1)} if is_colour else {}), *([] if is_colour else _derivatives())]
        for size, shape in zip(("small", "large"), _SIZES[device][kind]):
            for name, (call, opencv, slack, taps) in filters:
                arrays = partial(_with_kernel, shape, dtype, taps)
                yield FilterCase(
                    "ndimage", f"{size} {dtype} {kind}", name, arrays, call, opencv if rank == 2 else None, slack
                )


_RATE = 48_000
_SECONDS = {"cpu": (1, 120), "gpu": (20, 600)}  # of small and large audio


def _with_filter(shape: Shape, dtype: str, taps: Shape, weights: str) -> tuple[np.ndarray, ...]:
    """A picture, or noise for audio, which has one axis or two channels. An integer filter has small weights."""
    rng = np.random.default_rng(1)
    is_audio = shape[1:] in ((), (2,))
    data = (1000 * rng.standard_normal(shape, np.float32)).astype(dtype) if is_audio else picture(shape, dtype)
    return (data, rng.uniform(-3, 3, taps).astype(weights)) if taps else (data,)


def _audio_filters(rank: int) -> Iterator[tuple[str, _Filter]]:
    def resampler(up: int, down: int) -> _Filter:
        return _Filter(lambda signal, x: signal.resample_poly(x, up, down))

    for up, down in ((147, 160), (160, 441), (1, 3), (2, 1)):
        yield f"resample_poly {up}/{down}", resampler(up, down)
    yield "upfirdn 3/2, 96", _Filter(lambda signal, x, h: signal.upfirdn(h, x, 3, 2, 0), taps=(96,))
    reverb = (4096, *[1] * (rank - 1))
    yield "oaconvolve 4096", _Filter(lambda signal, x, h: signal.oaconvolve(x, h, axes=0), taps=reverb)
    if rank == 1:
        for n in (7, 63):
            yield (
                f"convolve {n}, direct",
                _Filter(lambda signal, x, h: signal.convolve(x, h, "same", "direct"), taps=(n,)),
            )
        yield "convolve 255", _Filter(lambda signal, x, h: signal.convolve(x, h, "same"), taps=(255,))
        yield "correlate 24000", _Filter(lambda signal, x, h: signal.correlate(x, h, "valid"), taps=(24_000,))


def _image_filters() -> Iterator[tuple[str, _Filter]]:
    yield "convolve2d 3", _Filter(lambda signal, x, w: signal.convolve2d(x, w), taps=(3, 3))
    yield "correlate2d 9", _Filter(lambda signal, x, w: signal.correlate2d(x, w, "same", "symm"), taps=(9, 9))
    for n in (7, 31):
        yield f"fftconvolve {n}", _Filter(lambda signal, x, w: signal.fftconvolve(x, w, "same"), taps=(n, n))
    yield "resample_poly 3/2", _Filter(lambda signal, x: signal.resample_poly(x, 3, 2))


def _signal_cases(device: str) -> Iterator[FilterCase]:
    for size, seconds, image in zip(("small", "large"), _SECONDS[device], _SIZES[device]["image"]):
        mono, stereo = (seconds * _RATE,), (seconds * _RATE, 2)
        for kind, shape, dtype, weights, filters in (
            ("audio", mono, "float32", "float32", _audio_filters(1)),
            ("audio", mono, "float64", "float64", _audio_filters(1)),
            ("stereo", stereo, "int16", "float32", _audio_filters(2)),
            ("image", image, "float32", "float32", _image_filters()),
            ("image", image, "float64", "float64", _image_filters()),
            ("image", image, "uint8", "int16", _image_filters()),
        ):
            for name, (call, _, _, taps) in filters:
                arrays = partial(_with_filter, shape, dtype, taps, weights)
                yield FilterCase("signal", f"{size} {dtype} {kind}", name, arrays, call)


def filter_cases(device: str) -> list[FilterCase]:
    return [*_ndimage_cases(device), *_signal_cases(device)]
