"""The one way in for every public function."""

from typing import Any

import numpy as np

from gpuconv.arguments.call import Operation, Request, freeze
from gpuconv.dispatch.on_device import run_on_device
from gpuconv.dispatch.on_host import run_plainly
from gpuconv.dispatch.routing import route
from gpuconv.dispatch.settings import Backend, choose_backend, settings
from gpuconv.gpu.runtime import gpu_status
from gpuconv.interop.kinds import is_dask_array


class Pinned(tuple[Any, int]):
    """A first array argument, with the rank that a suffixed name fixes."""

    __slots__ = ()


def run(operation: Operation, arrays: tuple[Any, ...], options: tuple[Any, ...], out: Any, backend: Any) -> Any:
    first, rank = arrays[0], None
    if type(first) is Pinned:
        first, rank = first
        arrays = (first, *arrays[1:])
    request = Request(operation, rank, freeze(options))
    current = settings.get()
    chosen = choose_backend(backend, current)
    runtime, obstacle = gpu_status.found or (None, None)
    if runtime and not obstacle and chosen is not Backend.cpu and _all_are(runtime.array_type, arrays, out):
        results = run_on_device(runtime, request, arrays, out, current)
    elif out is None and chosen is not Backend.gpu and not current.explaining and _all_are(np.ndarray, arrays, out):
        results = run_plainly(request, arrays)
    elif any(map(is_dask_array, arrays)):
        from gpuconv.interop.dask import run_chunked

        return run_chunked(request, arrays, out, chosen, current)
    else:
        results = route(request, arrays, out, chosen, current)
    return results[0] if len(results) == 1 else tuple(results)


def _all_are(kind: type, arrays: tuple[Any, ...], out: Any) -> bool:
    for array in arrays[:2]:
        if type(array) is not kind:
            return False
    for array in (*arrays[2:], out):  # noqa: SIM110  (a generator would cost a microsecond)
        if array is not None and type(array) is not kind:
            return False
    return True
