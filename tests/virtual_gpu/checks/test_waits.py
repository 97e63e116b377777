"""A wait that is bounded gives up only in a deadlock, and then soon."""

import numpy as np
import pytest

from tests.virtual_gpu.checks.compiling import compiled, numbered
from tests.virtual_gpu.executor import PtxError
from tests.virtual_gpu.executor.arrays import aligned, launch

WAITS = numbered(["with_deadline", "on_trial", "with_few_tries", "with_many_tries"])


def ends(wait, arrives):
    out = aligned(np.zeros(1, np.int32))
    launch(compiled("waits"), "waits", ([1], 64, 8), (out, np.int32(WAITS[wait]), np.int32(arrives)), step_limit=10**7)
    return out[0] == 1


@pytest.mark.parametrize("wait", WAITS)
def test_a_wait_outlasts_a_slow_warp(wait):
    assert ends(wait, arrives=True)


@pytest.mark.parametrize(
    ("wait", "complaint"),
    [
        ("with_deadline", "trap.* after a deadlock"),
        ("with_few_tries", "trap.* after a deadlock"),
        ("with_many_tries", "waits: deadlock"),
    ],
)
def test_a_deadlock_is_reported_with_its_cause(wait, complaint):
    with pytest.raises(PtxError, match=f"{complaint}.* lacks 32 arrivals"):
        ends(wait, arrives=False)


def test_a_thread_may_exit_at_its_deadline():
    assert not ends("on_trial", arrives=False)
