"""What every layer offers, written once in terms of the single layers that it is made of."""

import re
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any, ClassVar, NamedTuple, Self, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from gpuconv.arguments.call import Call, Spec
from gpuconv.arguments.layout import expect_shape
from gpuconv.arguments.normalisation import choice, whole_shape
from gpuconv.dispatch.explain import request_of
from gpuconv.dispatch.isolation import isolated
from gpuconv.dispatch.settings import Backend
from gpuconv.geometry.dtypes import FLOAT32, Array
from gpuconv.geometry.problems import Problem
from gpuconv.geometry.window import Shape
from gpuconv.interop.adapters import untraced
from gpuconv.interop.kinds import is_dask_array, on_device
from gpuconv.nn import passes, state
from gpuconv.nn.copying import LayoutKeeper
from gpuconv.nn.placement import beside, fit_for, gpu_is_usable, run_placed, stays_put

# Replaces the functions' advice to pass channels_last, which layers do not take.
_CHANNELS_FIRST = "layers take (N, C, *spatial), which np.moveaxis(x, -1, 1) makes of a batch with its channels last"


class Trace(NamedTuple):
    """What a layer would do to an input of some shape."""

    shape: Shape
    multiply_adds: int = 0
    problem: Problem | None = None  # of a layer that slides a window


def checked(function: Callable[..., Array], shapes: Sequence[Shape], **options: Any) -> Call:
    """Runs a gpuconv function's own checks, for leading arrays of these shapes."""
    request = request_of(function, *[None] * len(shapes), **options)
    specs: list[Spec | None] = [Spec(shape, (0,) * len(shape), FLOAT32) for shape in shapes]
    return request.check(specs + [None] * (len(request.arrays) - len(specs)))


class Layer:
    """A function of one array, with parameters and a backward pass. Activations are (N, C, *spatial)."""

    _accepted: Shape | None = None  # the last input shape that passed the checks

    def _leaves(self) -> Sequence[tuple[str, "Leaf"]]:
        """The single layers in order, each with the prefix of its parameters' names."""
        raise NotImplementedError

    def _steps(self) -> Sequence[passes.Step]:
        return passes.fused(self._leaves())

    @isolated
    def __call__(self, x: Array) -> Array:
        """The result is the same kind of array as x, on the same side."""
        steps = self._steps()
        if stays_put(x):
            self._check_input(x.shape)
            return passes.forward(steps, x)
        parameters = (array for _, leaf in self._leaves() for array in leaf._own().values())
        if is_dask_array(x):
            self._check_input(x.shape)
            with beside(parameters):
                return passes.forward(steps, x)
        return untraced(run_placed, x)(lambda x: [passes.forward(steps, x)], self._check_input, {"x": x}, parameters)[0]

    @isolated
    def backward(self, x: Array, grad: Array) -> tuple[Array, dict[str, Array]]:
        """Given the gradient with respect to `layer(x)`, those with respect to x and to each parameter, by name.

        Layers keep no activations, so this repeats as much of the forward pass as it needs.
        """
        if is_dask_array(x) or is_dask_array(grad):
            raise TypeError("backward does not take Dask arrays; call x.compute() and grad.compute() first")
        parameters = self.parameters()

        def check(x_shape: Shape, grad_shape: Shape) -> None:
            expect_shape("grad", grad_shape, self.output_shape(x_shape), "the forward result's shape")

        def work(x: Array, grad: Array) -> list[Array]:
            grad_x, gradients = passes.backward(self._steps(), x, grad)
            return [grad_x, *(gradients[name] for name in parameters)]

        grad_x, *gradients = untraced(run_placed, x)(work, check, {"x": x, "grad": grad}, parameters.values())
        return grad_x, dict(zip(parameters, map(fit_for, parameters.values(), gradients)))

    def _check_input(self, shape: Shape) -> None:
        if shape != self._accepted:
            self._traces(shape)
            self._accepted = shape

    def _traces(self, shape: Shape) -> list[Trace]:
        traces: list[Trace] = []
        for prefix, leaf in self._leaves():
            try:
                if not traces:
                    leaf._refuse_ambiguous(shape)
                traces.append(leaf._trace(shape))
            except ValueError as error:
                which = f"layer {prefix[:-1]}, {leaf!r}," if prefix else repr(leaf)
                cause = re.sub("(?<=; )[^;]*channels_last.*", _CHANNELS_FIRST, str(error))
                raise ValueError(f"{which} cannot take an input of shape {shape}: {cause}") from None
            shape = traces[-1].shape
        return traces

    def output_shape(self, input_shape: Sequence[SupportsIndex]) -> Shape:
        """The shape of the result, or a ValueError that names the first layer that cannot take its input."""
        shape = whole_shape("input_shape", input_shape)
        traces = self._traces(shape)
        return traces[-1].shape if traces else shape

    def parameters(self) -> dict[str, Array]:
        """The layer's own arrays, on the host or the GPU, for updating in place."""
        return {prefix + name: array for prefix, leaf in self._leaves() for name, array in leaf._own().items()}

    @property
    def num_parameters(self) -> int:
        """A layer that occurs twice counts once."""
        return sum({id(array): prod(array.shape) for array in self.parameters().values()}.values())

    def to(self, backend: str | None = None, dtype: DTypeLike | None = None) -> Self:
        """Moves the parameters to "cpu" or the current "gpu" and casts them, in place. None leaves either as it is."""
        side = Backend.auto if backend is None else choice("backend", backend, Backend)
        wanted = None if dtype is None else state.parameter_dtype(dtype)
        for name, array in self.parameters().items():
            state.refuse_lossy_cast(name, array.dtype, wanted or array.dtype)
        to_gpu = None if side is Backend.auto else side is Backend.gpu and gpu_is_usable()
        owned = {(leaf, name): array for _, leaf in self._leaves() for name, array in leaf._own().items()}
        # All are converted before any is replaced, so that an error changes nothing. Tied parameters stay tied.
        distinct = {id(array): array for array in owned.values()}
        converted = {key: state.converted(array, to_gpu, wanted) for key, array in distinct.items()}
        for (leaf, name), array in owned.items():
            setattr(leaf, name, converted[id(array)])
        return self

    def state_dict(self) -> dict[str, np.ndarray]:
        """NumPy copies of the parameters, under PyTorch's names."""
        return {name: state.snapshot(array) for name, array in self.parameters().items()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Copies values in, cast to the layer's dtype. A wrong key or shape is an error that changes nothing."""
        state.load(self.parameters(), state_dict)


class Leaf(Layer):
    """A single layer. Its methods get arrays that are checked and on the side where the work runs."""

    _shown: ClassVar[Mapping[str, Any]] = {}  # the attributes in its repr, with the defaults that are left out

    def _leaves(self) -> Sequence[tuple[str, "Leaf"]]:
        return [("", self)]

    def _own(self) -> dict[str, Array]:
        return {}

    def _refuse_ambiguous(self, shape: Shape) -> None:
        """Checks the caller's own input, whose axes no earlier layer vouches for."""

    def _trace(self, shape: Shape) -> Trace:
        raise NotImplementedError

    def _forward(self, x: Array) -> Array:
        raise NotImplementedError

    def _input_gradient(self, x: Array, grad: Array) -> Array:
        raise NotImplementedError

    def _parameter_gradients(self, x: Array, grad: Array) -> dict[str, Array]:
        return {}

    def _fused_with(self, following: object) -> passes.Forward | None:
        """A function that does the work of this layer and the next in one call, if there is one."""
        return None

    def __getstate__(self) -> dict[str, Any]:
        on_gpu = {name: LayoutKeeper.of(array) for name, array in self._own().items() if on_device(array)}
        return vars(self) | on_gpu

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def _arguments(self) -> list[str]:
        values = {name: getattr(self, name) for name in self._shown}
        return [
            repr(value) if self._shown[name] is ... else f"{name}={value!r}"
            for name, value in values.items()
            if not np.array_equal(np.array(value, object), self._shown[name])
        ]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self._arguments())})"
