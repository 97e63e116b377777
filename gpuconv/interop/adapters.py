"""Arrays other than NumPy's and CuPy's: in without a copy, and back as the same kind where that can be made."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from gpuconv.interop import cuda_interface, dlpack
from gpuconv.interop.kinds import is_tensor


def adapter(value: Any) -> ModuleType:
    """The module whose `gpu_of`, `stream_of`, `share` and `allocate` suit this array.

    Where `allocate` gives None, the module has `give_back`, which converts a finished result.
    """
    if is_tensor(value):
        from gpuconv.interop import tensors

        return tensors
    return dlpack if hasattr(value, "__dlpack__") else cuda_interface


def untraced(function: Callable[..., Any], first: Any) -> Callable[..., Any]:
    """`function`, hidden from torch.compile if its first array is a tensor."""
    return adapter(first).untraced(function) if is_tensor(first) else function
