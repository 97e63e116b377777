"""A trial tells a right plan from a wrong one without fetching their results."""

from dataclasses import replace

import numpy as np
import pytest
from ml_dtypes import bfloat16

import gpuconv
from gpuconv.gpu import planner
from gpuconv.gpu.runtime.trial import Trial, agree
from workloads.planning import MetaArray, plan_call


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32, np.float64, np.complex64, np.int64, np.bool_])
def test_one_wrong_element_is_found_wherever_it_lies(gpu, dtype):
    expected = (np.arange(10_001) % 2).astype(dtype)
    assert agree(gpu.runtime, gpu.put(expected), gpu.put(expected))
    for place in 0, 4321, 10_000:
        found = expected.copy()
        found[place] = 1j if dtype is np.complex64 else not found[place]
        assert not agree(gpu.runtime, gpu.put(found), gpu.put(expected))


@pytest.mark.parametrize(
    ("found", "expected", "agrees"),
    [
        (1 + 2**-22, 1, True),
        (1 + 2**-19, 1, False),
        (np.nan, 1, False),
        (1, np.nan, False),
        (np.nan, np.nan, True),
        (-np.inf, -np.inf, True),
        (np.inf, -np.inf, False),
        (1, np.inf, False),
    ],
)
def test_only_a_last_rounding_may_differ(gpu, found, expected, agrees):
    assert agree(gpu.runtime, *(gpu.put(np.array([value], np.float32)) for value in (found, expected))) == agrees


def test_a_plan_that_misses_the_end_of_a_large_result_is_caught_on_the_gpu(gpu, monkeypatch):
    card, moved = gpu.runtime.device(), []
    shape = (1, 4, 2**18)
    prepared = plan_call(gpuconv.avg_pool1d, MetaArray.empty(shape, np.dtype("f4")), 2, device=card)
    problem, tensors, plans = prepared.call.problem, prepared.tensors, prepared.plans

    def watched(move):
        return lambda array: moved.append(array.nbytes) or move(array)

    for name in "upload", "download":
        monkeypatch.setattr(gpu.runtime, name, watched(getattr(gpu.runtime, name)))
    trial = Trial(gpu.runtime, tensors, ["y"], planner.reference(problem, tensors, card))
    (launch,) = plans[0].launches
    short = replace(plans[0], launches=(replace(launch, blocks=launch.blocks - 1),))
    assert [trial.is_right(trial.runner(plan)) for plan in (plans[0], short, plans[0])] == [True, False, True]
    assert max(moved) < tensors["y"].nbytes / 4
