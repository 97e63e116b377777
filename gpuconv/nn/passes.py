"""The forward and backward passes through a chain of layers.

Whatever does not reach the caller is a temporary, which a CUDA graph being captured owns.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import NamedTuple, Protocol

from gpuconv.geometry.dtypes import Array
from gpuconv.nn.arrays import result_reshaped, temporaries

Forward = Callable[[Array], Array]


class Differentiable(Protocol):
    """What the passes need of a single layer."""

    def _forward(self, x: Array) -> Array: ...
    def _input_gradient(self, x: Array, grad: Array) -> Array: ...
    def _parameter_gradients(self, x: Array, grad: Array) -> dict[str, Array]: ...
    def _fused_with(self, following: object) -> Forward | None: ...


class Step(NamedTuple):
    prefix: str
    leaf: Differentiable
    forward: Forward
    activation: Differentiable | None = None  # fused into `forward`; its gradient can be had from its output


def fused(leaves: Sequence[tuple[str, Differentiable]]) -> list[Step]:
    steps: list[Step] = []
    for prefix, leaf in leaves:
        both = steps[-1].leaf._fused_with(leaf) if steps and not steps[-1].activation else None
        if both:
            steps[-1] = steps[-1]._replace(forward=both, activation=leaf)
        else:
            steps.append(Step(prefix, leaf, leaf._forward))
    return steps


def forward(steps: Sequence[Step], x: Array) -> Array:
    if not steps:
        return result_reshaped(x, x.shape)
    with temporaries():
        for step in steps[:-1]:
            x = step.forward(x)
    return steps[-1].forward(x)


def backward(steps: Sequence[Step], x: Array, grad: Array) -> tuple[Array, dict[str, Array]]:
    if not steps:
        return forward(steps, grad), {}
    values = [x]
    with temporaries():
        for step in steps[:-1]:
            values.append(step.forward(values[-1]))
        y = steps[-1].forward(values[-1]) if steps[-1].activation else None
    gradients: dict[str, Array] = {}
    for prefix, leaf, _, activation in reversed(steps):
        x = values.pop()
        if activation:
            with temporaries():
                grad = activation._input_gradient(y, grad)
        gradients |= {prefix + name: value for name, value in leaf._parameter_gradients(x, grad).items()}
        with temporaries() if values else nullcontext():
            y, grad = x, leaf._input_gradient(x, grad)
    return grad, gradients
