"""The NaN guard, for products that multiply the data by zeros which the convolution does not have.

A banded matrix holds such zeros, and so does the gradient at a false window. They would carry a NaN or an infinity to
results whose windows do not contain it.
"""

from collections.abc import Callable
from math import isfinite

import numpy as np

from gpuconv.cpu import scratch
from gpuconv.cpu.replay import holds


def is_finite(array: np.ndarray) -> bool:
    """The quickest check of every element. Huge values fail it too."""
    run = array.ravel("K")
    return isfinite(np.vdot(run, run).real)


def guarded(multiply: Callable[[], np.ndarray], data: np.ndarray, plainly: Callable[[], np.ndarray]) -> np.ndarray:
    """The sums of one block. `multiply` reads the scratch array `data`; `plainly` is slower, but has no such zeros."""
    sums = multiply()
    return sums if holds(is_finite, sums) else repaired(multiply, data, plainly)


def repaired(multiply: Callable[[], np.ndarray], data: np.ndarray, plainly: Callable[[], np.ndarray]) -> np.ndarray:
    """Results that no NaN or infinity reaches still come from `multiply`, so they keep their usual bits."""
    plain = plainly()
    finite = np.isfinite(data, out=scratch.empty_like(data, np.dtype(bool)))
    np.copyto(data, 0, where=np.logical_not(finite, out=finite))
    sums = multiply()
    np.copyto(sums, plain, where=~(np.isfinite(plain) & np.isfinite(sums)))
    return sums


def guarded_windows(
    multiply: Callable[[], np.ndarray],
    data: np.ndarray,
    plainly: Callable[[], np.ndarray],
    holding_nan: Callable[[], np.ndarray],
) -> np.ndarray:
    """Like `guarded`, but far quicker for NaNs alone, which make NaN of the sums that `holding_nan` marks."""
    if holds(is_finite, data):
        return multiply()
    if np.isinf(data).any():
        return guarded(multiply, data, plainly)
    reached = holding_nan()
    np.copyto(data, 0, where=np.isnan(data))
    np.copyto(sums := multiply(), complex(np.nan, np.nan) if data.dtype.kind == "c" else np.nan, where=reached)
    return sums
