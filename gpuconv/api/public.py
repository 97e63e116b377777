"""Makes public functions of signatures.

A signature's body only sorts its arguments into (arrays, options, out, backend). The public function runs that as a
`Request`, and its attribute `request` takes the same arguments and gives the request without running it.
"""

from collections.abc import Callable
from functools import wraps
from inspect import getdoc
from typing import Any, TypeVar

from gpuconv.arguments.call import Call, Operation, Request
from gpuconv.dispatch.run import run

Function = TypeVar("Function", bound=Callable[..., Any])


def _function(operation: Operation, signature: Any) -> Any:
    @wraps(signature)
    def function(*args: Any, **kwargs: Any) -> Any:
        return run(Request(operation, *signature(*args, **kwargs)))

    def request(*args: Any, **kwargs: Any) -> Request:
        return Request(operation, *signature(*args, **kwargs))

    function.__name__ = function.__qualname__ = operation.name
    function.__module__ = "gpuconv"  # so that a pickle names it by its public name
    vars(function).update(operation=operation, request=request)
    return function


def public(check: Callable[..., Call], *arrays: str) -> Callable[[Function], Function]:
    """`arrays` are the names of the signature's arrays, in the order in which `check` takes their specs."""
    return lambda signature: _function(Operation(signature.__name__, None, arrays, check), signature)


def with_rank(function: Function, rank: int) -> Function:
    """The name that ends in 1d, 2d or 3d."""
    operation, signature = vars(function)["operation"], vars(function)["__wrapped__"]
    ranked = _function(operation._replace(name=f"{operation.name}{rank}d", rank=rank), signature)
    ranked.__doc__ = (
        f"{getdoc(function)}\n\nThis is `{operation.name}` for {rank}-D data. x may lack its batch axis,\n"
        "or its batch and channel axes, and the result then does too."
    )
    return ranked
