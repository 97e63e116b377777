"""The machine's copy and matrix-product rates, and the time that they allow a case."""

import time
from collections.abc import Callable
from functools import partial
from operator import matmul

import torch

from bench.machines import Gpu, Machine
from workloads.cases import Case


def _least_seconds(work: Callable[[], object], machine: Machine) -> float:
    def sample() -> float:
        if isinstance(machine, Gpu):
            work()  # keeps the GPU busy while the timed one is queued
            return machine.runtime.seconds(work)
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(sample() for _ in range(5 if isinstance(machine, Gpu) else 12))


def measure_ceilings(machine: Machine) -> dict[str, float]:
    """Bytes per second under "copy", read and written together, and FLOP per second under each dtype."""
    on_gpu = isinstance(machine, Gpu)
    # The CPU's cases are small enough to live in the last-level cache, so its copy is too.
    source = torch.rand(1 << (27 if on_gpu else 20), device=machine.name)
    rates = {"copy": 2 * source.nbytes / _least_seconds(partial(torch.empty_like(source).copy_, source), machine)}
    for variant in ("float16", "tf32", "float32", "float64") if on_gpu else ("float32", "float64"):
        side = (8192 if variant in ("float16", "tf32") else 4096) if on_gpu else 768
        dtype = torch.float32 if variant == "tf32" else getattr(torch, variant)
        a, b = torch.randn(2, side, side, dtype=dtype, device=machine.name)
        torch.backends.cuda.matmul.allow_tf32 = variant == "tf32"
        factors = [(a, b)] if on_gpu else [(a, b), (a.numpy(), b.numpy())]  # the two have different BLASes
        rates[variant] = 2 * side**3 / min(_least_seconds(partial(matmul, *pair), machine) for pair in factors)
    if on_gpu:
        rates["float32"] = max(rates["float32"], rates["tf32"] / 3)  # as three TF32 products
    return rates


def floor_seconds(case: Case, rates: dict[str, float]) -> float:
    return max(case.bytes / rates["copy"], case.flops / rates[case.variant])
