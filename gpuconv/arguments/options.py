"""A call's arguments other than its arrays, as the caller wrote them. The checks in `gpuconv.api` read them."""

import operator
from collections.abc import Hashable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from gpuconv.arguments.normalisation import entries, is_masked
from gpuconv.geometry.dtypes import DType


class ConvOptions(NamedTuple):
    stride: Any
    padding: Any
    dilation: Any
    groups: Any
    precision: Any = "full"
    algorithm: Any = "auto"
    channels_last: Any = None
    activation: Any = None
    padding_mode: Any = "zeros"
    output_padding: Any = 0
    result_shape: Any = None  # a gradient's input_shape or weight_shape
    extension: Any = None


class PoolOptions(NamedTuple):
    """Also of unpooling, im2col and col2im."""

    kernel_size: Any = None
    stride: Any = None
    padding: Any = 0
    dilation: Any = 1
    channels_last: Any = None
    ceil_mode: Any = False
    return_indices: Any = False
    count_include_pad: Any = True
    divisor_override: Any = None
    output_size: Any = None
    input_shape: Any = None
    extension: Any = None


class Extension(NamedTuple):
    """What the operations of `api.extended` add. Only gpuconv calls those, so the values are already clean."""

    fill: Any
    dtype: DType | None
    result_dtype: DType | None
    reduction: str = ""
    padding_mode: str | tuple[str, ...] = "zeros"  # of a pool


_DEEPEST = 3  # no valid option is nested further


def cache_key(values: Iterable[Any], depth: int = 0) -> tuple[Hashable, ...]:
    """Unlike the record itself, this takes lists and tells 1 from 1.0 and True, which a check may refuse."""
    key: list[Hashable] = []
    for value in values:
        kind = type(value)
        if kind is int or value is None or kind is str:
            key.append(value)
        elif kind is bool:
            key.append((bool, value))
        elif kind is Extension:
            key.append((Extension, value))
        elif (kind is tuple or kind is list) and depth < _DEEPEST:
            key.append(cache_key(value, depth + 1))
        else:
            key.append(_unusual(value, depth))
    return tuple(key)


def _unusual(value: Any, depth: int) -> Any:
    if isinstance(value, str | np.bool_):
        return type(value), value
    with suppress(TypeError, ValueError, RuntimeError):
        if depth < _DEEPEST and not is_masked(value) and getattr(value, "ndim", 0) < _DEEPEST:
            items = entries(value)
            contents = operator.index(value) if items is None else cache_key(items, depth + 1)
            return type(value), getattr(value, "dtype", None), contents
    return object()  # equals no other key, so the checks see the value and say what is wrong with it
