"""Python functions as C functions, and the tables of capsules in which cuda.bindings exports its own."""

import ctypes
import gc
import sys
import threading
import traceback
from collections.abc import Callable
from ctypes import CFUNCTYPE, c_int, c_uint, c_uint64, c_void_p, py_object, pythonapi
from typing import Any

from tests.virtual_gpu.cuda.abi import Refusal

_UNKNOWN_ERROR = 999
_name_of = ctypes.PYFUNCTYPE(c_void_p, py_object)(("PyCapsule_GetName", pythonapi))
_pointer_in = ctypes.PYFUNCTYPE(c_void_p, py_object, c_void_p)(("PyCapsule_GetPointer", pythonapi))
_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_void_p, c_void_p)(("PyCapsule_New", pythonapi))
_lock = threading.RLock()
_last = threading.local()


def _immortal(thing: Any) -> int:
    """Its address, good even while the interpreter shuts down."""
    pythonapi.Py_IncRef(py_object(thing))
    return ctypes.cast(thing, c_void_p).value or 0


def c_text(text: str) -> int:
    return _immortal(ctypes.create_string_buffer(text.encode()))


def _c_type(spelled: str) -> Any:
    if spelled == "unsigned int":
        return c_uint
    narrow = spelled.startswith(("int", "enum", "cudaError_t", "CUresult", "CUfunction_attribute"))
    return c_int if narrow and "*" not in spelled else c_uint64


def as_cuda_call(function: Callable[..., int | None]) -> Callable[..., int]:
    """One call at a time, with an error code in place of an exception."""
    ending = sys.is_finalizing

    def call(*arguments: int) -> int:
        if ending():
            return 0
        with _lock:
            collecting = gc.isenabled()
            gc.disable()  # a finaliser would call back in
            try:
                return function(*arguments) or 0
            except Refusal as refusal:
                _last.reason = str(refusal)
                return refusal.code
            except Exception as error:
                traceback.print_exc()
                _last.reason = f"a gap in the virtual GPU: {error!r}"
                return _UNKNOWN_ERROR
            finally:
                if collecting:
                    gc.enable()

    return call


def last_reason() -> int:
    """Why this thread's last call was refused, as a C string."""
    return c_text(getattr(_last, "reason", ""))


def _prototype(signature: str) -> Any:
    result, _, parameters = signature.removesuffix(")").partition("(")
    return CFUNCTYPE(_c_type(result), *(_c_type(spelled) for spelled in parameters.split(", ") if spelled != "void"))


def c_function(function: Callable[..., int], signature: str) -> int:
    """The address of a C function with this signature, as in "int (void *, int)"."""
    return _immortal(_prototype(signature)(function))


def _signature(capsule: Any) -> str:
    return ctypes.string_at(_name_of(capsule)).decode()


def exported(table: dict[str, Any], name: str) -> Callable[..., int]:
    capsule = table[name]
    return _prototype(_signature(capsule))(_pointer_in(capsule, _name_of(capsule)))


def replace(table: dict[str, Any], name: str, function: Callable[..., int]) -> None:
    old = table[name]
    pythonapi.Py_IncRef(py_object(old))  # it owns the signature's text
    table[name] = _capsule(c_function(function, _signature(old)), _name_of(old), None)
