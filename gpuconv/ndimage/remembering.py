"""Finds the plan for a call, which is made once for all calls like it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from gpuconv.geometry.dtypes import Array, DType
from gpuconv.geometry.filters import Filter
from gpuconv.geometry.window import Shape
from gpuconv.ndimage.arguments import Passes, fill_value, is_sequence
from gpuconv.ndimage.plan import Plan
from gpuconv.ndimage.precision import typed
from gpuconv.ndimage.uploads import SMALL_BYTES

Describe = Callable[..., Passes]  # of the input's number of axes, and then a function's own arguments

_BYTE = np.dtype(np.uint8)
_KEPT_BYTES = 1 << 20  # of the GPU allocation that a plan may keep alive for its weights


class _HostWeights(NamedTuple):
    values: bytes
    shape: Shape
    dtype: DType

    @property
    def array(self) -> np.ndarray:
        return np.frombuffer(self.values, self.dtype).reshape(self.shape)


@dataclass(frozen=True, slots=True)
class _GpuWeights:
    """A plan holds views of them, so it goes by where they lie, and sees any later change to their values."""

    place: tuple[Any, ...]
    array: Array = field(compare=False)


_host_weights = partial(tuple.__new__, _HostWeights)  # which is quicker than its constructor
_WEIGHTS = {_HostWeights, _GpuWeights}
_PLAIN = {int, float, str, bool, type(None), *_WEIGHTS}


def as_bytes(dtype: DType) -> DType:
    """SciPy filters booleans as bytes."""
    return _BYTE if dtype.kind == "b" else np.dtype(dtype.type)


def _new_filter(describe: Describe, ndim: int, dtype: DType, result: DType, cval: Any, *arguments: Any) -> Filter:
    given = [argument.array if type(argument) in _WEIGHTS else argument for argument in arguments]
    dtype, fill = as_bytes(dtype), fill_value(cval, dtype, result)
    return typed(describe(ndim, *given), fill, dtype, as_bytes(result))


_remembered_filter = lru_cache(maxsize=128, typed=True)(_new_filter)


@lru_cache(maxsize=128, typed=True)
def _remembered_plan(describe: Describe, shape: Shape, dtype: DType, *others: Any) -> Plan:
    return Plan(_remembered_filter(describe, len(shape), dtype, *others), shape, as_bytes(dtype))


def _hashable(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    is_listed = isinstance(value, list) or (type(value) not in _PLAIN and is_sequence(value))
    return tuple(map(_hashable, value)) if is_listed else value


def _key(weights: Array) -> _HostWeights | _GpuWeights | None:
    if type(weights) is np.ndarray:
        is_small = weights.nbytes <= SMALL_BYTES and not weights.dtype.hasobject
        return _host_weights((weights.tobytes(), weights.shape, weights.dtype)) if is_small else None
    if weights.dtype.kind == "c" or not 0 < weights.data.mem.size <= _KEPT_BYTES:  # conjugating would copy them
        return None
    return _GpuWeights((weights.data.ptr, weights.shape, weights.strides, weights.dtype), weights)


def find_plan(
    describe: Describe, x: Array, result: DType, cval: Any, weights: Array, arguments: tuple[Any, ...]
) -> Plan:
    if weights is not None:
        if (key := _key(weights)) is None:
            found = _new_filter(describe, x.ndim, x.dtype, result, cval, weights, *arguments)
            return Plan(found, x.shape, as_bytes(x.dtype))
        arguments = (key, *arguments)
    try:
        hash((cval, arguments))
    except TypeError:
        return _remembered_plan(describe, x.shape, x.dtype, result, *map(_hashable, (cval, *arguments)))
    return _remembered_plan(describe, x.shape, x.dtype, result, cval, *arguments)
