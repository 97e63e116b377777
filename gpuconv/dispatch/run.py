"""The one way in for every public function. A warm call is one lookup, one allocation and its launches."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import UUID, uuid4

import numpy as np

from gpuconv.arguments.call import Request, Spec
from gpuconv.arguments.options import cache_key
from gpuconv.dispatch.execute import execute
from gpuconv.dispatch.isolation import isolated
from gpuconv.dispatch.loading import remembered
from gpuconv.dispatch.overlap import is_private, may_overlap, overlaps_on_gpu
from gpuconv.dispatch.prepare import Prepared, prepare
from gpuconv.dispatch.settings import Backend, changed, choose_backend, settings
from gpuconv.dispatch.weights import narrow_for_upload
from gpuconv.geometry.dtypes import Array
from gpuconv.gpu.runtime import gpu_status
from gpuconv.interop.adapters import adapter, tensor_adapter, untraced
from gpuconv.interop.adoption import adopt, adopt_all
from gpuconv.interop.kinds import is_dask_array, is_foreign, is_tensor
from gpuconv.interop.streams import in_order

RawSpecs = tuple[Any, ...]  # for each input and then `out`, None or a `Spec` as a plain tuple, which is quicker
_GPU_FIELD = Spec._fields.index("gpu")
_AUTO, _GPU, _NUMPY = Backend.auto, Backend.gpu, np.ndarray  # looked up once
_PROCESS = uuid4()
_NOTHING = nullcontext()


def run(request: Request) -> Any:
    if raw_specs := raw_specs_of(request):
        prepared = prepare_cached(request, raw_specs)
        results = execute(prepared, request.arrays, () if request.out is None else (request.out,))
    elif request.out is None and is_tensor(request.arrays[0]) and _are_ordinary(request.arrays):
        return run_on_tensors(request)
    elif any(map(is_dask_array, request.arrays)):
        return dask_graph(request).result()
    else:
        results = untraced(_run_adopted, request.arrays[0])(request)
    return results[0] if len(results) == 1 else tuple(results)


def raw_specs_of(request: Request) -> RawSpecs:
    """Empty unless all are NumPy or CuPy arrays."""
    found: list[Any] = []
    status = gpu_status.found
    gpu_array: Any = status.runtime.array_type if status and status.runtime else ()
    for a in (*request.arrays, request.out):
        if a is None:
            found.append(None)
        elif type(a) is _NUMPY:
            found.append((a.shape, a.strides, a.dtype, None))
        elif isinstance(a, gpu_array):
            found.append((a.shape, a.strides, a.dtype, (data := a.data).device_id, data.ptr & 15))
        else:
            return ()
    return tuple(found)


def prepare_cached(request: Request, raw_specs: RawSpecs) -> Prepared:
    """Picks the backend for a call on NumPy and CuPy arrays, and prepares the call unless one like it has been."""
    current, gpu, status = settings.get(), raw_specs[0] and raw_specs[0][_GPU_FIELD], None
    backend = choose_backend(request.backend, current)
    if backend is _GPU or (gpu is not None and backend is _AUTO):
        status = gpu_status.found or gpu_status.find()
        if not status.unavailable:
            if gpu is None:
                gpu = gpu_status.runtime().current()
            if raw_specs[1] and raw_specs[1][_GPU_FIELD] is None and "weight" in request.operation.arrays:
                narrow_for_upload(request)
                raw_specs = raw_specs_of(request)
    options = cache_key(request.options)
    slot = remembered((request.operation.name, options, request.list_weight, raw_specs, status, gpu, current.tuning))
    if not slot:
        slot[False] = _prepare(request, raw_specs, status, overlapping=False)
    if request.out is None or not _out_overlaps(request, slot[False]):
        return slot[False]
    if True not in slot:
        slot[True] = _prepare(request, raw_specs, status, overlapping=True)
    return slot[True]


def _prepare(request: Request, raw_specs: RawSpecs, status: gpu_status.Status | None, overlapping: bool) -> Prepared:
    *inputs, out = specs = [raw and Spec(*raw) for raw in raw_specs]
    device = None
    if status and status.runtime and not status.unavailable:
        gpu = next((spec.gpu for spec in specs if spec and spec.gpu is not None), None)
        with _NOTHING if gpu is None else status.runtime.using(gpu):
            device = status.runtime.device()
    prepared = prepare(request, inputs, out, device, overlapping=overlapping)
    prepared.fallback = status.unavailable if status else None
    return prepared


def _out_overlaps(request: Request, prepared: Prepared) -> bool:
    out = request.out
    if type(out) is not np.ndarray:
        return prepared.writes_directly and overlaps_on_gpu(out, request.arrays, prepared.extents)
    if not out.flags.writeable:
        raise ValueError("out is read-only; pass a writable array")
    on_host = [array for array in request.arrays if type(array) is np.ndarray]
    return prepared.writes_directly and may_overlap(out, on_host, request.private_out)


def _are_ordinary(arrays: Sequence[Array]) -> bool:
    tensors = tensor_adapter()
    return tensors.are_ordinary(arrays) and not tensors.needs_gradient(arrays)


def run_on_tensors(request: Request) -> Any:
    """What `_run_adopted` does, without the checks and the ordering of streams that ordinary tensors do not need."""
    tensors, names, given = tensor_adapter(), request.operation.arrays, request.arrays
    first, view, views, results, targets = given[0], tensors.view, [], [], []
    with _NOTHING if first.is_cpu else tensors.on_its_stream(names[0], first):
        for name, tensor in zip(names, given):
            views.append(None if tensor is None else view(name, tensor))
        adopted = Request(request.operation, views, request.options, None, request.backend)
        prepared = prepare_cached(adopted, raw_specs_of(adopted))
        for result in prepared.call.results:
            results.append(made := tensors.allocate(result, first))
            targets.append(view("out", made))
        execute(prepared, adopted.arrays, targets)
    return results[0] if len(results) == 1 else tuple(results)


def _run_adopted(request: Request) -> list[Array]:
    """Runs on views of another library's arrays, and gives results of the first array's kind."""
    first, given = request.arrays[0], [] if request.out is None else [request.out]
    with in_order((*request.operation.arrays, "out"), (*request.arrays, request.out)):
        adopted = adopt_all(request)
        adopted.private_out = bool(given) and is_private(request.out)
        prepared = prepare_cached(adopted, raw_specs_of(adopted))
        targets, owner = [adopted.out] * len(given), adapter(first) if is_foreign(first) else None
        for result in prepared.call.results[len(given) :]:
            if owner and (made := owner.allocate(result, first)) is not None:
                given.append(made)
                targets.append(adopt("out", made))
        rest = execute(prepared, adopted.arrays, targets)[len(given) :]
        return given + [owner.give_back(result, first) if owner else result for result in rest]


@isolated
def _run_block(tuning: bool, chosen: tuple[UUID, int] | None, request: Request) -> Array:
    """`chosen` is the process that made the graph and its current GPU, whose index means nothing in another process."""
    on_gpu = gpu_status.runtime().using(chosen[1]) if chosen and chosen[0] == _PROCESS else nullcontext()
    with changed(tuning=tuning), on_gpu:
        return run(request)


def dask_graph(request: Request) -> Any:
    """Its tasks keep the settings of this moment, wherever and whenever they run."""
    from gpuconv.interop.dask.graph import Graph

    current = settings.get()
    request = replace(request, backend=choose_backend(request.backend, current))
    # Dask's threads start on GPU 0. Only a process that has imported CuPy can have chosen another.
    may_have_chosen = request.backend is _GPU and "cupy" in sys.modules and gpu_status.gpu_available()
    gpu = gpu_status.runtime().current() if may_have_chosen else 0
    return Graph(request, partial(_run_block, current.tuning, (_PROCESS, gpu) if gpu else None))
