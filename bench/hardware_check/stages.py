"""The stages, in order. To add one, write a function that lists its jobs and give it a line in STAGES."""

import sys

from bench.cases import ONE_PER_FAMILY
from bench.hardware_check.hopper import HOPPER_STAGES
from bench.hardware_check.runner import Check, Job, Stage

FACT_GROUPS = ("launching", "compiling", "memory", "streams")
SANITIZERS = ("memcheck", "racecheck", "synccheck")


def module(name: str, *arguments: object) -> list[str]:
    """The command that runs a module of this package."""
    return [sys.executable, "-m", f"bench.hardware_check.{name}", *map(str, arguments)]


def _facts(check: Check) -> list[Job]:
    return [Job(group, module("facts", check.results, group)) for group in FACT_GROUPS]


def _probes(check: Check) -> list[Job]:
    return [Job("ptx", module("probes", check.results))]


def _compile(check: Check) -> list[Job]:
    shards = range(check.workers)
    return [Job(str(i), module("tiny_plans", "compile", i, len(shards), *check.families)) for i in shards]


def _tests(check: Check) -> list[Job]:
    return [Job(str(i), module("shard", check.results, i, check.workers)) for i in range(check.workers)]


def _sanitizer(check: Check) -> list[Job]:
    shards = range(max(1, check.workers // len(SANITIZERS)))
    # CuPy looks for driver entry points that may not exist, which would count as API errors.
    sanitizer = ["compute-sanitizer", "--error-exitcode", "1", "--report-api-errors", "no", "--print-limit", "20"]
    return [
        Job(f"{tool}-{i}", [*sanitizer, "--tool", tool, *module("tiny_plans", "run", i, len(shards), *check.families)])
        for tool in SANITIZERS
        for i in shards
    ]


def _bench(check: Check) -> list[Job]:
    """There is no time for torch.compile, so the pool's peer is weaker here than in the full table."""
    bench = [sys.executable, "-m", "bench", "--json", str(check.results), "--no-compile", "--no-tune"]
    cases = [case for case in ONE_PER_FAMILY if case.family in check.families]
    if check.on_gpu:
        return [Job(case.family, [*bench, "--device", "gpu", f"^{case.key}$"]) for case in cases]
    on_cpu = "^cpu_{0.family}_float32/{0.layer.name}/.*/forward$".format
    return [Job(case.family, [*bench, "--device", "cpu", on_cpu(case)]) for case in cases]


STAGES = (
    Stage("facts", 50, _facts),
    Stage("probes", 20, _probes),
    Stage("compile", 40, _compile, needs_gpu=False),
    Stage("tests", 215, _tests, needs_gpu=False),
    Stage("sanitizer", 80, _sanitizer),
    Stage("bench", 120, _bench, needs_gpu=False, alone=True, job_seconds=60),
    *HOPPER_STAGES,  # last, in case a hang leaves the GPU unusable
)
