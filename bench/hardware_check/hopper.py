"""Validates and times the Hopper schedule. `hopper RESULTS NAME` runs one check.

A wrong barrier ends in a fault that breaks the context, so each check and each case has a process of its own.
"""

import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from bench.hardware_check.runner import Check, Job, Stage, module
from bench.outcomes import record_all
from gpuconv.gpu import hopper
from gpuconv.gpu.runtime import gpu_status

CASES = (
    "dense_nhwc/vgg_3x3_128/float16/nhwc/backward_weight",
    "dense_nhwc/vae_decoder_512/float16/nhwc/forward",
    "dense_nhwc/resnet50_3x3_256/float16/nhwc/backward_input",
    "dense_nhwc/resnet50_3x3_512/tf32/nhwc/forward",
    "dense_nhwc/resnet50_3x3_256/tf32/nhwc/backward_weight",
    "dense_nchw/vae_decoder_512/float16/nchw/forward",
    "dense_float32/deeplab_dilated/float32/nchw/forward",
    "dense_float32/resnet50_3x3_512/float32/nchw/backward_weight",
)


def _checks() -> Any:
    return import_module("tests.support.hopper_checks").CHECKS  # by name, as the tests are not typed


def _applies(check: Check) -> bool:
    device = gpu_status.find().runtime
    return "dense" in check.families and device is not None and hopper.runs_on(device.device())


def _check_jobs(check: Check) -> list[Job]:
    names = list(_checks()) if _applies(check) else []
    if check.rehearsing:  # the test suite runs them all
        names = names[:1] + names[-1:]
    return [Job(name, module("hopper", check.results, name)) for name in names]


def _bench_jobs(check: Check) -> list[Job]:
    keys = CASES[: 1 if check.rehearsing else None] if _applies(check) else ()
    return [Job(key, check.bench("--no-tune", "--candidates", f"^{key}$")) for key in keys]


HOPPER_STAGES = (
    Stage("hopper", 35, _check_jobs, job_seconds=60),
    Stage("hopper-bench", 55, _bench_jobs, alone=True, job_seconds=120),
)


def main(results: str, name: str) -> int:
    target = import_module("tests.support.targets").Gpu()
    return record_all(Path(results), "test", {f"hopper/{name}": partial(_checks()[name], target)})


if __name__ == "__main__":
    raise SystemExit(main(*sys.argv[1:]))
