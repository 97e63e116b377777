"""The driver's entry points that gpuconv reaches through ctypes."""

from collections.abc import Callable
from ctypes import c_int, c_uint32, c_uint64, memmove
from typing import Any

from tests.virtual_gpu import executor
from tests.virtual_gpu.cuda.abi import Refusal, require
from tests.virtual_gpu.cuda.devices import driver_gpu

_COMMON = "void *, int, int, void *, void *, void *"
SIGNATURES = {
    "cuDriverGetVersion": "int (int *)",
    "cuTensorMapEncodeTiled": f"int ({_COMMON}, void *, void *, int, int, int, int)",
    "cuTensorMapEncodeIm2col": f"int ({_COMMON}, void *, void *, int, int, void *, int, int, int, int)",
}


def _read(kind: Any, address: int, count: int) -> list[int]:
    return list((kind * count).from_address(address))


def _encode(
    encode: Callable[..., bytes], out: int, kind: int, rank: int, address: int, sizes: int, strides: int, *rest: object
) -> None:
    driver_gpu()
    require(out % 64 == 0, "InvalidValue", "a tensor map must be aligned to 64 bytes")
    try:
        found = encode(kind, rank, address, _read(c_uint64, sizes, rank), _read(c_uint64, strides, rank - 1), *rest)
    except executor.PtxError as error:
        raise Refusal("InvalidValue", str(error)) from None
    memmove(out, found, len(found))


def cuTensorMapEncodeTiled(*given: int) -> None:
    box, steps = (_read(c_uint32, address, given[2]) for address in given[6:8])
    _encode(executor.encode_tiled, *given[:6], box, steps, *given[8:])


def cuTensorMapEncodeIm2col(*given: int) -> None:
    corners = (_read(c_int, address, given[2] - 2) for address in given[6:8])
    _encode(
        executor.encode_im2col, *given[:6], *corners, *given[8:10], _read(c_uint32, given[10], given[2]), *given[11:]
    )
