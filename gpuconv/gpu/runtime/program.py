"""A plan made ready to launch: kernels compiled, parameters packed, buffers numbered."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from operator import itemgetter
from threading import main_thread
from typing import Any

import numpy as np

from gpuconv.geometry.dtypes import Array
from gpuconv.geometry.window import Shape
from gpuconv.gpu.plan import Kernel, Launch, Plan
from gpuconv.gpu.runtime.params import pack
from gpuconv.gpu.runtime.protocol import LoadedKernel, Runtime

_BYTE = np.dtype(np.uint8)
_ADDRESSES_KEPT = 32  # for each tensor map; a memory pool hands out the same few again and again


def load_kernels(runtime: Runtime, plan: Plan) -> dict[Kernel, LoadedKernel]:
    """Compiles a plan's kernels side by side, which NVRTC allows."""
    index = runtime.current()
    needs = {launch.kernel: launch.shared_bytes for launch in sorted(plan.launches, key=lambda x: x.shared_bytes)}

    def load(kernel: Kernel) -> LoadedKernel:
        with runtime.using(index):
            return runtime.load(kernel, needs[kernel])

    if len(needs) < 2 or not main_thread().is_alive():  # once it has ended, executors refuse work
        return {kernel: load(kernel) for kernel in needs}
    with ThreadPoolExecutor(len(needs)) as pool:
        return dict(zip(needs, pool.map(load, needs)))


def _with_maps(runtime: Runtime, kernel: LoadedKernel, launch: Launch) -> LoadedKernel:
    """A tensor map holds its array's address, so each call needs its own."""
    encoders = {wanted: lru_cache(_ADDRESSES_KEPT)(partial(runtime.tensor_map, wanted)) for wanted in launch.maps}
    sources = [(encoders[wanted], launch.buffers.index(wanted.buffer)) for wanted in launch.maps]

    def run(grid: Shape, block: Shape, args: tuple[Any, ...], *, shared_mem: int) -> None:
        kernel(grid, block, (*[encode(args[slot].data.ptr) for encode, slot in sources], *args), shared_mem=shared_mem)

    return run


class Program:
    def __init__(self, runtime: Runtime, plan: Plan, roles: Sequence[str | None]) -> None:
        """`roles` names the arrays that each call passes."""
        loaded = load_kernels(runtime, plan)
        names = [*roles, *plan.scratch, None]
        self._runtime, self._names = runtime, names
        self._looping = plan if any(launch.loops for launch in plan.launches) else None
        self._scratch = [(size,) for size in plan.scratch.values()]
        # A call's values are its arrays, its scratch and then these. Each launch picks its arguments from them.
        self._constants = None, *(pack(launch.kernel, launch.params) for launch in plan.launches)
        self._steps = [
            (
                _with_maps(runtime, loaded[launch.kernel], launch) if launch.maps else loaded[launch.kernel],
                (launch.blocks,),
                (launch.threads,),
                itemgetter(*map(names.index, launch.buffers), len(names) + number),
                launch.shared_bytes,
            )
            for number, launch in enumerate(plan.launches)
        ]

    def __call__(self, *values: Array) -> None:
        for shape in self._scratch:
            values += (self._runtime.transient(shape, _BYTE),)
        values += self._constants
        if self._looping:
            self._loop(self._looping, values)
            return
        for kernel, grid, block, arguments, shared_bytes in self._steps:
            kernel(grid, block, arguments(values), shared_mem=shared_bytes)

    def _loop(self, plan: Plan, values: Sequence[Array]) -> None:
        for number, turns in plan.unrolled():
            launch, moved, shifts = plan.launches[number], list(values), Counter[str]()
            for loop, turn in turns.items():
                shifts.update({name: turn * shift for name, shift in loop.shifts.items()})
            if any(loop.slides for loop in turns):
                moved[len(self._names) + number] = pack(launch.kernel, launch.params, turns)
            for name, shift in shifts.items():
                array = values[slot := self._names.index(name)]
                moved[slot] = self._runtime.view_at(
                    array.data.ptr + shift, array.data.device_id, array, (1,), _BYTE, None
                )
            kernel, grid, block, arguments, shared_bytes = self._steps[number]
            kernel(grid, block, arguments(moved), shared_mem=shared_bytes)
