"""The race of the FFT. Its clock is replaced, so nothing here depends on a time."""

from itertools import cycle

import pytest

import gpuconv
from bench import fft_race

ONE_CASE = [r"1-D float32 full \(1, 1, 60\)"]


def test_the_quicker_of_scipys_functions_counts(monkeypatch, capsys):
    times = cycle([1, 4, 2])
    monkeypatch.setattr(fft_race, "_seconds", lambda call: next(times))
    fft_race.main(ONE_CASE)
    assert "2.00x SciPy over 1 cases, behind on 0" in capsys.readouterr().out


def test_a_wrong_result_fails_the_run(monkeypatch):
    conv = gpuconv.conv
    monkeypatch.setattr(gpuconv, "conv", lambda *args, **options: -conv(*args, **options))
    with pytest.raises(AssertionError):
        fft_race.main(ONE_CASE)
