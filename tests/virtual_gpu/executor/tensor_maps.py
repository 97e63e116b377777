"""The driver's two encoders of tensor maps, with the limits that cuda.h gives. src/tensor_copies.cpp has the layout.

They take the driver's arguments without the first, with sequences for arrays and integers for enums and the address.
"""

import struct
from collections.abc import Sequence
from itertools import pairwise

from tests.virtual_gpu.executor.errors import PtxError

_ITEM_BYTES = (1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4)  # by CUtensorMapDataType
_TFLOAT32 = (11, 12)
_SWIZZLE_BYTES = (0, 32, 64, 128)
_TAG = 0x544D4150
_FLAGS = 1 << 21  # drivers up to CUDA 13.1 set this bit of the second word, and callers clear it for small arrays


def _require(condition: object, what: str) -> None:
    if not condition:
        raise PtxError(f"CUDA_ERROR_INVALID_VALUE: {what}")


def _filled(values: Sequence[int], count: int) -> list[int]:
    return [*values, *[0] * (count - len(values))]


def _encode(
    dtype: int,
    address: int,
    sizes: Sequence[int],
    strides: Sequence[int],
    steps: Sequence[int],
    options: Sequence[int],
    box: Sequence[int],
    lower: Sequence[int] = (),
    upper: Sequence[int] = (),
) -> bytes:
    interleave, swizzle, promotion, fill = options
    _require(0 <= dtype < len(_ITEM_BYTES), f"data type {dtype}")
    _require(address and address % 16 == 0, "the address must be aligned to 16 bytes")
    _require(all(0 < size <= 2**32 for size in sizes), f"sizes {sizes}")
    _require(all(0 <= stride < 2**40 and stride % 16 == 0 for stride in strides), f"strides {strides}")
    # cuda.h also has the strides rise from axis to axis, but CUTLASS's maps of filters show that any order works.
    axes = sorted((stride, size) for stride, size in zip((_ITEM_BYTES[dtype], *strides), sizes) if size > 1)
    _require(all(stride * size <= outer for (stride, size), (outer, _) in pairwise(axes)), "the axes overlap")
    _require(all(0 < step <= 8 for step in steps), f"element strides {steps}")
    _require(interleave == 0 and fill == 0, "interleaving and NaN fill are not modelled")
    _require(0 <= swizzle < len(_SWIZZLE_BYTES) and 0 <= promotion <= 3, "swizzle or L2 promotion")
    line = box[0] * _ITEM_BYTES[dtype]
    _require(line % 16 == 0 and (not swizzle or line <= _SWIZZLE_BYTES[swizzle]), f"a line of {line} bytes")
    parts = (
        struct.pack("<6Q", address, _FLAGS, *_filled(strides, 4)),
        struct.pack("<6I", *_filled([size - 1 for size in sizes], 5), _TAG),
        struct.pack("<5H6h", *_filled(box, 5), *_filled(lower, 3), *_filled(upper, 3)),
        bytes(_filled(steps, 5)),
        bytes([len(sizes), dtype in _TFLOAT32, _ITEM_BYTES[dtype], _SWIZZLE_BYTES[swizzle], bool(lower)]),
    )
    return b"".join(parts).ljust(128, b"\0")


def encode_tiled(
    dtype: int,
    rank: int,
    address: int,
    sizes: Sequence[int],
    strides: Sequence[int],
    box: Sequence[int],
    steps: Sequence[int],
    *options: int,
) -> bytes:
    """cuTensorMapEncodeTiled. The options are the interleave, the swizzle, the L2 promotion and the fill."""
    _require(1 <= rank <= 5, f"rank {rank}")
    _require(all(0 < size <= 256 for size in box[:rank]), f"box {box[:rank]}")
    return _encode(dtype, address, sizes[:rank], strides[: rank - 1], steps[:rank], options, box[:rank])


def encode_im2col(
    dtype: int,
    rank: int,
    address: int,
    sizes: Sequence[int],
    strides: Sequence[int],
    lower: Sequence[int],
    upper: Sequence[int],
    channels: int,
    pixels: int,
    steps: Sequence[int],
    *options: int,
) -> bytes:
    """cuTensorMapEncodeIm2col. The corners go innermost first."""
    _require(3 <= rank <= 5, f"rank {rank}")
    sizes, lower, upper = sizes[:rank], list(lower[: rank - 2]), list(upper[: rank - 2])
    limit = 2 ** (16 // (rank - 2) - 1)
    _require(all(-limit <= corner < limit for corner in (*lower, *upper)), f"corners {lower} and {upper}")
    _require(all(size + high - low > 0 for size, low, high in zip(sizes[1:], lower, upper)), "an empty bounding box")
    _require(0 < channels <= 256 and 0 < pixels <= 1024, f"{channels} channels or {pixels} pixels")
    return _encode(dtype, address, sizes, strides[: rank - 1], steps[:rank], options, (channels, pixels), lower, upper)
