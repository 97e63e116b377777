"""What a GPU call costs on the host: Python's time up to the launch, and NVRTC's on a first call.

Only the first needs a GPU, since it includes CuPy's allocation.
"""

import argparse
import time
import timeit
from collections.abc import Sequence
from unittest.mock import patch

from bench.tables import microseconds, table
from gpuconv.dispatch.explain import request_of
from gpuconv.dispatch.loading import load_plan
from gpuconv.dispatch.lookup import prepare_cached, raw_specs_of
from gpuconv.gpu.plan import Kernel
from gpuconv.gpu.runtime import gpu_status
from gpuconv.gpu.runtime.source import source
from workloads.cases import GPU_CASES, ONE_PER_FAMILY, Case
from workloads.nvrtc import compile_text
from workloads.planning import H100, plan_case

_CELLS = 1_000_000


def warm_seconds(case: Case) -> float:
    """On few cells, and without the launch itself."""
    case = case.shrunk(_CELLS)
    call = case.call(case.arrays(gpu_status.runtime().empty))
    request = request_of(call)
    prepared = prepare_cached(request, raw_specs_of(request))
    with patch.object(gpu_status.runtime(), "load", lambda *_: lambda *args, shared_mem: None):
        idle = load_plan(prepared.call, prepared.plans[0])
    with patch.object(prepared, "launch", idle):
        return min(timeit.repeat(call, number=200, repeat=10)) / 200


def compile_seconds(kernel: Kernel) -> float:
    start = time.process_time()
    compile_text(source(kernel), H100.arch, kernel.options)
    return time.process_time() - start


def _line(case: Case, compiling: bool) -> dict[str, str]:
    start = time.process_time()
    plan = next(iter(plan_case(case).candidates()))
    planning = time.process_time() - start
    kernels = dict.fromkeys(launch.kernel for launch in plan.launches)
    return {
        "case": case.key,
        "kernels": ", ".join(kernel.name for kernel in kernels),
        "warm call us": microseconds(warm_seconds(case)) if gpu_status.gpu_available() else "",
        "planning ms": f"{planning * 1e3:.1f}",
        "NVRTC s": f"{sum(map(compile_seconds, kernels)):.2f}" if compiling else "",
    }


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m bench.overhead", description=__doc__)
    parser.add_argument("--no-compile", action="store_true", help="skip NVRTC, and so need no CuPy")
    compiling = not parser.parse_args(argv).no_compile
    if compiling:
        compile_text("", H100.arch)  # loads NVRTC
    latency = [case for case in GPU_CASES if case.row == "latency" and case.dtype == "float16"]
    print(table([_line(case, compiling) for case in dict.fromkeys([*ONE_PER_FAMILY, *latency])]))


if __name__ == "__main__":
    main()
