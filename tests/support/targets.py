"""Runs one test on NumPy, on the emulator and on a real GPU.

The fixtures `target` (all three), `device_target` (the last two) and `emulator` give a `Target`:

    def test_a_layer(device_target):
        y = device_target.call(gpuconv.conv2d, x, w, stride=2)  # NumPy arrays in and out
        assert [kernel.name for kernel in device_target.launched] == ["direct"]
        for plan, y in device_target.each_plan(gpuconv.conv2d, x, w, where=lambda plan: "mma" in plan.label):
            assert np.array_equal(y, expected), plan.label

While the test runs, the fixture's device is the one that gpuconv uses, so arrays from `put` can also go straight
into its functions. The emulated card is an H100; `emulator.on(T4)` gives another.
"""

from contextlib import nullcontext
from functools import partial
from unittest.mock import patch

import numpy as np
from numpy.lib.array_utils import byte_bounds

from gpuconv.gpu.tensor import WIDEST_ACCESS
from tests.emulator.array import DeviceArray, poisoned
from tests.emulator.device import EmulatedDevice
from tests.support.cards import H100
from tests.support.planning import candidates_of, installed, planning_with


def _is_plain_array(value):
    return isinstance(value, np.ndarray) and not np.ma.isMaskedArray(value) and value.dtype.kind not in "OSU"


def _overlapping_groups(arrays):
    """Yields (first byte, end, arrays) for each stretch of memory that the arrays cover."""
    group, start, end = [], 0, 0
    for array in sorted(arrays, key=byte_bounds):
        low, high = byte_bounds(array)
        if group and low >= end:
            yield start, end, group
            group = []
        start, end = (start, max(end, high)) if group else (low, high)
        group.append(array)
    if group:
        yield start, end, group


class Target:
    """`name` is "numpy", "emulator" or "gpu". `device` is None on NumPy.

    `launched` lists the `Kernel` of each launch since the last `call` began.
    """

    def __init__(self, name, card=H100):
        self.name, self.device, self.launched = name, None, []
        if name == "emulator":
            self.device = EmulatedDevice(card)
        elif name == "gpu":
            from gpuconv.gpu.cupy_device import CupyDevice

            self.device = CupyDevice()
        if self.device:
            self.device.load = partial(self._load_recording, self.device.load)

    def __repr__(self):
        return f"Target({self.name})"

    def _load_recording(self, load, kernel, shared_bytes):
        loaded = load(kernel, shared_bytes)

        def launch(*args, **kwargs):
            self.launched.append(kernel)
            loaded(*args, **kwargs)

        return launch

    def on(self, card):
        """An emulator with another card."""
        return Target("emulator", card)

    def installed(self):
        return installed(self.device) if self.device else nullcontext()

    def _views(self, memory, layouts):
        """Device arrays, for (shape, dtype, offset, strides), on one copy of the bytes `memory`."""
        if self.name == "emulator":
            gpu = self.device.current()
            return [DeviceArray(np.ndarray(shape, dtype, memory, *rest), gpu) for shape, dtype, *rest in layouts]
        import cupy

        base = cupy.asarray(memory).data
        return [cupy.ndarray(shape, dtype, base + offset, strides) for shape, dtype, offset, strides in layouts]

    def _put_all(self, arrays):
        """Device copies, by the arrays' ids, that overlap as the arrays do."""
        distinct = {id(array): array for array in arrays}.values()
        copies = {id(array): self.device.empty(array.shape, array.dtype) for array in distinct if not array.size}
        for start, end, group in _overlapping_groups(array for array in distinct if array.size):
            origin = start - start % WIDEST_ACCESS
            memory, layouts = poisoned((end - origin,), np.uint8), []
            for array in group:
                dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
                offset = array.ctypes.data - origin
                np.ndarray(array.shape, dtype, memory, offset, array.strides)[...] = array
                layouts.append((array.shape, dtype, offset, array.strides))
            copies.update(zip(map(id, group), self._views(memory, layouts)))
        return copies

    def put(self, array):
        """A device copy in native byte order, with the same strides and alignment. Its gaps hold 0xFF."""
        return self._put_all([array])[id(array)] if self.device else array

    def get(self, array):
        """A NumPy copy of a device array, with its axes in the same order in memory. Anything else stays as it is."""
        if not (self.device and isinstance(array, self.device.array_type)):
            return array
        if any(offset % array.dtype.itemsize for offset in (array.data.ptr, *array.strides)):
            aligned = self.device.empty(array.shape, array.dtype)
            self.device.copy(aligned, array)
            array = aligned
        return self.device.download(array)

    def call(self, function, *args, **kwargs):
        """`function` on this target, with NumPy arrays for arguments, `out` and results."""
        self.launched = []
        if not self.device:
            return function(*args, **{"backend": "cpu", **kwargs})
        self._last_call = partial(self.call, function, *args, **kwargs)
        copies = self._put_all(filter(_is_plain_array, (*args, *kwargs.values())))
        moved = {"backend": "gpu", **{name: copies.get(id(value), value) for name, value in kwargs.items()}}
        with self.installed():
            results = function(*(copies.get(id(value), value) for value in args), **moved)

        def fetch(result):
            if result is not moved.get("out") or id(kwargs.get("out")) not in copies:
                return self.get(result)
            kwargs["out"][...] = self.get(result)
            return kwargs["out"]

        return tuple(map(fetch, results)) if isinstance(results, tuple) else fetch(results)

    def _call_with_plan(self, plan, function, args, kwargs):
        with planning_with(lambda *problem: [plan]):
            result = self.call(function, *args, **kwargs)
        self._last_call = partial(self._call_with_plan, plan, function, args, kwargs)
        assert self.launched == [launch.kernel for launch in plan.launches], plan.label
        return result

    def each_plan(self, function, *args, where=lambda plan: True, **kwargs):
        """Yields (plan, result) for each candidate that `where` accepts, which may be none."""
        out = kwargs.get("out")
        before = None if out is None else out.copy()
        for plan in filter(where, candidates_of(partial(self.call, function, *args, **kwargs))):
            if out is not None:
                out[...] = before
            yield plan, self._call_with_plan(plan, function, args, kwargs)

    @property
    def counters(self):
        """The emulator's `Counters` for each of `launched`. Counting is slow, so this repeats the call to do it."""
        with patch.multiple(self.device, counting=True, counters=[]):
            self._last_call()
            return self.device.counters
