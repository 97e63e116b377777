"""Runs one test on NumPy and on a GPU, real or virtual.

The fixture `gpu` gives a `Gpu`, `each_card` one of each generation, and `target` a `Host` and then a `Gpu`:

    def test_a_layer(gpu):
        y = gpu.call(gpuconv.conv2d, x, w, stride=2)  # NumPy arrays in and out
        assert [kernel.name for kernel in gpu.launched] == ["direct"]
        for plan, y in gpu.each_plan(gpuconv.conv2d, x, w, where=lambda plan: "mma" in plan.label):
            assert np.array_equal(y, expected), plan.label

Arrays from `gpu.put` can also go straight into gpuconv's functions. The virtual card is an H100, and `gpu.on(T4)`
gives another.
"""

from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest

from gpuconv.dispatch.execute import execute
from gpuconv.dispatch.explain import request_of
from gpuconv.dispatch.loading import load_plan
from gpuconv.dispatch.lookup import prepare_cached, raw_specs_of
from gpuconv.gpu.runtime.probation import Probation
from gpuconv.interop.adoption import adopt_all
from tests import virtual_gpu
from tests.support.mirrors import download, mirrors, poisoned_allocation
from tests.support.planning import installed


def _is_plain_array(value):
    return isinstance(value, np.ndarray) and not np.ma.isMaskedArray(value) and value.dtype.kind not in "OSU"


def _prepared(function, *args, **kwargs):
    """The call on NumPy and CuPy arrays, and a `Prepared` of its own."""
    request = adopt_all(request_of(function, *args, **kwargs))
    return request, replace(prepare_cached(request, raw_specs_of(request)))


def _execute_plan(plan, function, *args, **kwargs):
    request, prepared = _prepared(function, *args, **kwargs)
    prepared.launch = load_plan(prepared.call, plan)
    results = execute(prepared, request.arrays, [] if request.out is None else [request.out])
    return results[0] if len(results) == 1 else tuple(results)


class Host:
    name, runtime, launched = "numpy", None, ()

    def put(self, array):
        return array

    get = put
    installed = nullcontext

    def call(self, function, *args, **kwargs):
        return function(*args, **{"backend": "cpu", **kwargs})


class Gpu:
    """`launched` lists the `Kernel` of each launch since the last `call` began. Plans are for `card`, if given."""

    name = "gpu"

    def __init__(self, index=0, card=None):
        from gpuconv.gpu.runtime.cupy_runtime import CupyRuntime

        self.index, self.runtime, self.launched = index, CupyRuntime(), []
        self.runtime.load = partial(self._load_recording, self.runtime.load)
        if card:
            self.runtime.device = lambda: card

    def _load_recording(self, load, kernel, shared_bytes):
        loaded = load(kernel, shared_bytes)

        def launch(*args, **kwargs):
            self.launched.append(kernel)
            loaded(*args, **kwargs)

        return launch

    def on(self, card):
        """A GPU of that generation, or else a later one that can run its plans."""
        import cupy

        from gpuconv.gpu.runtime.cupy_runtime import CupyRuntime

        able = {}
        for index in range(cupy.cuda.runtime.getDeviceCount()):
            with cupy.cuda.Device(index):
                found = CupyRuntime().device()
            is_late_enough = found.arch == 90 if card.arch == 90 else found.arch >= card.arch  # only Hopper has wgmma
            if is_late_enough and found.shared_bytes >= card.shared_bytes:
                able[index] = found.arch
        if not able:
            pytest.skip(f"no GPU here can stand for {card.name}")
        return Gpu(min(able, key=able.get), card)

    @contextmanager
    def installed(self):
        """Makes this the GPU that gpuconv uses. A wrong Hopper kernel must fail the test, and not be passed over."""
        trusting = patch.object(Probation, "admits", lambda *args, checking: True)
        with installed(self.runtime), self.runtime.using(self.index), trusting:
            yield

    @contextmanager
    def allocations(self, most=None):
        """Lists the size of each allocation in the block. Any beyond the first `most` fails."""
        import cupy

        sizes = []

        def allocate(size):
            if len(sizes) == most:
                raise cupy.cuda.memory.OutOfMemoryError(size, sum(sizes))
            sizes.append(size)
            return poisoned_allocation(size)

        with cupy.cuda.using_allocator(allocate):
            yield sizes

    def captured(self, work):
        """What `work()` returns once it has been captured in a graph, and the graph has run."""
        import cupy

        self.runtime.synchronize()
        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                result = work()
            finally:
                graph = stream.end_capture()
            graph.launch()
            stream.synchronize()
        return result

    def _put_all(self, arrays):
        """The arrays' mirrors, and their copies by their ids."""
        distinct = {id(array): array for array in arrays}.values()
        made = mirrors(array for array in distinct if array.size)
        copies = {id(array): self.runtime.empty(array.shape, array.dtype) for array in distinct if not array.size}
        return made, copies | {key: copy for mirror in made for key, copy in mirror.copies.items()}

    def put(self, array):
        """A copy on the current GPU, in native byte order, with the same strides and alignment."""
        return self._put_all([array])[1][id(array)]

    def get(self, array):
        """A NumPy copy of a CuPy array. Anything else stays as it is."""
        return download(array) if isinstance(array, self.runtime.array_type) else array

    def call(self, function, *args, **kwargs):
        """`function` on this GPU, with NumPy arrays for arguments, `out` and results."""
        self.launched, self._last_call = [], partial(self.call, function, *args, **kwargs)
        with self.installed(), self.allocations():
            made, copies = self._put_all(filter(_is_plain_array, (*args, *kwargs.values())))
            moved = {"backend": "gpu", **{name: copies.get(id(value), value) for name, value in kwargs.items()}}
            results = function(*(copies.get(id(value), value) for value in args), **moved)
            for mirror in made:
                mirror.assert_unchanged(but=kwargs.get("out"))

        def fetch(result):
            if result is not moved.get("out") or id(kwargs.get("out")) not in copies:
                return self.get(result)
            kwargs["out"][...] = self.get(result)
            return kwargs["out"]

        return tuple(map(fetch, results)) if isinstance(results, tuple) else fetch(results)

    def candidates(self, function, *args, **kwargs):
        """The plans of a call on this GPU, best estimate first. An empty result has none."""
        return self.call(lambda *args, **kwargs: _prepared(function, *args, **kwargs)[1].plans, *args, **kwargs)

    def call_with_plan(self, plan, function, *args, **kwargs):
        result = self.call(partial(_execute_plan, plan, function), *args, **kwargs)
        assert self.launched == [plan.launches[number].kernel for number, _ in plan.unrolled()], plan.label
        return result

    def each_plan(self, function, *args, where=lambda plan: True, **kwargs):
        """Yields (plan, result) for each candidate that `where` accepts, which may be none."""
        out = kwargs.get("out")
        before = None if out is None else out.copy()
        for plan in filter(where, self.candidates(function, *args, **kwargs)):
            if out is not None:
                out[...] = before
            yield plan, self.call_with_plan(plan, function, *args, **kwargs)

    @property
    def counters(self):
        """The executor's `Counters` for each of `launched`. Counting is slow, so this repeats the call to do it."""
        if not virtual_gpu.is_on():
            pytest.skip("only the virtual GPU counts accesses")
        from tests.virtual_gpu.cuda.launches import counting

        with counting() as counted:
            self._last_call()
        return counted
