"""The emulated device keeps a GPU's limits, and counts its traffic."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from gpuconv.gpu.plan import Kernel
from tests.emulator.compiler import CompileError, build
from tests.emulator.launch import KernelFault
from tests.probes.run import run_probe
from tests.support.cards import RTX3090
from tests.support.sources import kernels_from

WORDS = np.arange(4096, dtype=np.int32)


def steps(global_step, shared_step):
    return np.array([global_step, shared_step], np.int32).view("V8")[0]


def load(device, width=1, shared_bytes=0):
    with kernels_from(Path(__file__).parent / "emulator" / "planted"):
        return device.load(Kernel.of("strided", N=width), shared_bytes)


@pytest.mark.parametrize(
    ("width", "global_step", "shared_step", "sectors", "block_sectors", "wavefronts", "ideal"),
    [
        (1, 1, 1, 4, 8, 1, 1),
        (1, 0, 2, 1, 1, 2, 1),
        (1, 2, 32, 8, 16, 32, 1),
        (1, 8, 33, 32, 64, 1, 1),
        (2, 2, 2, 8, 16, 2, 2),
        (4, 4, 4, 16, 32, 4, 4),
        (4, 8, 32, 32, 64, 32, 4),
        (4, 4, 36, 16, 32, 4, 4),
    ],
)
def test_counters_match_a_count_by_hand(
    gpu, width, global_step, shared_step, sectors, block_sectors, wavefronts, ideal
):
    device, blocks, warps = gpu.device, 3, 6
    device.counting = True
    args = (device.upload(WORDS), device.upload(WORDS), steps(global_step, shared_step))
    load(device, width)((blocks,), (64,), args, shared_mem=16384)
    (counters,) = device.counters
    assert (counters.sectors_read, counters.block_sectors_read) == (warps * sectors, blocks * block_sectors)
    assert counters.sectors_written == counters.block_sectors_written == warps * 4 * width
    assert (counters.wavefronts, counters.ideal_wavefronts) == (2 * warps * wavefronts, 2 * warps * ideal)
    assert counters.global_requests == 2 * warps
    stores = [counts for line, counts in counters.by_line().items() if line.endswith("strided.cu:8")]
    assert sum(counts.wavefronts for counts in stores) == warps * wavefronts


def test_tensor_core_work_is_counted(gpu):
    gpu.device.counting = True
    for name in ("mma_bf16", "mma_f64", "add"):
        run_probe(gpu.device, name)
    assert [counters.mmas for counters in gpu.device.counters] == [1, 4, 0]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"blocks": 0}, "cannot have 0 blocks"),
        ({"blocks": 2**31}, "cannot have 2147483648 blocks"),
        ({"threads": 65}, "launch bounds"),
        ({"shared": 49 << 10}, "may have 49152"),
        ({"shared": 100 << 10, "declared": 100 << 10}, "may have 101376"),
        ({"shared": 255}, "out of bounds"),
        ({"params": ()}, "2 arguments for 3 parameters"),
        ({"params": (np.int32(1),)}, "argument 2 has 4 bytes, but its parameter 8"),
        ({"source": WORDS}, "argument 0 is not a device array"),
        ({"source": None}, "null pointer"),
        ({"step": 2}, "a gap between elements"),
        ({"gpu": 1}, "loaded on GPU 0"),
    ],
)
def test_a_bad_launch_is_refused(gpu, change, complaint):
    device = gpu.on(RTX3090).device
    words, kernel_params = device.upload(WORDS), (steps(1, 1),)

    def launch(blocks=1, threads=64, shared=256, declared=0, source=words, params=kernel_params, step=1, gpu=0):
        with device.using(gpu):
            out = device.empty((128,), WORDS.dtype)[::step]
        load(device, shared_bytes=declared)((blocks,), (threads,), (source, out, *params), shared_mem=shared)

    launch(shared=99 << 10, declared=99 << 10)
    with pytest.raises(KernelFault, match=complaint):
        launch(**change)


@pytest.mark.parametrize(
    ("body", "arch", "complaint"),
    [("ptx::commit_copies();", 75, "commit_copies"), ("__shared__ float tile[8];", 90, "tile")],
)
def test_what_is_not_emulated_does_not_compile(body, arch, complaint):
    with pytest.raises(CompileError, match=complaint):
        build(f'extern "C" __global__ void __launch_bounds__(32) k(int* x) {{ {body} }}', "k", arch)


def test_threads_launch_side_by_side_on_their_own_gpus(gpu):
    device = gpu.device
    with device.using(1):
        on_second = load(device)
    kernels = load(device), on_second

    def work(number):
        with device.using(number % 2):
            out = device.empty((65,), WORDS.dtype)
            kernels[number % 2]((50,), (64,), (device.upload(WORDS + number), out, steps(1, 1)), shared_mem=256)
        return out.data.device_id, device.download(out).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [(n % 2, [*range(n, n + 64), -1]) for n in range(8)]
    assert device.current() == 0


def test_allocations_fail_on_demand(gpu):
    gpu.device.allocations_left = 1
    assert np.isnan(gpu.get(gpu.device.transient((3,), np.dtype(np.float16)))).all()
    with pytest.raises(MemoryError):
        gpu.device.upload(WORDS)
