"""DLPack arrays other than NumPy's and CuPy's."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from gpuconv.geometry.dtypes import Array


def is_foreign(value: Any) -> bool:
    return hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)


def stream_of(value: Any) -> AbstractContextManager[Any]:
    """Entered around a call whose first array is `value`."""
    return nullcontext()


def share(name: str, value: Any) -> Array:
    return np.from_dlpack(value)


def give_back(result: Array, like: Any) -> Any:
    return array_namespace(like).from_dlpack(result)
