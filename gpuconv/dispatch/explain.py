"""Says what a call would do, without doing it."""

import reprlib
from collections.abc import Callable
from itertools import groupby
from typing import Any

from gpuconv.dispatch.isolation import isolated
from gpuconv.dispatch.settings import changed
from gpuconv.gpu.device import Device
from gpuconv.gpu.plan import Plan


class Explanation(BaseException):
    """Stops a call at the point where its work would start. Not an error, so `except Exception` lets it by."""


def describe_plan(name: str, device: Device, plan: Plan) -> str:
    lines = [
        f"{name}: backend gpu ({device.name}, sm_{device.arch}), algorithm {plan.algorithm}",
        f"plan: {plan.label}",
    ]
    for (kernel, blocks, threads), same in groupby(plan.launches, lambda x: (x.kernel.name, x.blocks, x.threads)):
        count = len(list(same))
        lines.append(f"kernel {kernel}.cu: {blocks} blocks of {threads} threads" + f", {count} times" * (count > 1))
    return "\n".join([*lines, f"scratch: {sum(plan.scratch.values())} bytes"])


@isolated
def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> str:
    """The backend, algorithm and kernels that `function(*args, **kwargs)` would use."""
    try:
        with changed(explaining=True):
            if callable(function):
                function(*args, **kwargs)
    except Explanation as explanation:
        return str(explanation)
    raise TypeError(
        f"function must be a gpuconv operation, not {reprlib.repr(function)}; call explain(gpuconv.conv2d, x, weight)"
    )
