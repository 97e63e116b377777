"""NaN and infinity in the GPU's FFT, against NumPy's, which finds their windows in another way."""

import numpy as np
import pytest

import gpuconv as g
from gpuconv.fft import tiling
from tests.cpu.problems import pick

SWEEP = pytest.mark.sweep
MODES = ["zeros", "zeros", "zeros", "reflect", "symmetric", "replicate", "circular"]


def check(gpu, x, w, **options):
    expected = g.conv(x, w, algorithm="fft", backend="cpu", **options)
    found = gpu.call(g.conv, x, w, algorithm="fft", **options)
    np.testing.assert_allclose(found, expected, atol=1e-3, err_msg=f"{x.shape}, {w.shape}, {options}")


@pytest.mark.parametrize(
    ("rank", "seeds", "tile_bytes"),
    [
        (2, range(8), tiling.TILE_BYTES),
        pytest.param(1, range(12), 512, marks=SWEEP),
        pytest.param(2, range(8, 16), 2048, marks=SWEEP),
        pytest.param(3, range(4), tiling.TILE_BYTES, marks=SWEEP),
    ],
)
def test_any_window(gpu, monkeypatch, rank, seeds, tile_bytes):
    monkeypatch.setattr(tiling, "TILE_BYTES", tile_bytes)
    monkeypatch.setattr(g.fft.passes, "tiling", tiling.tiling.__wrapped__)
    for seed in seeds:
        monkeypatch.setattr(
            "gpuconv.fft.kernels._THREADS", 1 << 17 if seed % 4 == 0 else 32
        )  # few take several results
        rng = np.random.default_rng(seed)
        (images, groups, filters, channels), most = rng.integers(1, 3, 4), (24, 6, 3)[rank - 1]
        taps, stride, dilation = (rng.integers(1, n + 1, rank) for n in (most, 3, 2))
        x = rng.integers(pick(rng, [-3, 1]), 4, (images, groups * channels, *rng.integers(2, 2 * most, rank)))
        w = rng.integers(pick(rng, [-3, 1]), 4, (groups * filters, channels, *taps))
        x, w = x.astype("f4"), w.astype("f4")
        for array in pick(rng, [[x], [x], [w], [x, w]]):
            count = pick(rng, [1, 3, array.size // 8 + 1])
            array.flat[rng.integers(array.size, size=count)] = rng.choice(
                [np.inf, -np.inf, np.nan][: seed % 3 + 1], count
            )
        padding = [(int(n), int(rng.integers(3))) for n in taps * dilation]
        modes = [pick(rng, MODES) for _ in taps]
        check(
            gpu, x, w, stride=list(stride), padding=padding, dilation=list(dilation), groups=groups, padding_mode=modes
        )


@SWEEP
def test_values_far_apart_in_a_long_window(gpu):
    x, w = np.zeros((1, 1, 9000), "f4"), np.ones((1, 1, 2500), "f4")
    x[0, 0, [0, 3000, 5047, 8999]], w[0, 0, 1200] = (np.nan, np.inf, -np.inf, np.inf), -1
    check(gpu, x, w)


@SWEEP
@pytest.mark.parametrize(("of_x", "of_w"), [("f2", "f2"), ("f8", "i2"), ("c8", "f4"), ("u1", "f4")])
def test_other_dtypes(gpu, of_x, of_w):
    x, w = np.ones((1, 1, 40), of_x), np.ones((1, 1, 5), of_w)
    (w if of_x == "u1" else x)[0, 0, 3] = -np.inf
    check(gpu, x, w, padding=4)


@pytest.mark.parametrize("tap", [-1, 0, 1])
def test_a_region_of_infinities_takes_little_longer_than_one_of_nans(gpu, tap):
    x, w, instructions = np.ones((1, 1, 48, 48), "f4"), np.ones((1, 1, 21, 21), "f4"), []
    w[0, 0, -1, -1] = tap
    for value in (np.nan, np.inf):
        x[0, 0, :30, :30] = value
        check(gpu, x, w)
        instructions.append(max(counts.instructions for counts in gpu.counters))
    assert instructions[1] < 4 * instructions[0]


def test_there_is_one_convolution(gpu, transforms):
    gpu.call(g.conv, np.ones((1, 1, 20, 20), "f4"), np.ones((1, 1, 5, 5), "f4"), algorithm="fft")
    assert (transforms.count("rfftn"), transforms.count("irfftn")) == (2, 1)
