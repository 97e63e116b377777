"""The filter that `resample_poly` designs: a sinc under a window."""

from collections.abc import Callable
from functools import lru_cache
from inspect import signature
from typing import Any

import numpy as np

from gpuconv.geometry.dtypes import DType

# A window is a function of u, each tap's distance from the middle as a fraction of the ends', and of its parameters.
Window = Callable[..., np.ndarray]

_CACHED_RATE = 2048  # filters for higher rates are too large to keep


def _cosines(u: np.ndarray, coefficients: Any) -> np.ndarray:
    return np.cos(np.pi * u[:, None] * np.arange(len(coefficients))) @ np.asarray(coefficients, float)


def _cosine_sum(*coefficients: float) -> Window:
    return lambda u: _cosines(u, coefficients)


def _inset(u: np.ndarray, margin: float) -> np.ndarray:
    """u for a window that reaches zero so many taps beyond the ends."""
    return u * (len(u) - 1) / (len(u) - 1 + 2 * margin)


def _gaussian(u: np.ndarray, power: float, sigma: float) -> np.ndarray:
    return np.exp(-0.5 * (u * (len(u) - 1) / 2 / sigma) ** (2 * power))


def _tukey(u: np.ndarray, alpha: float = 0.5) -> np.ndarray:
    return _cosines(np.maximum(1 - (1 - u) / min(alpha, 1), 0), (0.5, 0.5)) if alpha > 0 else np.ones_like(u)


def _parzen(u: np.ndarray) -> np.ndarray:
    v = _inset(u, 0.5)
    return np.where(v <= 0.5, 1 - 6 * v**2 * (1 - v), 2 * (1 - v) ** 3)


_NAMED: dict[str, Window | None] = {
    "barthann|brthan|bth": lambda u: 0.62 - 0.24 * u + 0.38 * np.cos(np.pi * u),
    "bartlett|bart|brt": lambda u: 1 - u,
    "blackman|black|blk": _cosine_sum(0.42, 0.5, 0.08),
    "blackmanharris|blackharr|bkh": _cosine_sum(0.35875, 0.48829, 0.14128, 0.01168),
    "bohman|bman|bmn": lambda u: (1 - u) * np.cos(np.pi * u) + np.sin(np.pi * u) / np.pi,
    "boxcar|box|ones|rect|rectangular": _cosine_sum(1),
    "cosine|halfcosine": lambda u: np.cos(np.pi / 2 * _inset(u, 0.5)),
    "flattop|flat|flt": _cosine_sum(0.21557895, 0.41663158, 0.277263158, 0.083578947, 0.006947368),
    "gaussian|gauss|gss": lambda u, sigma: _gaussian(u, 1, sigma),
    "general_gaussian|general_gauss|ggs": _gaussian,
    "general_hamming": lambda u, alpha: _cosines(u, (alpha, 1 - alpha)),
    "hamming|hamm|ham": _cosine_sum(0.54, 0.46),
    "hann|han": _cosine_sum(0.5, 0.5),
    "kaiser|ksr": lambda u, beta: np.i0(beta * np.sqrt(1 - u**2)),
    "lanczos|sinc": np.sinc,
    "nuttall|nutl|nut": _cosine_sum(0.3635819, 0.4891775, 0.1365995, 0.0106411),
    "parzen|parz|par": _parzen,
    "triangle|triang|tri": lambda u: 1 - _inset(u, 1),
    "tukey|tuk": _tukey,
    "chebwin|cheb|dpss|exponential|poisson|general_cosine|kaiser_bessel_derived|kbd|taylor|taylorwin": None,
}
_WINDOWS = {name: window for names, window in _NAMED.items() for name in names.split("|")}


def _window(window: Any) -> Window:
    """As a function of u alone."""
    if isinstance(window, str | tuple):
        name, *parameters = (window,) if isinstance(window, str) else window or (None,)
    else:
        try:
            name, parameters = "kaiser", [float(window)]
        except (TypeError, ValueError):
            raise ValueError(f"window must be a name, a tuple, a number or an array, not {window!r}") from None
    known = str(name).replace(" ", "_").removesuffix("_symmetric")
    if known.removesuffix("_periodic") not in _WINDOWS:
        raise ValueError(f"window={window!r} does not name a window, as ('kaiser', 5.0) and 'hann' do")
    if (function := _WINDOWS.get(known)) is None:
        raise NotImplementedError(f"window={window!r} is not supported; design the filter, and pass it as the window")
    try:
        signature(function).bind(None, *parameters)
    except TypeError:
        raise ValueError(f"window={window!r} has the wrong number of parameters for {name!r}") from None
    return lambda u: function(u, *parameters)


def _design(window: Any, rate: int, gain: int, dtype: DType) -> np.ndarray:
    distances = abs(np.arange(-10 * rate, 10 * rate + 1))
    taps = np.sinc(distances / rate) * _window(window)(distances / (10 * rate))
    return (taps / taps.sum()).astype(dtype) * dtype.type(gain)


_remembered = lru_cache(maxsize=16)(_design)


def lowpass(window: Any, rate: int, gain: int, dtype: DType) -> np.ndarray:
    """It passes 1 / rate of the spectrum, and has ten zero crossings on each side. The caller must not change it."""
    is_plain = all(isinstance(item, str | int | float) for item in (window if isinstance(window, tuple) else [window]))
    return (_remembered if is_plain and rate <= _CACHED_RATE else _design)(window, rate, gain, dtype)
