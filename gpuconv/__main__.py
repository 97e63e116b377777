"""`python -m gpuconv` reports versions and the GPU, and checks each backend on a small problem."""

import platform
import sys
from collections.abc import Iterator
from functools import partial

import numpy as np

import gpuconv
from gpuconv.geometry.problems import Algorithm
from gpuconv.gpu.runtime import gpu_status


def _checks(backend: str) -> Iterator[tuple[str, bool]]:
    """Small integers, so that every dtype's result is exact."""
    rng = np.random.default_rng(0)
    x, w = rng.integers(-2, 3, (2, 16, 10, 12)), rng.integers(-2, 3, (24, 16, 3, 3))
    expected = np.einsum("nchwij,kcij->nkhw", np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3)), w)
    kernels = [Algorithm.direct, Algorithm.im2col, Algorithm.implicit_gemm]  # "fft" is CuPy's, and is not exact
    algorithms = [Algorithm.auto] if backend == "cpu" else kernels
    for dtype in ("float16", "float32", "float64"):
        conv = partial(gpuconv.conv2d, x.astype(dtype), w.astype(dtype), backend=backend)
        for algorithm in algorithms:
            yield f"conv2d {dtype} {algorithm}", np.array_equal(conv(algorithm=algorithm), expected)
    blocks = x.reshape(2, 16, 5, 2, 6, 2)
    yield "max_pool2d", np.array_equal(gpuconv.max_pool2d(x, 2, backend=backend), blocks.max((3, 5)))
    yield "avg_pool2d", np.array_equal(gpuconv.avg_pool2d(x, 2, backend=backend), blocks.mean((3, 5)))


def main() -> int:
    runtime, unavailable = gpu_status.find()
    cupy = getattr(sys.modules.get("cupy"), "__version__", "absent")
    print(f"gpuconv {gpuconv.__version__}, Python {platform.python_version()}, NumPy {np.__version__}, CuPy {cupy}")
    if runtime and not unavailable:
        device = runtime.device()
        nvrtc = ".".join(map(str, device.nvrtc))
        print(f"GPU: {device.name}, sm_{device.arch}, {device.memory_bytes / 2**30:.0f} GiB, NVRTC {nvrtc}")
    else:
        print(f"GPU: none, because {unavailable}")
    passed = True
    for backend in ("cpu",) if unavailable else ("cpu", "gpu"):
        wrong = [name for name, right in _checks(backend) if not right]
        print(f"Self-check on {backend}:", f"WRONG results from {', '.join(wrong)}" if wrong else "passed")
        passed &= not wrong
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
