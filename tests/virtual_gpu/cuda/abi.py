"""What crosses the C boundary: error codes, output pointers and handles."""

import itertools
from ctypes import c_int, c_uint64
from typing import Any, TypeVar

from cuda.bindings import runtime

T = TypeVar("T")
_numbers = itertools.count(0x1000, 16)
_handles: dict[int, Any] = {}


class Refusal(Exception):
    """An error code, by the runtime's name for it, and the reason. The driver uses the same numbers."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(reason)
        self.code = int(getattr(runtime.cudaError_t, f"cudaError{name}"))


def require(condition: object, name: str, reason: str) -> None:
    if not condition:
        raise Refusal(name, reason)


def put_int(out: int, value: int) -> None:
    c_int.from_address(out).value = value


def put_address(out: int, value: int) -> None:
    c_uint64.from_address(out).value = value


def put_handle(out: int, thing: object) -> None:
    _handles[handle := next(_numbers)] = thing
    put_address(out, handle)


def find(handle: int, kind: type[T]) -> T:
    require(isinstance(_handles.get(handle), kind), "InvalidResourceHandle", f"{handle:#x} is no {kind.__name__}")
    return _handles[handle]


def destroy(handle: int) -> None:
    require(_handles.pop(handle, None), "InvalidResourceHandle", f"{handle:#x} was destroyed already")
