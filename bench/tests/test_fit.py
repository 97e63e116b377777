"""Fitting the cost model to recorded times."""

from dataclasses import asdict

import pytest

from bench import fit, records
from gpuconv.gpu.cost import RATES, seconds
from workloads.cases import GPU_CASES
from workloads.planning import H100, plan_case

SLOWER = RATES._replace(math=1.5 * RATES.math, dram=1.3 * RATES.dram)


def test_it_finds_the_rates_that_made_the_times(tmp_path, capsys):
    path = tmp_path / "results.jsonl"
    for case in [case for case in GPU_CASES if case.family == "dense"][::8]:
        candidates = [
            {
                "launches": [{"work": fit.work_record(launch.work)} for launch in plan.launches],
                "device": sum(seconds(launch.work, SLOWER) for launch in plan.launches),
            }
            for plan in plan_case(case, H100).plans
        ]
        records.append(path, {"key": case.key, "card": asdict(H100), "candidates": [*candidates, {"left_out": "NaN"}]})
    fit.main([str(path)])
    printed = dict(line.strip().split(": float = ") for line in capsys.readouterr().out.splitlines() if "=" in line)
    assert {name: float(rate) for name, rate in printed.items()} == pytest.approx(SLOWER._asdict(), rel=0.05)


def test_a_file_without_candidates_is_refused(tmp_path, capsys):
    with pytest.raises(SystemExit):
        fit.main([str(tmp_path / "absent.jsonl")])
    assert "--candidates" in capsys.readouterr().err
