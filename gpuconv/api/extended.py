"""Private forward operations with what SciPy's filters need beyond the public ones.

`fill` is what "zeros" padding reads. Sums are kept in the accumulator of `dtype`, and converted to `result_dtype`,
which may be an integer type; see `geometry.problems`. None stands for what the public operation has.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpuconv.api import convolution_checks
from gpuconv.api.public import public
from gpuconv.arguments.call import Call, Request, Spec
from gpuconv.arguments.layout import find_layout
from gpuconv.arguments.normalisation import Ints, PaddingLike, choice, integers
from gpuconv.arguments.options import ConvOptions, Extension, PoolOptions
from gpuconv.arguments.promotion import inexact
from gpuconv.arguments.windows import pool_strides, sliding_window
from gpuconv.geometry.dtypes import Array, DType, is_inexact
from gpuconv.geometry.problems import Algorithm, Conv, Pool, Reduction
from gpuconv.geometry.window import Padding, Window, positions


def _dtype(given: Any) -> DType | None:
    return None if given is None else np.dtype(given)


def _reads_fill(window: Window) -> bool:
    return any(axis.mode is Padding.zeros and axis.leaves_input for axis in window)


def _check_dtypes(dtype: DType, result: DType, fill: Any, *inputs: Spec) -> None:
    is_complex = dtype.kind == "c"
    if not is_inexact(dtype) or result.kind == "b" or is_complex != (result.kind == "c"):
        raise TypeError(f"sums in dtype {dtype} cannot give a result_dtype of {result}")
    if not is_complex and (isinstance(fill, complex) or any(spec.dtype.kind == "c" for spec in inputs)):
        raise TypeError(f"dtype {dtype} cannot hold sums of complex arrays or of a complex fill")


def _check_conv(request: Request, x: Spec, weight: Spec, residual: Spec | None) -> Call:
    call, extension = convolution_checks.conv(request, x, weight, None, residual), request.options.extension
    problem, (result,) = call.problem, call.results
    assert isinstance(problem, Conv)
    dtype = problem.dtype if extension.dtype is None else extension.dtype
    result = result if extension.result_dtype is None else replace(result, dtype=extension.result_dtype)
    _check_dtypes(dtype, result.dtype, extension.fill, x, weight)
    problem = replace(problem, dtype=dtype, fill=extension.fill if _reads_fill(problem.window) else 0)
    if (residual or problem.algorithm is Algorithm.fft) and (problem.fill or not is_inexact(result.dtype)):
        raise ValueError('a residual or algorithm="fft" goes with neither a fill nor an integer result_dtype')
    return Call(problem, (*call.inputs[:2], call.inputs[3]), (result,))


@public(_check_conv, "x", "weight", "residual")
def extended_conv(
    x: Array,
    weight: Array,
    stride: Ints = 1,
    padding: PaddingLike = 0,
    dilation: Ints = 1,
    groups: int = 1,
    *,
    padding_mode: str | Sequence[str] = "zeros",
    fill: complex = 0,
    residual: Array | None = None,
    dtype: Any = None,
    result_dtype: Any = None,
    algorithm: str = "auto",
    channels_last: bool | None = None,
    out: Array | None = None,
    backend: str | None = None,
) -> Array:
    """As `conv`, for x (N, C, *spatial)."""
    extension = Extension(fill, _dtype(dtype), _dtype(result_dtype))
    options = ConvOptions(
        stride, padding, dilation, groups, "full", algorithm, channels_last, None, padding_mode, extension=extension
    )
    return (x, weight, residual), options, out, backend


def _check_pool(request: Request, x: Spec) -> Call:
    options, extension = request.options, request.options.extension
    layout = find_layout(request.operation.name, None, "x", x.shape, options.channels_last)
    batch, channels, sizes = layout.split("x", x.shape)
    taps = integers("kernel_size", options.kernel_size, layout.rank)
    steps = pool_strides(options.stride, taps), options.padding, options.dilation
    window = sliding_window(sizes, taps, *steps, padding_mode=extension.padding_mode)
    reduction, fill = choice("reduction", extension.reduction, Reduction), extension.fill
    problem = Pool(reduction, False, batch, channels, window, fill=fill if _reads_fill(window) else None)
    result = x.dtype
    if reduction is Reduction.avg:
        result = inexact(x.dtype) if extension.result_dtype is None else extension.result_dtype
        dtype = inexact(result) if extension.dtype is None else extension.dtype
        _check_dtypes(dtype, result, fill, x)
        problem = replace(problem, fill=problem.fill or None, dtype=None if dtype == result else dtype)
    elif x.dtype.kind == "c":
        raise TypeError(f"x is {x.dtype}, and complex numbers have no {reduction}imum")
    elif extension.dtype is not None or extension.result_dtype is not None:
        raise TypeError(f"a {reduction}imum keeps the dtype of x, so it takes neither dtype nor result_dtype")
    elif fill is not None and not is_inexact(x.dtype) and np.array(fill).astype(x.dtype) != fill:
        raise ValueError(f"fill={fill!r} is not a value of dtype {x.dtype}")
    shape = layout.join(batch, channels, positions(window))
    return Call(problem, (layout.operand("x"),), (layout.result("y", shape, result, x),))


@public(_check_pool, "x")
def extended_pool(
    x: Array,
    reduction: str,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: PaddingLike = 0,
    dilation: Ints = 1,
    *,
    padding_mode: str | Sequence[str] = "zeros",
    fill: float | None = None,
    dtype: Any = None,
    result_dtype: Any = None,
    channels_last: bool | None = None,
    out: Array | None = None,
    backend: str | None = None,
) -> Array:
    """The "max", "min" or "avg" of each window of x (N, C, *spatial). An average counts the padding.

    Without a `fill`, a maximum or minimum ignores "zeros" padding, and each of its windows must have a real cell.
    """
    modes = padding_mode if isinstance(padding_mode, str) else tuple(padding_mode)
    extension = Extension(fill, _dtype(dtype), _dtype(result_dtype), reduction, modes)
    return (x,), PoolOptions(kernel_size, stride, padding, dilation, channels_last, extension=extension), out, backend
