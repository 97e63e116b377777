"""A call's arguments other than its arrays, as the caller wrote them. The checks in `gpuconv.api` read them."""

import operator
from collections.abc import Hashable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from gpuconv.arguments.normalisation import entries, is_masked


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


_DEEPEST = 3  # no valid option is nested further
_OWN_KEY = frozenset({int, str, type(None)})


def cache_key(values: Iterable[Any], depth: int = 0) -> tuple[Hashable, ...]:
    """Unlike the record itself, this takes lists and tells 1 from 1.0 and True, which a check may refuse."""
    return tuple([value if type(value) in _OWN_KEY else _typed(value, depth + 1) for value in values])


def _typed(value: Any, depth: int) -> Hashable:
    kind = type(value)
    if kind is tuple or kind is list:
        return cache_key(value, depth) if depth <= _DEEPEST else object()
    if kind is bool or isinstance(value, str | np.bool_):
        return kind, value
    with suppress(TypeError, ValueError, RuntimeError):
        if not is_masked(value) and getattr(value, "ndim", 0) <= _DEEPEST:
            items = entries(value)
            contents = operator.index(value) if items is None else _typed(items, depth)
            return kind, getattr(value, "dtype", None), contents
    return object()  # equals no other key, so the checks see the value and say what is wrong with it
