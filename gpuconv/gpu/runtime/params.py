"""Fills a kernel's `Params` struct. The layout is read from the CUDA source, so the two cannot disagree.

A struct that `Params` uses holds only fields such as `index_t size, step[RANK];`, whose types are those in
`_scalars` or other such structs, and whose lengths are literals or the kernel's constants.
"""

import re
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

import numpy as np

from gpuconv.geometry.dtypes import DType
from gpuconv.gpu.plan import Kernel, Stepped, Turns
from gpuconv.gpu.runtime.source import unspecialised

_STRUCT = re.compile(r"^struct (\w+) \{([^{}()]*)\};", re.MULTILINE)
_FIELD = re.compile(r"(\w+)(?:\[(\w+)\])?")
_DIVISOR_FIELDS = ("value", "multiplier", "shift")


@cache
def _structs(name: str) -> dict[str, str]:
    return dict(_STRUCT.findall(re.sub(r"//.*", "", "\n".join(unspecialised(name)))))


def _scalars(kernel: Kernel) -> dict[str, Any]:
    aliases = {name: value for name, value in kernel.constants if isinstance(value, np.dtype)}
    return {"int": np.int32, "i64": np.int64, "float": np.float32, "double": np.float64, **aliases}


@lru_cache(maxsize=1024)
def layout(kernel: Kernel, struct: str = "Params") -> DType:
    scalars, fields = _scalars(kernel), []
    for statement in _structs(kernel.name)[struct].split(";")[:-1]:
        kind, names = statement.split(None, 1)
        dtype = scalars[kind] if kind in scalars else layout(kernel, kind)
        for name, length in _FIELD.findall(names):
            shape = (int(length) if length.isdigit() else kernel[length],) if length else ()
            fields.append((name, dtype, shape))
    return np.dtype(fields, align=True)


def _divisor(value: int, bits: int) -> dict[str, int]:
    """The multiplier and shift with which `divide` in index.cuh does without a division."""
    value = max(value, 1)
    shift = (value - 1).bit_length()
    return dict(zip(_DIVISOR_FIELDS, (value, (((1 << shift) - value) << bits) // value + 1, shift)))


def _record(dtype: DType, value: Any, turns: Turns) -> Any:
    if dtype.subdtype:
        if len(value) != dtype.shape[0]:
            raise ValueError(f"{value} does not fill an array of {dtype.shape[0]}")
        return [_record(dtype.base, item, turns) for item in value]
    if dtype.names is None:
        if dtype.kind != "i":
            return value
        if isinstance(value, Stepped):
            value = value.at(turns)
        # Index arithmetic wraps, so a stride that is only ever multiplied by 0 may exceed the index type.
        half = 1 << (8 * dtype.itemsize - 1)
        return (int(value) + half) % (2 * half) - half
    if dtype.names == _DIVISOR_FIELDS:
        value = _divisor(value, 8 * dtype["value"].itemsize)
    if value.keys() != set(dtype.names):
        raise KeyError(f"fields {sorted(value.keys() ^ set(dtype.names))} are missing or unknown")
    return tuple(_record(dtype[name], value[name], turns) for name in dtype.names)


def pack(kernel: Kernel, values: Mapping[str, Any], turns: Turns | None = None) -> np.void:
    """A struct takes a mapping, and a `FastDivmod` an integer.

    The result is bare bytes: given fields, CuPy would have NumPy describe them all again on every launch.
    """
    dtype = layout(kernel)
    record = np.zeros(1, dtype)  # so that the padding between fields is the same every time
    record[0] = _record(dtype, values, turns or {})
    return record.view(f"V{dtype.itemsize}")[0]
