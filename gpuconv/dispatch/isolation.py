"""Keeps a call's temporary settings, NumPy's and ours, from outliving it."""

from collections.abc import Callable
from contextvars import copy_context
from functools import wraps
from typing import ParamSpec, TypeVar

import numpy as np

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")


def isolated(function: Callable[Parameters, Returned]) -> Callable[Parameters, Returned]:
    """Runs in a copy of the context, since KeyboardInterrupt can land before a `with` block undoes its change."""

    @wraps(function)
    def run(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Returned:
        return copy_context().run(function, *args, **kwargs)

    return run


def quiet(function: Callable[Parameters, Returned]) -> Callable[Parameters, Returned]:
    """NaN, infinity and underflow are values like any other in this function, as they are on the GPU."""
    return isolated(np.errstate(all="ignore")(function))
