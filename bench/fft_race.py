"""Races `algorithm="fft"` against the better of SciPy's `fftconvolve` and `oaconvolve`, on one CPU thread."""

import argparse
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise, product
from math import log
from statistics import geometric_mean
from time import perf_counter
from typing import NamedTuple

import numpy as np
from scipy import signal
from threadpoolctl import threadpool_limits

import gpuconv
from gpuconv.geometry.window import Shape

_SIDES = {  # by rank; a shape is drawn from between each two
    1: (16, 128, 1000, 5000, 30_000, 200_000, 1_500_000),
    2: (8, 24, 64, 128, 256, 512, 1200),
    3: (6, 12, 24, 40, 64, 100),
}
_KERNELS = (0.15, 0.4, 0.6, 0.8, 1)  # as powers of the side, likewise
_PLANES = ((1, 1), (1, 1), (1, 1), (1, 1), (1, 1), (6, 1), (1, 3), (4, 2))  # images and channels
_MOST_CELLS = 1 << 18  # of an image that comes with others
_ROUNDS, _ROUND_SECONDS = 3, 0.01


class Case(NamedTuple):
    x: Shape  # (images, channels, *space). Each channel has its own kernel.
    taps: Shape
    mode: str
    dtype: str

    def __str__(self) -> str:
        return f"{len(self.taps)}-D {self.dtype} {self.mode} {self.x} by {self.taps}"


def cases(seed: int) -> Iterator[Case]:
    rng = np.random.default_rng(seed)
    for rank, sides in _SIDES.items():
        for side, power in product(pairwise(sides), pairwise(_KERNELS)):
            space = np.exp(rng.uniform(log(side[0]), log(side[1]), rank)).astype(int)
            taps = np.maximum(space ** rng.uniform(*power), 2).astype(int)
            planes = _PLANES[rng.integers(len(_PLANES)) * (space.prod() <= _MOST_CELLS)]
            dtype = rng.choice(["float32", "float64", "complex64", "complex128"], p=[0.35, 0.35, 0.15, 0.15])
            mode = rng.choice(["full", "same", "valid"])
            yield Case((*planes, *space.tolist()), tuple(taps.tolist()), str(mode), str(dtype))


def contenders(case: Case) -> list[Callable[[], np.ndarray]]:
    """Ours, and then SciPy's two. A single image goes to SciPy without its leading axes."""
    rng, channels = np.random.default_rng(0), case.x[1]
    drawn = (rng.standard_normal((*shape, 2)).view(complex)[..., 0] for shape in (case.x, (channels, 1, *case.taps)))
    x, w = (np.array(each if "complex" in case.dtype else each.real, case.dtype) for each in drawn)
    space = tuple(range(2, x.ndim))
    padding = [(k // 2, (k - 1) // 2) for k in case.taps] if case.mode == "same" else case.mode
    ours = partial(gpuconv.conv, x, np.flip(w, space), padding=padding, groups=channels, algorithm="fft", backend="cpu")
    theirs = (x[0, 0], w[0, 0], case.mode) if case.x[:2] == (1, 1) else (x, w.swapaxes(0, 1), case.mode, space)
    return [ours, partial(signal.fftconvolve, *theirs), partial(signal.oaconvolve, *theirs)]


def _seconds(call: Callable[[], object]) -> float:
    times: list[float] = []
    while sum(times) < _ROUND_SECONDS:
        start = perf_counter()
        call()
        times.append(perf_counter() - start)
    return min(times)


def measure(case: Case) -> tuple[float, float]:
    """Our seconds and SciPy's. The contenders take turns, and each one's best call counts."""
    calls = contenders(case)
    found, expected = calls[0](), calls[1]()
    np.testing.assert_allclose(found.reshape(expected.shape), expected, 0, 1e-5 * abs(expected).max(), False, str(case))
    ours, *theirs = map(min, zip(*[list(map(_seconds, calls)) for _ in range(_ROUNDS)]))
    return ours, min(theirs)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m bench.fft_race", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", type=re.compile, help="keep the cases whose names match")
    parser.add_argument("--seed", type=int, default=0, help="each draws another set of shapes")
    args, ratios = parser.parse_args(argv), []
    if not (chosen := [case for case in cases(args.seed) if args.pattern.search(str(case))]):
        parser.error("no case matches")
    with threadpool_limits(1):
        for case in chosen:
            ours, theirs = measure(case)
            ratios.append(theirs / ours)
            print(f"{ratios[-1]:5.2f}x {case}: gpuconv {1e3 * ours:.3g}, SciPy {1e3 * theirs:.3g} ms", flush=True)
    behind, mean = sum(ratio < 1 for ratio in ratios), geometric_mean(ratios)
    print(f"{mean:.2f}x SciPy over {len(ratios)} cases, behind on {behind}, and {min(ratios):.2f}x at worst")


if __name__ == "__main__":
    main()
