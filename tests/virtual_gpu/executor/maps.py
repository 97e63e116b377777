"""Tensor maps, with the arguments and constraints that cuda.h documents. The layout is ours; see src/bulk.cpp."""

import struct
from collections.abc import Sequence

from tests.virtual_gpu.executor.parse import PtxError

_ITEM_BYTES = (1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4)
_SWIZZLE_BYTES = (0, 32, 64, 128)
_CORNER_BITS = {3: 16, 4: 8, 5: 5}
_MAGIC = 0x544D4150


def _require(condition: object, what: str) -> None:
    if not condition:
        raise PtxError(f"CUDA_ERROR_INVALID_VALUE: {what}")


def _filled(values: Sequence[int], count: int) -> list[int]:
    return [*values, *[0] * (count - len(values))]


def _pack(
    dtype: int, rank: int, address: int, sizes: Sequence[int], strides: Sequence[int], steps: Sequence[int],
    options: tuple[int, int, int, int], box: Sequence[int], corners: tuple[Sequence[int], Sequence[int]] | None,
) -> bytes:  # fmt: skip
    interleave, swizzle, promotion, fill = options
    sizes, strides, steps = list(sizes[:rank]), list(strides[: rank - 1]), list(steps[:rank])
    _require(0 <= dtype < len(_ITEM_BYTES), "data type")
    _require(address and address % 16 == 0, "the address must be aligned to 16 bytes")
    _require(len(sizes) == rank and all(0 < size <= 1 << 32 for size in sizes), f"sizes {sizes}")
    _require(len(strides) == rank - 1 and all(0 <= s < 1 << 40 and s % 16 == 0 for s in strides), f"strides {strides}")
    _require(len(steps) == rank and all(0 < step <= 8 for step in steps), f"element strides {steps}")
    _require(interleave == 0 and fill == 0, "interleaving and NaN fill are not modelled")
    _require(0 <= swizzle < len(_SWIZZLE_BYTES) and 0 <= promotion <= 3, "swizzle or L2 promotion")
    line = box[0] * _ITEM_BYTES[dtype]
    _require(line % 16 == 0 and (not swizzle or line <= _SWIZZLE_BYTES[swizzle]), f"a line of {line} bytes")
    lower, upper = corners or ((), ())
    # Word 1 stays empty, because CUTLASS and others edit the real map there.
    return struct.pack(
        "<2Q4Q5I I 5H3h3h 5B 5B", address, 0, *_filled(strides, 4), *_filled([size - 1 for size in sizes], 5), _MAGIC,
        *_filled(box, 5), *_filled(lower, 3), *_filled(upper, 3), *_filled(steps, 5),
        rank, dtype, _ITEM_BYTES[dtype], _SWIZZLE_BYTES[swizzle], corners is not None,
    ).ljust(128, b"\0")  # fmt: skip


def encode_tiled(
    dtype: int, rank: int, address: int, sizes: Sequence[int], strides: Sequence[int], box: Sequence[int],
    steps: Sequence[int], interleave: int, swizzle: int, promotion: int, fill: int,
) -> bytes:  # fmt: skip
    """cuTensorMapEncodeTiled without its first argument."""
    _require(1 <= rank <= 5, f"rank {rank}")
    _require(all(0 < size <= 256 for size in box[:rank]), f"box {box[:rank]}")
    return _pack(dtype, rank, address, sizes, strides, steps, (interleave, swizzle, promotion, fill), box[:rank], None)


def encode_im2col(
    dtype: int, rank: int, address: int, sizes: Sequence[int], strides: Sequence[int], lower: Sequence[int],
    upper: Sequence[int], channels: int, pixels: int, steps: Sequence[int], interleave: int, swizzle: int,
    promotion: int, fill: int,
) -> bytes:  # fmt: skip
    """cuTensorMapEncodeIm2col without its first argument. Corners go innermost first."""
    _require(rank in _CORNER_BITS, f"rank {rank}")
    lower, upper, limit = lower[: rank - 2], upper[: rank - 2], 1 << (_CORNER_BITS[rank] - 1)
    _require(all(-limit <= corner < limit for corner in (*lower, *upper)), f"corners {lower} and {upper}")
    _require(
        all(size + high - low > 0 for size, low, high in zip(sizes[1:rank], lower, upper)), "an empty bounding box"
    )
    _require(0 < channels <= 256 and 0 < pixels <= 1024, f"{channels} channels or {pixels} pixels")
    options = interleave, swizzle, promotion, fill
    return _pack(dtype, rank, address, sizes, strides, steps, options, (channels, pixels), (lower, upper))
