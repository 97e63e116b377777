"""Carries out a prepared call: stages its inputs, allocates its results, launches, and delivers."""

from collections.abc import Callable, Sequence

import numpy as np

from gpuconv.dispatch import loading
from gpuconv.dispatch.prepare import Prepared
from gpuconv.dispatch.settings import settings
from gpuconv.geometry.boxes import slowest_first
from gpuconv.geometry.dtypes import Array, DType
from gpuconv.geometry.window import Shape
from gpuconv.gpu.runtime.gpu_status import runtime, warn_of_fallback
from gpuconv.gpu.tensor_map import TensorMapRefused


def _staged(array: Array, to_gpu: bool) -> Array:
    if not to_gpu:
        return runtime().download(array)
    if type(array) is np.ndarray:
        return runtime().upload(array)
    order, undo = slowest_first(array.strides)
    aligned = runtime().transient(tuple(array.shape[axis] for axis in order), array.dtype).transpose(*undo)
    runtime().copy(aligned, array)
    return aligned


def _with_staged(prepared: Prepared, arrays: Sequence[Array]) -> list[Array]:
    to_gpu = prepared.device is not None
    return [_staged(array, to_gpu) if i in prepared.staged else array for i, array in enumerate(arrays)]


def _stand_ins(prepared: Prepared, count: int) -> list[Array]:
    """Scratch for the leading results, whose targets cannot be written directly."""
    empty = np.empty if prepared.device is None else runtime().transient
    return [result.allocate(empty) for result in prepared.call.results[:count]]


def _delivered(results: list[Array], to_gpu: bool, targets: Sequence[Array]) -> list[Array]:
    if to_gpu == (type(results[0]) is np.ndarray):
        results = [_staged(result, to_gpu) for result in results]
    for target, result in zip(targets, results):
        (runtime().copy if to_gpu else np.copyto)(target, result)
    return [*targets, *results[len(targets) :]]


def execute(prepared: Prepared, arrays: Sequence[Array], targets: Sequence[Array] = ()) -> list[Array]:
    """The results, on the first array's side. `targets` receive the leading ones; the others are allocated."""
    wanted, on_gpu = prepared.call.results, prepared.device is not None
    empty: Callable[[Shape, DType], Array] = np.empty
    if on_gpu or prepared.gpu is not None:
        gpus = runtime()
        if prepared.gpu is not None and prepared.gpu != gpus.current():
            with gpus.using(prepared.gpu):
                return execute(prepared, arrays, targets)
        if on_gpu:
            empty = gpus.transient if settings.get().transient else gpus.empty
    if prepared.fallback:
        warn_of_fallback(prepared.fallback)
    if prepared.staged:
        arrays = _with_staged(prepared, arrays)
    results = [*targets] if prepared.writes_directly else _stand_ins(prepared, len(targets))
    for result in wanted[len(results) :]:
        results.append(result.allocate(empty))
    try:
        (prepared.launch or loading.load(prepared))(*arrays, *results)
    except TensorMapRefused as refusal:  # a TMA descriptor holds an address, so this cannot be known sooner
        loading.probation.drop(str(refusal))
        loading.load(prepared)(*arrays, *results)
    return results if prepared.writes_directly else _delivered(results, prepared.returns_to_gpu, targets)
