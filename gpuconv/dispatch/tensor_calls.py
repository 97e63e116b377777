"""A call on ordinary tensors, without the checks and the ordering of streams that other libraries' arrays need."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

from gpuconv.arguments.call import Request, Spec
from gpuconv.arguments.options import cache_key
from gpuconv.dispatch.execute import execute
from gpuconv.dispatch.foreign_calls import run_adopted
from gpuconv.dispatch.loading import remembered
from gpuconv.dispatch.lookup import prepare_cached, raw_specs_of
from gpuconv.dispatch.settings import Backend, choose_backend, settings
from gpuconv.gpu.runtime import gpu_status
from gpuconv.interop.ordinary_tensors import layouts_of, on_its_stream, spec_of, viewer
from gpuconv.interop.tensors import allocator, needs_gradient

_GPU = Backend.gpu


class _WarmCall:
    """Holds all that follows from the request and the tensors' layouts."""

    def __init__(self, request: Request, tensors: Sequence[Any]) -> None:
        named = zip(request.operation.arrays, tensors)
        self._viewers = [None if tensor is None else viewer(name, spec_of(name, tensor)) for name, tensor in named]
        adopted = replace(request, arrays=self._views(tensors))
        self._prepared = prepared = prepare_cached(adopted, raw_specs_of(adopted))
        self._results = [
            (allocator(each, tensors[0]), viewer("out", Spec(each.shape, each.strides, each.dtype, prepared.gpu)))
            for each in prepared.call.results
        ]

    def _views(self, tensors: Sequence[Any]) -> list[Any]:
        return [view and view(tensor.data_ptr()) for view, tensor in zip(self._viewers, tensors)]

    def __call__(self, tensors: Sequence[Any]) -> Any:
        results, targets = [], []
        for empty, view in self._results:
            results.append(result := empty())
            targets.append(view(result.data_ptr()))
        execute(self._prepared, self._views(tensors), targets)
        return result if len(results) == 1 else tuple(results)


def _run(request: Request, tensors: Sequence[Any], key: Hashable) -> Any:
    slot = remembered(key)
    if not slot:
        slot[False] = _WarmCall(request, tensors)
    return slot[False](tensors)


def run_ordinary(request: Request, identity: Hashable, tensors: Sequence[Any]) -> Any:
    """`identity` stands for the request's operation and options, and the tensors' layouts."""
    current, first = settings.get(), tensors[0]
    backend = choose_backend(request.backend, current)
    key = identity, backend, current.tuning, gpu_status.found
    if not first.is_cpu:
        return on_its_stream(request.operation.arrays[0], first, _run, request, tensors, key)
    if backend is _GPU and gpu_status.gpu_available():  # what is uploaded, and where to, is not in the key
        return run_adopted(replace(request, arrays=tensors))
    return _run(request, tensors, key)


def run_if_ordinary(request: Request) -> Any:
    """None if it is not."""
    tensors = request.arrays
    if (layouts := layouts_of(tensors)) is None or needs_gradient(tensors):
        return None
    return run_ordinary(request, (request.operation.name, cache_key(request.options), layouts), tensors)
