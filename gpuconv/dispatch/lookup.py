"""Finds a call on NumPy and CuPy arrays among those already prepared."""

from contextlib import nullcontext
from typing import Any

import numpy as np

from gpuconv.arguments.call import Request, Spec
from gpuconv.arguments.options import cache_key
from gpuconv.dispatch.loading import remembered
from gpuconv.dispatch.overlap import may_overlap, overlaps_on_gpu
from gpuconv.dispatch.prepare import Prepared, prepare
from gpuconv.dispatch.settings import Backend, choose_backend, settings
from gpuconv.dispatch.weights import narrow_for_upload
from gpuconv.gpu.runtime import gpu_status

RawSpecs = tuple[Any, ...]  # for each input and then `out`, None or a `Spec` as a plain tuple, which is quicker
_GPU_FIELD = Spec._fields.index("gpu")
_AUTO, _GPU, _NUMPY = Backend.auto, Backend.gpu, np.ndarray  # looked up once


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
        with nullcontext() if gpu is None else status.runtime.using(gpu):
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
