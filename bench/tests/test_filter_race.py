"""The race of SciPy's names. Its clock is replaced, so nothing here depends on a time."""

from itertools import cycle

import pytest

import gpuconv
from bench import filter_race, sweep
from bench.command import main
from bench.filter_cases import filter_cases

ONE_CASE = ["--filters", "--device", "cpu", "small uint8 image/maximum"]


@pytest.fixture
def _clock(monkeypatch):
    times = cycle([1, 4, 0.5])
    monkeypatch.setattr(sweep, "cpu_seconds", lambda call: next(times))


@pytest.mark.usefixtures("_clock")
def test_the_table_has_both_peers(tmp_path):
    assert main([*ONE_CASE, "--markdown", str(tmp_path / "table.md")]) == 0
    assert "| 1 | 4.0x | 4.00x, maximum_filter 3 | 0.50x |" in (tmp_path / "table.md").read_text()


@pytest.mark.usefixtures("_clock")
def test_a_wrong_result_fails_the_run(monkeypatch, capsys):
    monkeypatch.setattr(gpuconv.ndimage, "maximum_filter", gpuconv.ndimage.minimum_filter)
    assert main(ONE_CASE) == 1
    assert "WRONG" in capsys.readouterr().out


@pytest.mark.sweep
@pytest.mark.usefixtures("_clock")
def test_every_contender_agrees_with_scipy_on_small_images():
    for case in filter_cases("cpu"):
        if case.row.startswith("small"):
            assert len(filter_race.measure(case, "cpu")) == 2 + bool(case.opencv), case.key
