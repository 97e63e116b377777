"""`python -m bench`, and its report."""

import re
from unittest.mock import Mock

import pytest

from bench import command, records
from bench.scores import by_row, headlines, score

CONTEXT = {"hardware": "card", "versions": {"torch": "2"}, "ceilings": {"copy": 1e12}, "shapes": {"x": [1, 2]}}


def record(row, ours, **peers):
    """Times are (device, wall)."""
    timed = {name: dict(zip(("device", "wall"), times)) for name, times in {"ours": ours, **peers}.items()}
    found = {records.OURS: timed.pop("ours"), "peers": timed | {"refused": {"left_out": "no"}}}
    return CONTEXT | found | {"key": row, "row": row, "floor": 1, "interleaved": True}


def test_a_ratio_is_against_the_best_peer_on_the_row_s_clock():
    times = {"ours": (2, 10), "eager": (8, 30), "compiled": (4, 50)}
    assert score(record("depthwise", **times)) == (2, None, 4, 0.5)
    assert score(record("latency", **times)) == (3, None, 3, 0.5)


def test_the_headline_weighs_rows_equally():
    found = [record("depthwise", (1, 1), eager=(t, 1)) for t in (2, 8, 32)] + [record("grouped", (2, 1), eager=(1, 1))]
    count, mean = headlines(by_row([*found, record("textbook", (1, 1), loops=(99, 99))]))["all rows"]
    assert (count, mean.ratio) == (2, pytest.approx(2))


@pytest.fixture
def bench(tmp_path, monkeypatch):
    """Runs the command on the two smallest cases, and gives its status and all records so far."""
    pytest.importorskip("torch")
    from bench.tests.test_races import Host

    def host(threads):
        machine = Host()
        machine._threads = threads
        return machine

    monkeypatch.setattr(command, "_cores", lambda: 1)
    monkeypatch.setattr("bench.machines.Cpu", host)
    monkeypatch.setattr("bench.measure.measure_ceilings", lambda machine: {"copy": 1e10, "float32": 1e10})
    path = tmp_path / "new" / "results.jsonl"

    def run(*arguments):
        status = command.main(["/lenet", "/float32/", "--device", "cpu", "--json", str(path), *map(str, arguments)])
        return status, records.read(path)

    return run


def test_a_run_reports_charts_and_resumes(bench, tmp_path, capsys):
    pytest.importorskip("matplotlib")
    status, first = bench("--markdown", tmp_path / "table.md", "--chart", tmp_path / "chart.png")
    assert (status, [found["row"] for found in first]) == (0, ["cpu_latency_float32", "textbook"])
    text = (tmp_path / "table.md").read_text()
    assert text == capsys.readouterr().out
    assert all(word in text for word in ("four loops", "roofline", "all float32", f"{score(first[0]).ratio:.2f}x"))
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")
    assert bench("--resume") == bench("--report") == (0, first)
    again = bench("--peers-from", tmp_path / "new" / "results.jsonl")[1][2]
    assert (again["peers"], again["interleaved"]) == (first[0]["peers"], False)


def test_one_thread_and_all_cores_are_measured_reported_and_resumed_apart(bench, tmp_path, monkeypatch, capsys):
    pytest.importorskip("matplotlib")
    monkeypatch.setattr(command, "_cores", lambda: 3)
    bench("--threads", 3)
    status, found = bench("--resume", "--csv", tmp_path / "cases.csv", "--chart", tmp_path / "chart.png")
    assert (status, [each["threads"] for each in found]) == (0, [3, 3, 1, 1])
    gain = found[2][records.OURS]["wall"] / found[0][records.OURS]["wall"]
    assert re.search(rf"gain from 1 to 3 threads.*all layers +\| {gain:.2f}x", capsys.readouterr().out, re.DOTALL)
    assert [line.split(",")[-1] for line in (tmp_path / "cases.csv").read_text().splitlines()] == ["threads", *"1133"]


def test_a_wrong_result_fails_the_run_and_is_tried_again_on_resuming(bench, monkeypatch, capsys):
    conv = command.gpuconv.conv
    with monkeypatch.context() as patch:
        patch.setattr(command.gpuconv, "conv", lambda *args, **kwargs: -conv(*args, **kwargs))
        status, found = bench()
    assert (status, ["failure" in each for each in found]) == (1, [True, True])
    assert "FAILED" in capsys.readouterr().out
    assert bench("--resume")[0] == 0


def test_a_run_stops_in_mid_case_when_its_time_is_up_and_says_what_is_left(bench, monkeypatch, capsys):
    timers = []

    def timer(seconds, expire):
        timers.append((seconds, expire))
        return Mock()

    def textbook(*arrays):
        timers[0][1]()
        for _ in range(10**8):  # until the interrupt arrives
            pass

    with monkeypatch.context() as patch:
        patch.setattr(command, "Timer", timer)
        patch.setattr("bench.layer_race.four_loops", textbook)
        status, found = bench("--seconds", 77)
    assert (timers[0][0], status, len(found)) == (77, command.UNFINISHED, 1)
    assert "1 of 2 cases are left" in capsys.readouterr().out
    status, found = bench("--resume")
    assert (status, [each["row"] for each in found]) == (0, ["cpu_latency_float32", "textbook"])


@pytest.mark.parametrize(
    "arguments",
    ["absent", "(unclosed", "--candidates", "--report", "--peers-from absent.jsonl", "--rehearse", "--seconds 0"],
)
def test_a_request_that_cannot_be_met_is_a_usage_error(arguments, tmp_path):
    with pytest.raises(SystemExit, match="2"):
        command.main([*arguments.split(), "--device", "cpu", "--json", str(tmp_path / "results.jsonl")])
