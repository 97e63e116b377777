"""NumPy's floating-point settings neither stop a call nor are changed by it."""

import gc
import sys
from contextvars import copy_context
from itertools import count

import numpy as np
import pytest

import gpuconv
from gpuconv import nn
from gpuconv.dispatch.settings import settings

X = np.ones((1, 1, 4), np.float32)
NETWORK = nn.Sequential(nn.ReLU(), nn.Conv1d(1, 1, 2, rng=0))


def _interrupted(call, step):
    """Whether the call was still running at its `step`th entry to or exit from a function."""
    events = count()

    def interrupt(frame, event, argument):
        if event in ("call", "c_return") and next(events) == step:
            raise KeyboardInterrupt

    try:
        sys.setprofile(interrupt)
        call()
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return next(events) > step


@pytest.mark.parametrize(
    "call",
    [
        lambda: gpuconv.conv1d(X, X, X[0, 0, :1]),
        lambda: gpuconv.explain(gpuconv.max_pool1d, X, 2),
        lambda: NETWORK(X),
    ],
)
def test_an_interrupt_at_any_point_leaves_the_settings_alone(call, monkeypatch):
    monkeypatch.setattr(sys, "unraisablehook", lambda _: None)  # some land in a generator's clean-up

    def state():
        return np.geterr(), np.getbufsize(), settings.get()

    def check():
        call()
        before, step = state(), 0
        while _interrupted(call, step):
            assert state() == before, step
            step += 1
        assert step > 20

    copy_context().run(check)  # so that a failure spoils no other test
    gc.collect()


def test_underflow_raises_nothing(target):
    with np.errstate(all="raise"):
        layer = nn.Conv2d(64, 64, 3, dtype=np.float16, rng=0)
        wide = nn.Conv2d(64, 64, 3, rng=0)
        layer.load_state_dict(wide.state_dict())
        assert np.array_equal(wide.to(dtype=np.float16).weight, layer.weight)
        for dtype in np.float16, np.float32:
            assert target.call(gpuconv.conv1d, np.ones(3, dtype), [1e-9, 1e-60, 1]).tolist() == [1]
