"""The stages, in order. To add one, write a function that lists its jobs and give it a line in STAGES."""

from bench.hardware_check.hopper import HOPPER_CHECKS, HOPPER_STAGES
from bench.hardware_check.runner import Check, Job, Stage, module
from workloads.cases import ONE_PER_FAMILY

FACT_GROUPS = ("launching", "compiling", "memory", "streams")
SANITIZERS = ("memcheck", "racecheck", "synccheck")
_PROBES = "tests/test_probes.py::test_a_probe_gives_the_expected_bits"
_REHEARSED_TESTS = "tests/gpu/test_trial.py"
# Of every family and pass, and cheap to execute once shrunk.
_REHEARSED_LAYERS = (
    "pool_backward/global_avg/float32/nhwc/backward_input",
    "depthwise/sequence_k4/float16/nhwc/backward_weight",
    "large_depthwise/replknet_13/float16/nchw/backward_input",
    "grouped/resnext_width4/float16/nhwc/forward",
    "few_channels/mobilenet_stem/float32/nchw/forward",
    "dense_fused/resnet50_1x1_expand/float16/nhwc/forward",
    "latency/resnet_max/float16/nchw/forward",
)
_REHEARSED_SHARES = 23  # a rehearsal's job takes one tiny plan in so many


def _facts(check: Check) -> list[Job]:
    return [Job(group, module("facts", check.results, group, *check.flags)) for group in FACT_GROUPS]


def _probes(check: Check) -> list[Job]:
    return [Job("ptx", check.pytest(_PROBES))]


def _tiny_plans(check: Check, action: str, jobs: int) -> list[list[str]]:
    shares = max(jobs, _REHEARSED_SHARES) if check.rehearsing else jobs
    return [module("tiny_plans", action, i, shares, *check.families) for i in range(jobs)]


def _compile(check: Check) -> list[Job]:
    return [Job(str(i), command) for i, command in enumerate(_tiny_plans(check, "compile", check.workers))]


def _tests(check: Check) -> list[Job]:
    paths = [_REHEARSED_TESTS] if check.rehearsing else ["tests", "bench/tests", "--deselect", HOPPER_CHECKS]
    return [Job("pytest", check.pytest(*paths))]


def _sanitizer(check: Check) -> list[Job]:
    if check.rehearsing:  # a virtual GPU makes the same checks itself
        return [Job(str(i), command) for i, command in enumerate(_tiny_plans(check, "run", check.workers))]
    # CuPy looks for driver entry points that may not exist, which would count as API errors.
    sanitizer = ["compute-sanitizer", "--error-exitcode", "1", "--report-api-errors", "no", "--print-limit", "20"]
    return [
        Job(f"{tool}-{i}", [*sanitizer, "--tool", tool, *command])
        for tool in SANITIZERS
        for i, command in enumerate(_tiny_plans(check, "run", max(1, check.workers // len(SANITIZERS))))
    ]


def _bench(check: Check) -> list[Job]:
    if check.rehearsing:
        layers = check.bench("|".join(_REHEARSED_LAYERS), "--candidates", "--family", *check.families)
        return [Job("layers", layers), Job("networks", check.bench("--no-tune", "^network_batch1/"))]
    cases = [case for case in ONE_PER_FAMILY if case.family in check.families]
    if check.on_gpu:
        return [Job(case.family, check.bench("--no-tune", f"^{case.key}$")) for case in cases]
    on_cpu = "^cpu_{0.family}_float32/{0.layer.name}/.*/forward$".format
    return [Job(case.family, check.bench(on_cpu(case), "--threads", "1")) for case in cases]


STAGES = (
    Stage("facts", 50, _facts),
    Stage("probes", 20, _probes),
    Stage("compile", 40, _compile, needs_gpu=False),
    Stage("tests", 215, _tests),
    Stage("sanitizer", 80, _sanitizer),
    Stage("bench", 120, _bench, needs_gpu=False, alone=True, job_seconds=60),
    *HOPPER_STAGES,  # last, in case a fault leaves the GPU unusable
)
