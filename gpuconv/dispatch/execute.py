"""Carries out a prepared call: stages its inputs, allocates its results, launches, and delivers."""

from collections.abc import Sequence

import numpy as np

from gpuconv.dispatch import loading
from gpuconv.dispatch.prepare import Prepared
from gpuconv.dispatch.settings import settings
from gpuconv.geometry.boxes import slowest_first
from gpuconv.geometry.dtypes import Array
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


def _delivered(results: list[Array], to_gpu: bool, targets: Sequence[Array]) -> list[Array]:
    if to_gpu == (type(results[0]) is np.ndarray):
        results = [_staged(result, to_gpu) for result in results]
    for target, result in zip(targets, results):
        (runtime().copy if to_gpu else np.copyto)(target, result)
    return [*targets, *results[len(targets) :]]


def _execute(prepared: Prepared, arrays: Sequence[Array], targets: Sequence[Array]) -> list[Array]:
    wanted, on_gpu = prepared.call.results, prepared.device is not None
    if prepared.staged:
        arrays = [_staged(a, on_gpu) if i in prepared.staged else a for i, a in enumerate(arrays)]
    if prepared.in_place:
        results = [*targets]
    else:
        results = [result.allocate(runtime().transient if on_gpu else np.empty) for result in wanted[: len(targets)]]
    empty = np.empty if not on_gpu else runtime().transient if settings.get().transient else runtime().empty
    for result in wanted[len(results) :]:
        results.append(result.allocate(empty))
    try:
        (prepared.launch or loading.load(prepared))(*arrays, *results)
    except TensorMapRefused as refusal:  # a TMA descriptor holds an address, so this cannot be known sooner
        loading.probation.drop(str(refusal))
        loading.load(prepared)(*arrays, *results)
    return results if prepared.in_place else _delivered(results, prepared.returns_to_gpu, targets)


def execute(prepared: Prepared, arrays: Sequence[Array], targets: Sequence[Array] = ()) -> list[Array]:
    """The results, on the first array's side. `targets` receive the leading ones; the others are allocated."""
    if prepared.fallback:
        warn_of_fallback(prepared.fallback)
    if prepared.gpu is None or prepared.gpu == runtime().current():
        return _execute(prepared, arrays, targets)
    with runtime().using(prepared.gpu):
        return _execute(prepared, arrays, targets)
