"""Importing this puts the stand-in where CuPy, when it is imported next, looks for CUDA's functions."""

import ctypes
import os
from typing import Any

from cuda.bindings import cydriver, cyruntime, driver, runtime

from tests.support.disk_cache import ROOT
from tests.virtual_gpu.cuda import compiler, devices, events, graphs, launches, memory, streams, tensor_maps
from tests.virtual_gpu.cuda.abi import put_address
from tests.virtual_gpu.cuda.callbacks import as_cuda_call, c_function, c_text, last_reason, replace

_DRIVER = "libcuda.so.1"
_FUNCTIONS: dict[str, Any] = {
    **{
        name: function
        for module in (devices, events, graphs, launches, memory, streams, tensor_maps)
        for name, function in vars(module).items()
    },
    "cudaGetLastError": lambda: 0,
    "cudaGetErrorName": lambda code: c_text(runtime.cudaError_t(code).name),
    "cudaGetErrorString": lambda code: last_reason(),
    "cuGetErrorName": lambda code, out: put_address(out, c_text(driver.CUresult(code).name)),
    "cuGetErrorString": lambda code, out: put_address(out, last_reason()),
}
_OPENED = tensor_maps.SIGNATURES | {"cuDevicePrimaryCtxGetState": "int (int, void *, void *)"}
_open_library = ctypes.CDLL.__init__


def _open(library: Any, name: str | None, *arguments: Any, **options: Any) -> None:
    """Opening the driver gives the stand-in's functions, without declared types, as the real library's are."""
    _open_library(library, None if name == _DRIVER else name, *arguments, **options)
    if name == _DRIVER:
        for symbol, signature in _OPENED.items():
            setattr(library, symbol, library._FuncPtr(c_function(as_cuda_call(_FUNCTIONS[symbol]), signature)))


for _table in (cyruntime.__pyx_capi__, cydriver.__pyx_capi__):
    for _name in _table.keys() & _FUNCTIONS.keys():
        replace(_table, _name, as_cuda_call(_FUNCTIONS[_name]))
for _name in compiler.TABLE.keys() & vars(compiler).keys():
    replace(compiler.TABLE, _name, getattr(compiler, _name))
ctypes.CDLL.__init__ = _open

os.environ["CUPY_CACHE_DIR"] = str(ROOT / "ptx")  # a real GPU must never find PTX where it expects machine code
os.environ["CUPY_ACCELERATORS"] = ""  # CUB comes as machine code, with a runtime of its own
