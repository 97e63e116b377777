"""Validates and times the Hopper kernels.

A wrong barrier ends in a fault that breaks the context. The recorder then replaces the test's process, and each timed
case has a process of its own.
"""

from bench.hardware_check.runner import Check, Job, Stage
from gpuconv.gpu import hopper
from gpuconv.gpu.runtime import gpu_status
from workloads.cases import HOPPER_CASES

HOPPER_CHECKS = "tests/gpu/test_hopper.py::test_a_check_passes"


def _applies(check: Check) -> bool:
    runtime = gpu_status.find().runtime
    return "dense" in check.families and runtime is not None and hopper.runs_on(runtime.device())


def _check_jobs(check: Check) -> list[Job]:
    sample = ["-k", "probe_pixels_4d or tf32_rounding_forward"] * check.rehearsing
    return [Job("checks", check.pytest(HOPPER_CHECKS, *sample, seconds=60))] if _applies(check) else []


def _bench_jobs(check: Check) -> list[Job]:
    keys = HOPPER_CASES[: 1 if check.rehearsing else None] if _applies(check) else ()
    return [Job(key, check.bench("--no-tune", "--candidates", f"^{key}$")) for key in keys]


HOPPER_STAGES = (
    Stage("hopper", 35, _check_jobs),
    Stage("hopper-bench", 55, _bench_jobs, alone=True, job_seconds=120),
)
