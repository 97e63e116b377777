"""Tensor maps, which tell Hopper's TMA how to read an array."""

from ctypes import CDLL, byref, c_int, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from gpuconv.geometry.window import Shape

_MAP_BYTES = _MAP_ALIGNMENT = 128
_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}
_NO_INTERLEAVE, _FETCH_128_BYTES, _FILL_WITH_ZEROS = 0, 2, 0


class TensorMapRefused(RuntimeError):
    pass


class Element(IntEnum):
    """The driver's numbers."""

    bits16 = 1
    float32 = 7
    tf32 = 11  # float32, rounded as it is copied

    @property
    def itemsize(self) -> int:
        return 2 if self is Element.bits16 else 4


@dataclass(frozen=True, slots=True)
class Positions:
    """Where the im2col mode's windows start on each spatial axis: from `lower`, by `steps`, to size - 1 + `upper`."""

    lower: Shape
    upper: Shape
    steps: Shape


@dataclass(frozen=True, slots=True)
class TensorMap:
    """All but the buffer's address. Axes go innermost first, and `offset` and `strides` count bytes.

    One copy takes `channels` of the first axis, for each of `lines` along the last axis or else along `positions`.
    """

    buffer: str
    offset: int
    element: Element
    sizes: Shape
    strides: Shape  # of every axis but the first
    channels: int
    lines: int
    swizzle: int  # the span in bytes, or 0
    positions: Positions | None = None


def _array(kind: type[c_int | c_uint32 | c_uint64], values: Shape) -> object:
    return (kind * len(values))(*values)


def encode(driver: CDLL, wanted: TensorMap, address: int) -> np.void:
    """One record, which CuPy passes by value."""
    memory = np.zeros(_MAP_BYTES + _MAP_ALIGNMENT, np.uint8)
    record = memory[-memory.ctypes.data % _MAP_ALIGNMENT :][:_MAP_BYTES]
    rank, positions = len(wanted.sizes), wanted.positions
    if positions:
        function, steps = driver.cuTensorMapEncodeIm2col, (1, *positions.steps, 1)
        box = [_array(c_int, positions.lower), _array(c_int, positions.upper), wanted.channels, wanted.lines]
    else:
        function, steps = driver.cuTensorMapEncodeTiled, (1,) * rank
        box = [_array(c_uint32, (wanted.channels, *steps[2:], wanted.lines))]
    status = function(
        *(c_void_p(record.ctypes.data), int(wanted.element), rank, c_void_p(address + wanted.offset)),
        *(_array(c_uint64, wanted.sizes), _array(c_uint64, wanted.strides), *box, _array(c_uint32, steps)),
        *(_NO_INTERLEAVE, _SWIZZLES[wanted.swizzle], _FETCH_128_BYTES, _FILL_WITH_ZEROS),
    )
    if status:
        raise TensorMapRefused(f"the CUDA driver refused {wanted} with error {status}")
    # Drivers up to CUDA 13.1 set a flag that is wrong for arrays under 128 KiB. NVIDIA's CUTLASS clears it too.
    version = c_int()
    driver.cuDriverGetVersion(byref(version))
    steps = (wanted.element.itemsize, *wanted.strides)
    span = steps[0] + sum((size - 1) * step for size, step in zip(wanted.sizes, steps))
    if version.value <= 13010 and span < 128 << 10:
        record.view(np.uint64)[1] &= ~np.uint64(1 << 21)
    return record.view(f"V{_MAP_BYTES}")[0]
