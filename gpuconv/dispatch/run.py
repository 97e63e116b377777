"""The one way in for every public function. A warm call is one lookup, one allocation and its launches."""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any
from uuid import UUID, uuid4

from gpuconv.arguments.call import Request
from gpuconv.dispatch.execute import execute
from gpuconv.dispatch.foreign_calls import run_adopted
from gpuconv.dispatch.isolation import isolated
from gpuconv.dispatch.lookup import prepare_cached, raw_specs_of
from gpuconv.dispatch.settings import Backend, changed, choose_backend, settings
from gpuconv.geometry.dtypes import Array
from gpuconv.gpu.runtime import gpu_status
from gpuconv.interop.adapters import untraced
from gpuconv.interop.kinds import is_dask_array, is_tensor

_PROCESS = uuid4()
_tensor_calls: ModuleType | None = None  # it imports PyTorch; kept, since an import statement costs a microsecond


def run(request: Request) -> Any:
    if raw_specs := raw_specs_of(request):
        prepared = prepare_cached(request, raw_specs)
        results = execute(prepared, request.arrays, () if request.out is None else (request.out,))
        return results[0] if len(results) == 1 else tuple(results)
    if request.out is None and is_tensor(request.arrays[0]) and (found := _run_if_ordinary(request)) is not None:
        return found
    if any(map(is_dask_array, request.arrays)):
        return dask_graph(request).result()
    return untraced(run_adopted, request.arrays[0])(request)


def _run_if_ordinary(request: Request) -> Any:
    global _tensor_calls
    if _tensor_calls is None:
        from gpuconv.dispatch import tensor_calls

        _tensor_calls = tensor_calls
    return _tensor_calls.run_if_ordinary(request)


@isolated
def _run_block(task: Callable[[Any], Array], tuning: bool, chosen: tuple[UUID, int] | None, block: Any) -> Array:
    """`chosen` is the process that made the graph and its current GPU, whose index means nothing in another process."""
    on_gpu = gpu_status.runtime().using(chosen[1]) if chosen and chosen[0] == _PROCESS else nullcontext()
    with changed(tuning=tuning), on_gpu:
        return task(block)


def deferred(task: Callable[[Any], Array], backend: Backend) -> Callable[[Any], Array]:
    """The task with the settings of this moment, wherever and whenever it runs."""
    # Dask's threads start on GPU 0. Only a process that has imported CuPy can have chosen another.
    may_have_chosen = backend is Backend.gpu and "cupy" in sys.modules and gpu_status.gpu_available()
    gpu = gpu_status.runtime().current() if may_have_chosen else 0
    return partial(_run_block, task, settings.get().tuning, (_PROCESS, gpu) if gpu else None)


def dask_graph(request: Request) -> Any:
    from gpuconv.interop.dask.graph import Graph

    request = replace(request, backend=choose_backend(request.backend, settings.get()))
    return Graph(request, deferred(run, request.backend))
