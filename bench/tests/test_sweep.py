"""The search for cliffs. Its clock is replaced, so nothing here depends on a time."""

import pytest

from bench import sweep
from bench.command import main
from bench.walks import walks


@pytest.mark.parametrize(
    ("works", "seconds", "expected"),
    [
        ([(1, 1), (1, 4), (1, 8)], [1, 4, 24], (3, "b", "c")),
        ([(1, 4), (1, 2), (1, 1)], [4, 4, 12], (3, "b", "c")),
        ([(1, 1), (2, 1), (2, 1)], [10, 2, 2], (5, "b", "a")),
    ],
    ids=["more work explains a part", "less work explains nothing", "backwards"],
)
def test_the_steepest_step(works, seconds, expected):
    assert sweep.steepest("abc", works, seconds)[:3] == expected


@pytest.mark.parametrize(("times", "status"), [([1, 1, 1, 1, 1], 0), ([1, 1, 1, 1, 3], 1)])
def test_the_command_reports_a_cliff(monkeypatch, capsys, times, status):
    clock = iter(times * 3)
    monkeypatch.setattr(sweep, "cpu_seconds", lambda call: (call(), next(clock))[1])
    assert main(["--sweep", "--device", "cpu", "forward: padding mode, tiny"]) == status
    assert ("3.0! conv forward: padding mode, tiny: replicate to circular" in capsys.readouterr().out) == bool(status)


@pytest.mark.sweep
def test_every_walk_makes_valid_calls():
    for walk in walks("cpu"):
        point = walk.point(walk.values[0])
        assert point.function(*[operand.draw() for operand in point.operands]) is not None, walk.name
        assert min(point.work) > 0, walk.name
