"""Makes the names that end in 1d, 2d and 3d."""

from collections.abc import Callable
from functools import wraps
from inspect import getdoc
from typing import Any, TypeVar, cast

from gpuconv.dispatch.run import Pinned

Function = TypeVar("Function", bound=Callable[..., Any])


def with_rank(function: Function, rank: int) -> Function:
    @wraps(function)
    def pinned(x: Any, *args: Any, **kwargs: Any) -> Any:
        return function(Pinned((x, rank)), *args, **kwargs)

    pinned.__name__ = pinned.__qualname__ = f"{function.__name__}{rank}d"
    pinned.__doc__ = (
        f"{getdoc(function)}\n\nThis is `{function.__name__}` for {rank}-D data. x may lack its batch axis,\n"
        "or its batch and channel axes, and the result then does too."
    )
    return cast(Function, pinned)
