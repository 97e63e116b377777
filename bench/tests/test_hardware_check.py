"""The hardware check's machinery. `--rehearse` runs its stages."""

import fcntl
import os
import subprocess
import sys
from dataclasses import replace
from importlib import import_module
from unittest.mock import patch

import pytest

from bench import records
from bench.hardware_check import hopper, stages, tiny_plans
from bench.hardware_check.runner import ROOT, Check, Job, Stage, run_stages
from bench.outcomes import record_all
from gpuconv.gpu.runtime.program import Program
from workloads.cases import FAMILIES, GPU_CASES, HOPPER_CASES
from workloads.nvrtc import compile_text
from workloads.planning import H100, plan_case


def python(name, code):
    return Job(name, [sys.executable, "-S", "-c", code])


@pytest.mark.sweep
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
    outcomes = {record.get("job"): record["outcome"] for record in records.read(check.results)[1:]}
    assert outcomes == {"crash": "failed", "hang": "timed out", "absent": "failed", None: "skipped", "fine": "passed"}
    assert check.log.read_text() == "[first/crash] so far\n[last/fine] done\n"
    with lock.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # raises if the hung job's child lives on


def test_jobs_that_a_stage_has_no_time_for_fail_it(tmp_path):
    jobs = [python("slow", "import time; time.sleep(600)"), python("late", "")]
    check = Check(tmp_path, 2, FAMILIES, on_gpu=True)
    assert not run_stages(check, [Stage("only", 1, lambda check: jobs, alone=True)], 0.5)
    assert records.read(check.results)[-1]["outcome"] == "not started"


def test_resuming_runs_only_the_jobs_that_have_not_passed_since_the_run_began(tmp_path):
    jobs = [python("good", "print('good')"), python("bad", "print('bad'); raise SystemExit(1)")]
    check, plan = Check(tmp_path, 1, FAMILIES, on_gpu=True), [Stage("only", 1, lambda check: jobs)]
    for resume in False, True, False:
        assert not run_stages(check, plan, 300, resume=resume)
    assert check.log.read_text().split()[1::2] == ["good", "bad", "bad", "good", "bad"]
    del jobs[1]
    assert run_stages(check, plan, 300, resume=True)


def test_a_crash_or_a_hang_costs_one_test_and_resuming_repeats_none_that_passed(tmp_path):
    first_time = "not os.environ['FIXED']"
    bodies = ["pass", f"{first_time} and os._exit(3)", f"{first_time} and time.sleep(600)", f"assert not {first_time}"]
    tests = "".join(f"@pytest.mark.gpu\ndef test_{i}(): {body}\n" for i, body in enumerate([*bodies, "pass"]))
    (tmp_path / "test_it.py").write_text(f"import os, time, pytest\ndef test_unmarked(): assert 0\n{tests}")
    check = Check(tmp_path, 1, FAMILIES, on_gpu=True)
    command = [*check.pytest(tmp_path, seconds=3), "-p", "xdist", "-p", "timeout"]

    def run(fixed):
        earlier = len(records.read(check.results))
        environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "FIXED": fixed}
        status = subprocess.run(command, cwd=ROOT, env=environment).returncode
        return status, sorted((x["test"][-1], x["outcome"]) for x in records.read(check.results)[earlier:])

    assert run("") == (1, [("0", "passed"), ("1", "failed"), ("2", "failed"), ("3", "failed"), ("4", "passed")])
    assert run("yes") == (0, [("1", "passed"), ("2", "passed"), ("3", "passed")])
    assert run("yes") == (0, [])


@pytest.mark.sweep
def test_without_a_gpu_the_command_compiles_and_times_one_family_on_the_cpu(tmp_path):
    for name in ("torch", "cupy", "threadpoolctl"):
        pytest.importorskip(name)
    arguments = ["--stage", "facts", "compile", "bench", "--family", "latency", "--workers", "1", "--out", tmp_path]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-m", "bench.hardware_check", *arguments], cwd=ROOT, env=environment, check=True)
    found = records.read(tmp_path / "hardware-check.jsonl")
    outcomes = {record["stage"]: record["outcome"] for record in found if "stage" in record}
    assert outcomes == {
        "facts": "skipped",
        "compile": "passed",
        "bench": "passed",
    }
    assert [record[records.OURS]["wall"] > 0 for record in found if "key" in record] == [True]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["hardware-check.jsonl", "hardware-check.log"]


def test_the_tiny_plans_reach_every_kernel_file():
    reached = {launch.kernel.name for tiny in tiny_plans.tiny_plans(FAMILIES, H100) for launch in tiny.plan.launches}
    # Only a trial launches `compare`.
    assert reached | {"compare"} == {path.stem for path in (ROOT / "kernels").glob("*/*.cu")}


def test_a_rehearsal_has_a_layer_of_every_family():
    assert tuple(case.family for case in GPU_CASES if case.key in stages._REHEARSED_LAYERS) == FAMILIES


@pytest.mark.parametrize("key", HOPPER_CASES)
def test_the_hopper_stage_times_cases_that_choose_its_kernels(key):
    (case,) = (case for case in GPU_CASES if case.key == key)
    assert any(launch.kernel.options for launch in plan_case(case).plans[0].launches)


@pytest.mark.parametrize(("arch", "counts"), [(90, [1, len(HOPPER_CASES)]), (80, [0, 0])])
def test_the_hopper_stages_run_only_on_hopper(runtime, monkeypatch, tmp_path, arch, counts):
    monkeypatch.setattr(runtime, "device", lambda: replace(H100, arch=arch))
    assert [len(stage.jobs(Check(tmp_path, 1, FAMILIES, True))) for stage in hopper.HOPPER_STAGES] == counts


def test_a_tiny_plan_stays_inside_the_buffers_that_the_sanitizer_gives_it(runtime):
    tiny = tiny_plans.tiny_plans(["latency"], runtime.device())[0]
    with patch.object(Program, "__call__", autospec=True, side_effect=Program.__call__) as launched:
        tiny_plans.launch(runtime, tiny)
    assert launched.call_count == 2


def _recorded(stage, tmp_path):
    check = Check(tmp_path, 1, FAMILIES, on_gpu=True, rehearsing=True)
    if not stage.jobs(check):
        pytest.skip(f"this GPU has no stage {stage.name}")
    assert run_stages(check, [stage._replace(job_seconds=600)], 600)
    return [record for record in records.read(check.results) if "test" in record]


@pytest.mark.sweep
def test_probe_outputs_are_recorded(runtime, tmp_path):
    found = _recorded(next(stage for stage in stages.STAGES if stage.name == "probes"), tmp_path)
    assert {(x["outcome"], len(x["outputs"])) for x in found if x["outcome"] != "skipped"} == {("passed", 32)}


@pytest.mark.sweep
def test_the_hopper_stage_records_outcomes(runtime, tmp_path):
    assert [record["outcome"] for record in _recorded(hopper.HOPPER_STAGES[0], tmp_path)] == ["passed"] * 2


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
