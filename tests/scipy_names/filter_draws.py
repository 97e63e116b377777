"""Seeded calls of every filter, over rank, dtype, mode, origin and views."""

import numpy as np

MODES = ["reflect", "mirror", "nearest", "wrap", "constant"]
DTYPES = ["u1", "i1", "u2", "i2", "i4", "u4", "i8", "f4", "f4", "f8", "c8", "c16"]
_LONGEST = {1: 300, 2: 70, 3: 20, 4: 7}


def _view(rng, x):
    """The same values, laid out in another way."""
    kind = rng.integers(7)
    if kind == 1:
        return np.asfortranarray(x)
    if kind == 2:
        return np.flip(np.flip(x).copy())
    if kind == 3:
        return np.repeat(x, 2, -1)[..., ::2]
    return x.astype(x.dtype.newbyteorder()) if kind == 4 else x


def image(rng, shape, dtype):
    """Integers fill the range of a type of up to 16 bits."""
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return rng.integers(max(limits.min, -40000), min(limits.max, 70000), shape, endpoint=True).astype(dtype)
    values = rng.normal(size=shape) + (1j * rng.normal(size=shape) if dtype.kind == "c" else 0)
    return (100 * values).astype(dtype)


def _origin(rng, taps):
    return int(rng.integers(taps)) - int(taps) // 2


def _weights(rng, shape, x, whole):
    if whole:
        return rng.integers(-4, 5, shape)
    weights = rng.random(shape) + (1j * rng.random(shape) if x.dtype.kind == "c" and rng.integers(2) else 0)
    return weights / np.abs(weights).sum()


def draw(name, seed, dtypes=DTYPES):
    """The input, the other arguments, and how far an integer result may be from SciPy's."""
    rng = np.random.default_rng([seed, *name.encode()])
    rank, selects = int(rng.choice([1, 2, 2, 2, 3, 3, 4])), "imum" in name
    dtype = rng.choice([dtype for dtype in dtypes if not (selects and dtype[0] == "c")])
    if name in ("gaussian_laplace", "gaussian_gradient_magnitude") and dtype[0] in "iu":
        dtype = "i8"  # between the passes, a smaller type would wrap a difference of one into a large one
    x = _view(rng, image(rng, rng.integers(1, _LONGEST[rank], rank, endpoint=True), dtype))
    axes = [int(axis) for axis in rng.permutation(rank)[: rng.integers(1, rank + 1)]]
    options = {"mode": str(rng.choice(MODES)), "cval": float(rng.choice([0, 0, 7, 100, 2.5]))}
    if x.dtype.kind != "c" and not rng.integers(4):
        options["output"] = rng.choice(["f4", "f8", *["i4", "i8"] * (x.dtype.kind != "f" or selects)])
    if name.endswith("1d") or name in ("sobel", "prewitt"):
        options["axis"] = int(rng.integers(-rank, rank))
        axes = list(range(rank)) if name in ("sobel", "prewitt") else [options["axis"]]
    elif rng.integers(2):
        options["axes"] = axes = sorted(axes) if name in ("correlate", "convolve") else axes
    else:
        axes = list(range(rank))
    one_or_each = (lambda values: values[0]) if name.endswith("1d") else list
    taps = [int(n) for n in rng.integers(1, 12 if len(axes) < 3 else 5, len(axes))]
    slack = 0
    if name.startswith("co"):
        slack = int(rng.integers(2))
        if not name.endswith("1d"):  # SciPy's "reflect" goes wrong four lengths of the input from an edge
            taps = [min(n, 4 * x.shape[axis]) for n, axis in zip(taps, axes)]
        options |= {
            "weights": _weights(rng, taps, x, not slack),
            "origin": one_or_each([_origin(rng, n) for n in taps]),
        }
    elif rng.integers(2):
        options["mode"] = one_or_each([str(mode) for mode in rng.choice(MODES, len(axes))])
    if name.startswith("gaussian_filter"):
        orders = rng.integers(3, size=len(axes)) * (x.dtype.kind != "u") * rng.integers(2)
        options |= {"sigma": one_or_each(rng.uniform(1, 3, len(axes))), "order": one_or_each(orders)}
        slack = len(axes)
    elif name.startswith("gaussian"):
        options["sigma"] = rng.uniform(0.6, 2)
        slack = rank * rank
    elif name.startswith("uniform") or selects:
        options |= {"size": one_or_each(taps), "origin": one_or_each([_origin(rng, n) for n in taps])}
        slack = 0 if selects else len(axes)
    return x, options, slack


def assert_agrees(found, expected, x, slack):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "iu":
        assert np.abs(found.astype(float) - expected).max() <= slack
    else:
        scale = max(np.abs(x.astype(complex)).max(), np.abs(expected).max(), 100)
        np.testing.assert_allclose(found, expected, rtol=0, atol=32 * np.finfo(expected.dtype).eps * scale)
