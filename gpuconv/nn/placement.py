"""Moves a layer's inputs to the side it runs on, once, and its results back as the caller's kind of array."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, SupportsIndex

import numpy as np

from gpuconv.arguments.checks import check_one_gpu
from gpuconv.arguments.layout import Layout
from gpuconv.dispatch.settings import Backend, changed, choose_backend, settings
from gpuconv.geometry.dtypes import Array
from gpuconv.gpu.runtime import gpu_status
from gpuconv.gpu.runtime.gpu_status import runtime
from gpuconv.interop.adapters import adapter
from gpuconv.interop.adoption import adopt, spec
from gpuconv.interop.kinds import gpu_of, is_foreign, is_tensor, on_device
from gpuconv.interop.streams import in_order


def gpu_is_usable() -> bool:
    """Warns of the fallback if it is not."""
    unavailable = gpu_status.find().unavailable
    if unavailable:
        gpu_status.warn_of_fallback(unavailable)
    return not unavailable


def moved(array: Array, to_gpu: bool) -> Array:
    if on_device(array) == to_gpu:
        return array
    return runtime().upload(array) if to_gpu else runtime().download(array)


def stays_put(x: Any) -> bool:
    """Whether x needs nothing of `run_placed`, which would cost more than the launch of a layer."""
    found, unavailable = gpu_status.found or (None, None)
    if found is None or unavailable or not on_device(x):
        return False
    ordinary = x.dtype.isnative and x.data.device_id == found.current()
    return ordinary and choose_backend(None, settings.get()) is not Backend.cpu


class HostGradient(np.ndarray):
    """A NumPy array that CuPy's arithmetic takes too, so that it can be subtracted from a parameter on the GPU."""

    def __cupy_get_ndarray__(self) -> Array:
        return runtime().upload(np.asarray(self))

    def __array_wrap__(self, array: np.ndarray, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else super().__array_wrap__(array, context)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)


def fit_for(parameter: Array, gradient: Array) -> Array:
    """A gradient that `parameter -= gradient` accepts."""
    return gradient.view(HostGradient) if type(gradient) is np.ndarray and on_device(parameter) else gradient


@contextmanager
def beside(parameters: Iterable[Array]) -> Iterator[None]:
    """With the "auto" backend, calls on Dask arrays in the block will run on the parameters' GPU, if they have one."""
    home = gpu_of(next(filter(on_device, parameters), None))
    backend = choose_backend(None, settings.get())
    if home is None or backend is Backend.cpu:
        yield
        return
    with runtime().using(home), changed(backend=Backend.gpu):
        yield


def _as_foreign(result: Array, like: Any) -> Any:
    owner, shape = adapter(like), result.shape
    omitted = 0 if len(shape) > 2 else 2  # a batch keeps its channels-last strides
    layout = Layout(len(shape) - 2 + omitted, omitted, channels_last=False)
    owned = owner.allocate(layout.result("y", shape, result.dtype, spec(result)), like)
    if owned is None:
        return owner.give_back(result, like)
    np.copyto(adopt("out", owned), result)
    return owned


def run_placed(
    work: Callable[..., Sequence[Array]],
    check: Callable[..., None],
    inputs: dict[str, Any],
    parameters: Iterable[Array],
) -> list[Any]:
    """Calls `check` with the inputs' shapes, then `work` with the inputs.

    With the "auto" backend, it runs on the GPU if the first input or any parameter is there.
    """
    first = next(iter(inputs.values()))
    names, resident = [*inputs, "the layer"], next(filter(on_device, parameters), None)
    with ExitStack() as stack:
        stack.enter_context(in_order(names, [*inputs.values(), resident]))
        arrays = [adopt(name, value) for name, value in inputs.items()]
        check(*(array.shape for array in arrays))
        home = gpu_of(resident)
        gpus = [*map(gpu_of, arrays), home]
        check_one_gpu(names, gpus)
        for name, array in zip(inputs, arrays):
            if not array.dtype.isnative and on_device(array):
                raise TypeError(f"{name} is a byte-swapped GPU array ({array.dtype}); upload it in native order")
        gpu = next((index for index in gpus if index is not None), None)
        if gpu is not None:
            stack.enter_context(runtime().using(gpu))
        current = settings.get()
        backend = choose_backend(None, current)
        wants_gpu = backend is Backend.gpu or (backend is Backend.auto and (gpus[0], home) != (None, None))
        use_gpu = wants_gpu and gpu_is_usable()
        transient = current.transient or is_tensor(first)  # results are then copied to torch's memory
        stack.enter_context(changed(backend=Backend.gpu if use_gpu else Backend.cpu, transient=transient))
        results = work(*(moved(array, use_gpu) for array in arrays))
        results = [moved(result, gpus[0] is not None) for result in results]
        return [_as_foreign(result, first) for result in results] if is_foreign(first) else results
