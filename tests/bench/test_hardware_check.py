"""The parts of the hardware check that can run without a GPU."""

import fcntl
import os
import subprocess
import sys
from importlib import import_module

import pytest

import gpuconv
from bench import records
from bench.cases import FAMILIES, GPU_CASES
from bench.hardware_check import hopper, probes, stages, tiny_plans
from bench.hardware_check.outcomes import record_all
from bench.hardware_check.runner import ROOT, Check, Job, Stage, run_stages
from bench.null_device import H100
from bench.nvrtc import compile_text
from bench.planning import plan_case


def python(name, code):
    return Job(name, [sys.executable, "-S", "-c", code])


def test_a_crash_or_a_hang_loses_only_its_own_job(tmp_path):
    lock = tmp_path / "lock"
    hang = f"import fcntl, os, time; f = open({str(lock)!r}, 'w'); fcntl.flock(f, 2); os.fork(); time.sleep(600)"
    first = [python("crash", "import os; print('so far'); os.kill(os.getpid(), 9)"), python("hang", hang)]
    plan = [
        Stage("first", 1, lambda check: [*first, Job("absent", [str(tmp_path / "absent")])], False, job_seconds=2),
        Stage("gpu", 1, lambda check: first),
        Stage("last", 1, lambda check: [python("fine", "print('done')")], False),
    ]
    check = Check(tmp_path, 3, FAMILIES, on_gpu=False)
    assert not run_stages(check, plan, 300)
    outcomes = {record.get("job"): record["outcome"] for record in records.read(check.results)}
    assert outcomes == {"crash": "failed", "hang": "timed out", "absent": "failed", None: "skipped", "fine": "passed"}
    assert check.log.read_text() == "[first/crash] so far\n[last/fine] done\n"
    with lock.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # raises if the hung job's child lives on


def test_jobs_that_a_stage_has_no_time_for_fail_it(tmp_path):
    jobs = [python("slow", "import time; time.sleep(600)"), python("late", "")]
    check = Check(tmp_path, 2, FAMILIES, on_gpu=True)
    assert not run_stages(check, [Stage("only", 1, lambda check: jobs, alone=True)], 0.5)
    assert records.read(check.results)[1]["outcome"] == "not started"


def test_a_shard_runs_its_gpu_tests_and_goes_on_after_a_crash(tmp_path):
    bodies = ["pass", "assert 0", "os._exit(3)", "assert 0", "assert 1 == 2", "assert 0", "pass"]
    tests = "".join(f"@pytest.mark.gpu\ndef test_{i}(): {body}\n" for i, body in enumerate(bodies))
    (tmp_path / "test_it.py").write_text(f"import os, pytest\ndef test_unmarked(): assert 0\n{tests}")
    results = tmp_path / "results.jsonl"
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    assert subprocess.run(stages.module("shard", results, 0, 2, tmp_path), cwd=ROOT, env=environment).returncode == 1
    found = [(record["test"][-1], record["outcome"]) for record in records.read(results)]
    assert found == [("0", "passed"), ("2", "failed"), ("4", "failed"), ("6", "passed")]


def test_the_command_compiles_and_times_one_family(tmp_path):
    for name in ("torch", "cupy", "threadpoolctl"):
        pytest.importorskip(name)
    arguments = ["--stage", "facts", "compile", "bench", "--family", "latency", "--workers", "1", "--out", tmp_path]
    subprocess.run([sys.executable, "-m", "bench.hardware_check", *arguments], cwd=ROOT, check=True)
    found = records.read(tmp_path / "hardware-check.jsonl")
    outcomes = {record["stage"]: record["outcome"] for record in found if "stage" in record}
    assert outcomes == {
        "facts": "passed" if gpuconv.gpu_available() else "skipped",
        "compile": "passed",
        "bench": "passed",
    }
    assert [record[records.OURS]["wall"] > 0 for record in found if "key" in record] == [True]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["hardware-check.jsonl", "hardware-check.log"]


def test_the_tiny_plans_reach_every_kernel_file():
    reached = {launch.kernel.name for tiny in tiny_plans.tiny_plans(FAMILIES, H100) for launch in tiny.plan.launches}
    # The planner does not offer the Hopper schedule, so its kernels are left to its own stages.
    with hopper.offered():
        timed = [plan_case(case).plans[0] for case in GPU_CASES if case.key in hopper.CASES]
    left = {launch.kernel.name for plan in timed for launch in plan.launches} - reached
    assert left == {"warpgroup_gemm", "split_copy"}
    assert reached | left | {"compare"} == {path.stem for path in (ROOT / "kernels").glob("*.cu")}


def test_a_tiny_plan_stays_inside_the_buffers_that_the_sanitizer_gives_it(emulator):
    tiny = tiny_plans.tiny_plans(["latency"], H100)[0]
    tiny_plans.launch(emulator.device, tiny)
    assert emulator.launched == 2 * [launch.kernel for launch in tiny.plan.launches]


def test_probe_outputs_are_recorded(emulator, tmp_path):
    assert probes.record_probes(emulator.device, tmp_path / "results.jsonl") == 0
    found = records.read(tmp_path / "results.jsonl")
    assert {(record["outcome"], len(record["outputs"])) for record in found} == {("passed", 32)}


def test_a_failed_fact_is_recorded_and_the_next_one_runs(tmp_path):
    assert record_all(tmp_path / "results.jsonl", "fact", {"false": lambda: 1 / 0, "true": lambda: 7}) == 1
    false, true = records.read(tmp_path / "results.jsonl")
    assert (false["outcome"], true["outcome"], true["found"]) == ("failed", "passed", 7)


def test_the_facts_import_and_their_kernels_compile():
    for name in ("torch", "cupy", "ml_dtypes"):
        pytest.importorskip(name)
    folder = ROOT / "bench/hardware_check/facts"
    assert {path.stem for path in folder.glob("[a-z]*.py")} == {"support", *stages.FACT_GROUPS}
    for group in stages.FACT_GROUPS:
        import_module(f"bench.hardware_check.facts.{group}")
    for arch in ("75", "90a"):
        compile_text((folder / "kernels.cu").read_text(), arch)
