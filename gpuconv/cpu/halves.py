"""Casts between float16 and float32 by moving bits. They give what NumPy's do, in under half the time."""

from collections.abc import Iterator

import numpy as np

from gpuconv.cpu.blocks import at
from gpuconv.geometry.boxes import boxes

_SUBNORMAL, _SUBNORMAL_SCALE = np.uint32(1).view(np.float32), np.float32(2.0**112)
_CHUNK = 1 << 16  # elements, which stay in cache for a dozen passes
_DROPPED = 13  # bits of a float32's fraction
_OVERFLOW = 143 << 23  # 2**16, as a float32's bits
_LEAST_EXPONENT = 113  # a float32's for 2**-14, which subnormal float16s share


def _chunks(target: np.ndarray, source: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    return ((target[at(*box)], source[at(*box)]) for box in boxes(source.shape, _CHUNK))


def widen(target: np.ndarray, source: np.ndarray) -> None:
    """A product rescales the exponent."""
    keeps_subnormals = _SUBNORMAL * _SUBNORMAL_SCALE != 0  # another library may have told the processor not to
    for wide, half in _chunks(target, source):
        bits = wide.view(np.int32) if wide.flags.c_contiguous else np.empty(wide.shape, np.int32)
        bits[...] = half.view(np.int16)
        if not keeps_subnormals or bits.max() >= 0x7C00 or bits.view(np.uint32).max() >= 0xFFFFFC00:  # NaN or infinity
            wide[...] = half
            continue
        bits <<= _DROPPED
        bits &= ~0x70000000  # the copies of the sign
        np.multiply(bits.view(np.float32), _SUBNORMAL_SCALE, wide)


def narrow(target: np.ndarray, source: np.ndarray) -> None:
    """Adding a power of two that is 2**13 times as large rounds a number, and leaves its fraction in the low bits.

    That addend's own low bits hold the float16's exponent.
    """
    least = np.full(min(source.size, _CHUNK), _LEAST_EXPONENT, np.uint32)  # NumPy's maximum with a scalar is slow
    for half, wide in _chunks(target, source):
        sizes = np.abs(wide, order="C")
        bits = sizes.view(np.uint32)
        if bits.max() >= _OVERFLOW:  # or NaN
            half[...] = wide
            continue
        addend = bits >> 23
        np.maximum(addend, least[: bits.size].reshape(bits.shape), out=addend)
        addend *= (1 << 23) + (1 << 10)
        addend += (_DROPPED << 23) - (_LEAST_EXPONENT << 10)
        sizes += addend.view(np.float32)
        signs = np.right_shift(wide.view(np.uint32), 16, addend)
        signs &= 0x8000
        bits |= signs
        half.view(np.uint16)[...] = bits
