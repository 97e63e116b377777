"""What gpuconv says of libraries, drivers and cards that do not fit together, and which extra it picks for them."""

import os
import subprocess
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import gpuconv
from gpuconv import nn
from gpuconv.gpu.runtime import gpu_status

ARCHS = {12: (50, 52, 53, 61, 70, 75, 80, 90), 13: (75, 80, 90, 110)}


@pytest.fixture
def installation(cupy, monkeypatch):
    """The module, in a process that has yet to look for its GPU."""
    from gpuconv.gpu.runtime import installation

    monkeypatch.setattr(gpu_status, "found", None)
    return installation


def assert_falls_back(message):
    assert not gpuconv.gpu_available()
    with pytest.warns(gpuconv.FallbackWarning, match=message):
        assert gpuconv.conv1d([1, 2, 3], [1, 10], backend="gpu").tolist() == [21, 32]


@pytest.mark.parametrize("version", ["13.6.0", "14.0.1", "14.1.0rc1"])
def test_an_old_cupy_is_named_by_every_route(cupy, installation, monkeypatch, version):
    monkeypatch.setattr(cupy, "__version__", version)
    message = rf"CuPy {version} is too old; upgrade it to 14\.1"
    assert_falls_back(message)
    for call in (lambda x: gpuconv.avg_pool1d(x, 1), nn.ReLU()):
        with pytest.warns(gpuconv.FallbackWarning, match=message):
            assert call(cupy.asarray(np.arange(3.0))).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("built_for", "nvrtc", "driver", "arch", "advice"),
    [
        (12, 12, 12000, 70, None),
        (12, 12, 13000, 61, None),
        (12, 13, 13000, 90, None),
        (
            12,
            13,
            12080,
            90,
            "driver for CUDA 12 cannot load what NVRTC 13.*a PyTorch built for CUDA 12.*update the driver",
        ),
        (12, 13, 13000, 70, "sm_70, which NVRTC 13 cannot compile for.*a PyTorch built for CUDA 12"),
        (13, 13, 13000, 70, "sm_70, which NVRTC 13 cannot compile for; uninstall cupy-cuda13x.*cuda12 extra"),
        (12, 12, 13000, 110, "sm_110, which NVRTC 12.9 does not know.*cuda13 extra"),
        (12, 12, 12080, 52, "sm_52, and the kernels need sm_53"),
    ],
)
def test_the_compiler_must_suit_the_driver_and_the_card(
    cupy, installation, monkeypatch, built_for, nvrtc, driver, arch, advice
):
    runtime = cupy.cuda.runtime
    properties = runtime.getDeviceProperties(0) | dict(zip(("major", "minor"), divmod(arch, 10)))
    monkeypatch.setattr(installation, "device_of", installation.device_of.__wrapped__)  # without its cache
    monkeypatch.setattr(runtime, "getDeviceProperties", lambda index: properties)
    monkeypatch.setattr(runtime, "runtimeGetVersion", lambda: 1000 * built_for)
    monkeypatch.setattr(runtime, "driverGetVersion", lambda: driver)
    monkeypatch.setattr(cupy.cuda.nvrtc, "getVersion", lambda: (nvrtc, 9))
    monkeypatch.setattr(cupy.cuda.nvrtc, "getSupportedArchs", lambda: ARCHS[nvrtc])
    if advice:
        assert_falls_back(advice)
    else:
        assert gpuconv.gpu_available()


@pytest.mark.parametrize(
    ("driver", "advice"), [(12080, "update the driver, or .*cuda12 extra"), (0, "no NVIDIA driver")]
)
def test_a_driver_too_old_for_cupy_is_told_from_none(cupy, installation, monkeypatch, driver, advice):
    def refuse():
        raise cupy.cuda.runtime.CUDARuntimeError(35)  # cudaErrorInsufficientDriver

    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", refuse)
    monkeypatch.setattr(cupy.cuda.runtime, "driverGetVersion", lambda: driver)
    assert_falls_back(advice)


@pytest.mark.parametrize(("driver", "major", "loads"), [(12080, 9, 1), (13000, 7, 1), (13000, 9, 0)])
def test_nvrtc_12_is_loaded_first_where_13_would_not_do(cupy, installation, monkeypatch, driver, major, loads):
    if not any(metadata.distributions(name="nvidia-cuda-nvrtc-cu12")):
        pytest.skip("needs the cuda12 extra")
    loaded, properties = [], cupy.cuda.runtime.getDeviceProperties(0) | {"major": major, "minor": 0}
    monkeypatch.setattr(installation, "device_of", installation.device_of.__wrapped__)
    monkeypatch.setattr(installation, "ctypes", SimpleNamespace(CDLL=loaded.append))
    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceProperties", lambda index: properties)
    monkeypatch.setattr(cupy.cuda.runtime, "driverGetVersion", lambda: driver)
    gpuconv.gpu_available()
    assert [Path(path).name for path in loaded if Path(path).exists()] == ["libnvrtc.so.12"] * loads


def test_missing_headers_makes_the_gpu_unavailable(installation, monkeypatch):
    monkeypatch.setattr("cuda.pathfinder.find_nvidia_header_directory", lambda name: None)
    assert_falls_back("no CUDA headers.*cuda12 or cuda13 extra")


def test_an_nvrtc_that_loads_but_cannot_compile_makes_the_gpu_unavailable(cupy, installation, monkeypatch):
    def refuse(program, options):
        raise cupy.cuda.nvrtc.NVRTCError(7)

    monkeypatch.setattr(cupy.cuda.nvrtc, "compileProgram", refuse)
    assert_falls_back("cannot run NVRTC.*BUILTIN_OPERATION_FAILURE")


@pytest.mark.parametrize(
    ("cuda", "cards", "extra"),
    [
        ("12.8", "9.0", "cuda12"),
        ("13.0", "6.1", "cuda12"),
        ("13.0", "8.6 7.0", "cuda12"),
        ("13.0", "7.5", "cuda13"),
        ("13.1", "12.0 10.0", "cuda13"),
        (None, "", ""),
    ],
)
def test_the_makefile_gets_an_extra_that_serves_every_card(tmp_path, cuda, cards, extra):
    answer = f'[ $# = 0 ] && echo "| Driver Version: 580.65  CUDA Version: {cuda} |" || printf "%s\\n" {cards}'
    (tool := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{answer if cuda else 'exit 9'}\n")
    tool.chmod(0o755)
    script, path = Path(__file__).parents[2] / "scripts/cuda_extra.sh", f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    assert subprocess.check_output(["sh", script], env={"PATH": path}, text=True).strip() == extra
