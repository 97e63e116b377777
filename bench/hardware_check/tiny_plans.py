"""Tiny launches that between them reach every kernel file: `tiny_plans compile|run INDEX COUNT FAMILY ...`.

`run` is for compute-sanitizer to watch. It compares no values; the tests do that.
"""

import sys
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from bench.overhead import compile_seconds
from gpuconv.dispatch.prepare import Prepared
from gpuconv.gpu.device import Device
from gpuconv.gpu.plan import Plan
from gpuconv.gpu.runtime import gpu_status
from gpuconv.gpu.runtime.program import Program
from gpuconv.gpu.runtime.protocol import Runtime
from gpuconv.gpu.tensor import Tensors
from workloads.cases import FAMILIES, GPU_CASES, Case
from workloads.other_calls import OTHER_CALLS
from workloads.planning import H100, plan_call, plan_case

_CELLS = 200_000


class Tiny(NamedTuple):
    name: str
    tensors: Tensors
    plan: Plan


def _problems(families: Sequence[str], device: Device) -> Iterator[tuple[str, str, Prepared]]:
    """A kind and a name for each. Cases of one kind are likely to take the same paths through a kernel."""
    kinds: dict[object, Case] = {}
    for case in GPU_CASES:
        if case.family in families:
            whole = case.layer.taps == case.layer.sizes
            kinds.setdefault((case.row, case.variant, case.layout, case.direction, case.layer.op, whole), case)
    for case in kinds.values():
        if case.layer.op != "conv_transpose":
            yield f"{case.variant} {case.layout}", case.key, plan_case(case.shrunk(_CELLS), device)
    if set(families) == set(FAMILIES):
        for number, call in enumerate(OTHER_CALLS):
            yield f"other {number}", f"other {number}", plan_call(call, device=device)


def tiny_plans(families: Sequence[str], device: Device) -> list[Tiny]:
    """Each problem's own choice, and any other plan that brings a new kernel file to a dtype and layout."""
    chosen, reached = [], set[tuple[str, str]]()
    for kind, name, prepared in _problems(families, device):
        tensors, plans = prepared.tensors, prepared.plans
        for plan in plans:
            reaches = {(kind, launch.kernel.name) for launch in plan.launches}
            if plan is plans[0] or not reaches <= reached:
                chosen.append(Tiny(f"{name}: {plan.label}", tensors, plan))
                reached |= reaches
    return chosen


def launch(runtime: Runtime, tiny: Tiny) -> None:
    """Once on zeros, and once on NaNs for the paths that only they take."""
    sizes = [(tensor.reach + 1) * tensor.dtype.itemsize for tensor in tiny.tensors.values()]
    program = Program(runtime, tiny.plan, list(tiny.tensors))
    for byte in (0, 0xFF):
        program(*(runtime.upload(np.full(size, byte, np.uint8)) for size in sizes))


def main(action: str, index: str, count: str, *families: str) -> None:
    runtime, unavailable = gpu_status.find()
    device = H100 if unavailable or not runtime else runtime.device()
    share = tiny_plans(families, device)[int(index) :: int(count)]
    if action == "compile":
        kernels = dict.fromkeys(launch.kernel for tiny in share for launch in tiny.plan.launches)
        compile_one = compile_seconds if unavailable or not runtime else partial(runtime.load, shared_bytes=0)
        for kernel in kernels:
            compile_one(kernel)
        print(f"compiled {len(kernels)} kernels for sm_{device.arch}")
        return
    import cupy

    if unavailable or not runtime:
        raise SystemExit(unavailable)
    cupy.cuda.set_allocator(None)  # the pool's large blocks would hide an access past an array's end
    for tiny in share:
        print(tiny.name)
        launch(runtime, tiny)
        cupy.cuda.runtime.deviceSynchronize()


if __name__ == "__main__":
    main(*sys.argv[1:])
