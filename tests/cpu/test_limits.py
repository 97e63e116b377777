"""Scratch and work stay bounded, whichever part of a problem is large."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpuconv as g


def ones(*shape, dtype=np.float32):
    """Takes no memory, so any whole copy of it shows."""
    return np.broadcast_to(np.ones((), dtype), shape)


def scratch_of(call):
    """The result of `call()`, and the most memory it held besides, in MiB. A new thread has no arena yet."""

    def on_cpu():
        with g.use_backend("cpu"):
            return call()

    tracemalloc.start()
    try:
        with ThreadPoolExecutor(1) as thread:
            result = thread.submit(on_cpu).result()
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    return result, (peak - held) / 2**20


I8, C16 = {"dtype": np.int8}, {"dtype": np.complex128}
IMAGE = (1, 1, 3200, 3200)  # 78 MiB in float64

# A call, and the largest value of its result.
LARGE = {
    "image": (lambda: g.conv(ones(*IMAGE, **I8), ones(1, 1, 3, 3, **I8), padding=1, padding_mode="reflect"), 9),
    "fused": (lambda: g.conv(ones(*IMAGE), ones(1, 1, 1, 1), residual=ones(*IMAGE, **I8), activation="relu6"), 2),
    "signal": (lambda: g.conv(ones(1, 1, 10**7, **I8), ones(1, 1, 3, **I8), padding=1), 3),
    "channels": (lambda: g.conv(ones(1, 10**7, 1, **I8), ones(1, 10**7, 1, **I8)), 10**7),
    "filters": (lambda: g.conv(ones(1, 2, 1, **I8), ones(10**7, 2, 1, **I8), ones(10**7, **I8)), 3),
    "groups": (lambda: g.conv(ones(1, 2**19, 3, 8, **I8), ones(2**19, 1, 2, 2, **I8), groups=2**19), 4),
    "kernel": (lambda: g.conv(ones(*IMAGE, **I8), ones(*IMAGE, **I8)), 3200**2),
    "tall kernel": (lambda: g.conv(ones(1, 1, 4700, 16, **C16), ones(8, 1, 4600, 1, **C16)), 4600),
    "wide": (lambda: g.conv(ones(1, 1024, 20, 20, **I8), ones(1024, 1024, 3, 3, **I8)), 9216),
    "wide weight gradient": (
        lambda: g.conv_backward_weight(ones(2, 512, 32, 32, **I8), ones(2, 512, 34, 34, **I8), (512, 512, 3, 3)),
        2048,
    ),
    "Toeplitz": (lambda: g.conv(ones(1, 1, 10**7, **I8), ones(1, 1, 40, **I8)), 40),
    "Toeplitz, weight gradient": (
        lambda: g.conv_backward_weight(ones(1, 1, 10**5, **C16), ones(1, 1, 10**5 + 1023, **C16), (1, 1, 1024)),
        10**5,
    ),
    "flat im2col": (
        lambda: g.conv(ones(1, 10**5, 4, 4, **C16), ones(10**5, 1, 3, 3, **C16), padding=1, groups=10**5),
        9,
    ),
    "flat im2col, weight gradient": (
        lambda: g.conv_backward_weight(*[ones(1, 400, 28, 28, **C16)] * 2, (400, 40, 3, 3), padding=1, groups=10),
        784,
    ),
    "flat col2im": (
        lambda: g.conv_backward_input(ones(1, 1200, 4, 4, **I8), ones(1200, 1200, 3, 3, **I8), (1, 1200, 9, 9), 2),
        4800,
    ),
    "merged phases": (
        lambda: g.conv_backward_input(ones(1, 2, 30, 30, **I8), ones(2, 1, 110, 110, **I8), (1, 1, 3200, 3200), 106),
        8,
    ),
    "channels as groups": (lambda: g.conv(ones(1, 20, 5 * 10**5, **I8), ones(1, 20, 12, **I8)), 240),
    "dilation": (lambda: g.conv(ones(1, 1, 10**5, 10**5), ones(1, 1, 3, 3), None, 997, 1, 30011), 9),
    "image, input gradient": (
        lambda: g.conv_backward_input(ones(*IMAGE, **I8), ones(1, 1, 3, 3, **I8), IMAGE, 1, 1),
        9,
    ),
    "image, folded gradient": (
        lambda: g.conv_backward_input(ones(*IMAGE, **I8), ones(1, 1, 3, 3, **I8), IMAGE, 1, 1, padding_mode="circular"),
        9,
    ),
    "weight, input gradient": (
        lambda: g.conv_backward_input(ones(1, 1500, 1, **C16), ones(1500, 1500, 3, **C16), (1, 1500, 3)),
        1500,
    ),
    "kernel, input gradient": (lambda: g.conv_backward_input(ones(1, 1, 1, 1, **I8), ones(*IMAGE, **I8), IMAGE), 1),
    "image, weight gradient": (
        lambda: g.conv_backward_weight(ones(*IMAGE, **I8), ones(*IMAGE, **I8), (1, 1, 3, 3), 1, 1),
        3200**2,
    ),
    "weight, weight gradient": (
        lambda: g.conv_backward_weight(ones(2, 2000, 1, **I8), ones(2, 2000, 3, **I8), (2000, 2000, 3)),
        2,
    ),
    "max": (lambda: g.max_pool(ones(*IMAGE, dtype=float), 3, 2, 1, return_indices=True)[0], 1),
    "global max": (lambda: g.adaptive_max_pool(ones(*IMAGE, dtype=float), 1, return_indices=True)[0], 1),
    "max gradient": (lambda: g.max_pool_backward(ones(1, 1, 1600, 1600, **I8), ones(*IMAGE, **I8), 2), 1),
    "average": (lambda: g.avg_pool(ones(*IMAGE, **I8), 2, 1, 1), 1),
    "adaptive average": (lambda: g.adaptive_avg_pool(ones(*IMAGE, **I8), (3, 7)), 1),
    "average gradient": (lambda: g.avg_pool_backward(ones(1, 1, 1600, 1600, **I8), IMAGE, 2), 0.25),
    "unpool": (lambda: g.max_unpool(ones(*IMAGE, **I8), ones(*IMAGE, **I8), 1), 1),
    "im2col": (lambda: g.im2col(ones(*IMAGE, dtype=float), 1, padding=1), 1),
    "col2im": (lambda: g.col2im(ones(1, 1, 3200**2, **I8), IMAGE, 1), 1),
}


@pytest.mark.parametrize("name", LARGE)
def test_scratch_is_half_of_what_is_promised(name):
    call, largest = LARGE[name]
    result, scratch = scratch_of(call)
    assert scratch < 64
    assert result.max() == largest


WIDE, VOLUME = (1, 1, 2500, 2500), (1, 1, 200, 200, 200)
LONG_WINDOWS = {
    "average": lambda: g.avg_pool(ones(*WIDE, dtype=float), 601, 1, 300, count_include_pad=False),
    "max": lambda: g.max_pool(ones(*WIDE, dtype=float), 601, 1, return_indices=True)[0],
    "max, in parts": lambda: g.max_pool(ones(1, 1, 4000, 4000, dtype=float), 1900, 1, return_indices=True)[0],
    "max gradient": lambda: g.max_pool_backward(ones(1, 1, 2200, 2200), ones(*WIDE, dtype=float), 301, 1),
    "volume, max gradient": lambda: g.max_pool_backward(ones(*VOLUME), ones(*VOLUME), 41, 1, 20),
    "average gradient": lambda: g.avg_pool_backward(
        ones(*WIDE, dtype=float), WIDE, 601, 1, 300, count_include_pad=False
    ),
    "signal": lambda: g.avg_pool1d(ones(10**7, dtype=float), 3 * 10**6, 1),
}


@pytest.mark.parametrize(
    "name", ["average", *[pytest.param(n, marks=pytest.mark.sweep) for n in list(LONG_WINDOWS)[1:]]]
)
def test_long_windows_have_larger_blocks_but_keep_the_promise(name):
    result, scratch = scratch_of(LONG_WINDOWS[name])
    assert scratch < 128
    assert result.mean() == pytest.approx(2200**2 / 2500**2 if name == "max gradient" else 1)


FAR = 10**11
X = np.arange(1.0, 5).reshape(1, 1, 4)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: g.conv(X, ones(1, 1, 3), padding=FAR, dilation=FAR), [1, 2, 3, 4]),
        (lambda: g.conv(X, ones(1, 1, 3), padding=FAR, dilation=FAR, padding_mode="circular"), [3, 6, 9, 12]),
        (lambda: g.conv(X, ones(1, 1, 2), stride=FAR, padding=FAR), [0, 3, 0]),
        (lambda: g.conv_backward_input(X, ones(1, 1, 3), X.shape, 1, FAR, FAR), [1, 2, 3, 4]),
        (
            lambda: g.conv_backward_input(X, ones(1, 1, 3), X.shape, 1, FAR, FAR, padding_mode="replicate"),
            [11, 2, 3, 14],
        ),
        (lambda: g.conv_backward_weight(X, X, (1, 1, 3), 1, FAR, FAR), [0, 30, 0]),
        (lambda: g.max_pool1d(X, 2 * FAR + 1, 1, FAR), [4, 4, 4, 4]),
        (lambda: g.max_pool_backward(X, X, 2 * FAR + 1, 1, FAR), [0, 0, 0, 10]),
        (lambda: g.avg_pool1d(X, FAR, FAR, FAR - 2, count_include_pad=False), [1.5, 3.5]),
        (lambda: g.avg_pool_backward(X, X.shape, 2 * FAR + 1, 1, FAR, count_include_pad=False), [2.5] * 4),
        (lambda: g.col2im(g.im2col(X, 3, 1, FAR, FAR), X.shape, 3, 1, FAR, FAR), [1, 2, 3, 4]),
    ],
)
def test_padding_that_is_never_read_costs_nothing(call, expected):
    result, scratch = scratch_of(call)
    assert scratch < 1
    assert result.ravel().tolist() == expected
