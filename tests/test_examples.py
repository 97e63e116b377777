"""The examples, run as their users run them, and checked against what they claim."""

import importlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional

from gpuconv import nn

EXAMPLES = Path(__file__).parent.parent / "examples"
AT_FULL_SPEED = pytest.mark.real_gpu("billions of multiplications")


@pytest.fixture
def example(monkeypatch, tmp_path):
    """Imports an example, with an empty working directory."""
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.chdir(tmp_path)
    return importlib.import_module


@pytest.fixture
def run(example, monkeypatch, capsys):
    def output(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        example(name).main()
        return capsys.readouterr().out

    return output


def _assert_drawn(path):
    with Image.open(path) as picture:
        assert np.asarray(picture).std() > 20


def test_the_demo_needs_no_torch_and_explains_its_fallback_once(tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('torch is not installed')")
    search = os.pathsep.join(map(str, [tmp_path, EXAMPLES.parent]))
    environment = os.environ | {"PYTHONPATH": search, "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [sys.executable, EXAMPLES / "demo.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "FallbackWarning" not in done.stderr
    assert re.match("No usable GPU, so this runs on NumPy.*(CuPy|NVIDIA)", done.stdout)
    assert "All 24 numbers are right" in done.stdout
    _assert_drawn(tmp_path / "results/demo.png")


@pytest.mark.gpu
def test_the_demo_on_a_gpu(run):
    assert re.search("(?s)Running on the GPU.*All 24 numbers are right.*backend gpu", run("demo"))


def test_the_demo_fails_on_a_wrong_number(run, example, monkeypatch):
    monkeypatch.setattr(example("demo"), "FIRST", example("demo").OTHER)
    with pytest.raises(SystemExit, match="wrong"):
        run("demo", "--backend", "cpu")


@pytest.mark.parametrize(
    ("backend", "size"), [("cpu", "480x320"), pytest.param("gpu", "3840x2160", marks=AT_FULL_SPEED)]
)
def test_every_hidden_flower_is_found(run, backend, size):
    assert "Found 5 of 5 hidden flowers, and 0 false matches" in run(
        "find_object", "--backend", backend, "--size", size
    )
    _assert_drawn("results/find_object.png")


@pytest.mark.gpu
def test_an_object_is_found_on_a_gpu(run, example):
    scene = example("common").photograph("china.jpg").crop((170, 10, 250, 70))
    scene.save("roof.png")
    scene.crop((30, 25, 45, 40)).save("finial.png")
    output = run("find_object", "--image", "roof.png", "--object", "finial.png", "--threshold", "0.99")
    assert "Running on the GPU" in output
    assert re.findall("x=.*", output) == ["x=30 y=25: correlation 1.00"]


def test_an_object_from_a_file_is_found_where_it_was_cut_out(run, example):
    example("common").photograph("china.jpg").crop((190, 25, 225, 60)).save("finial.png")
    output = run("find_object", "--backend", "auto", "--object", "finial.png", "--threshold", "0.95")
    assert re.findall("x=.*", output) == ["x=190 y=25: correlation 1.00"]


@pytest.mark.parametrize("backend", ["cpu", pytest.param("gpu", marks=[pytest.mark.gpu, pytest.mark.sweep])])
def test_a_shaken_photograph_is_restored(run, example, backend):
    example("common").photograph("china.jpg").crop((190, 100, 222, 120)).save("roof.png")
    output = run("deconvolve", "--backend", backend, "--image", "roof.png", "--iterations", "4")
    before, after = map(float, re.findall(r"([\d.]+) dB", output))
    assert after > before + 1
    _assert_drawn("results/deconvolve.png")


def test_an_object_larger_than_the_photograph_is_refused(run):
    with pytest.raises(SystemExit, match="640x427 pixels, does not fit"):
        run("find_object", "--backend", "cpu", "--object", "flower.jpg", "--size", "320x200")


@pytest.mark.parametrize("backend", ["cpu", pytest.param("gpu", marks=AT_FULL_SPEED)])
def test_digits_are_learned(run, backend):
    output = run("train_digits", "--backend", backend, "--epochs", "8")
    assert float(re.search(r"accuracy: ([\d.]+)%", output)[1]) >= 97
    _assert_drawn("results/train_digits.png")


def test_training_on_a_gpu_follows_numpy(example, gpu):
    def trained(backend):
        rng = np.random.default_rng(0)
        images, labels = rng.standard_normal((64, 1, 8, 8), np.float32), rng.integers(10, size=64)
        layers = nn.Conv2d(1, 4, 3, rng=rng), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 10, rng=rng)
        net = nn.Sequential(*layers).to(backend)
        example("train_digits").train(net, images, labels, 1, rng)
        return net.state_dict()

    expected = trained("cpu")
    for name, weight in trained("gpu").items():
        np.testing.assert_allclose(weight, expected[name], atol=1e-6)
    assert gpu.launched


@pytest.fixture
def classify(example, monkeypatch):
    """The example, skipping the test at a file that is neither in the cache nor reachable."""
    pytest.importorskip("huggingface_hub")
    pytest.importorskip("safetensors")
    module = example("classify")
    download = module.model_file

    def model_file(model, name):
        try:
            return download(model, name)
        except module.LocalEntryNotFoundError:
            pytest.skip(f"needs the network, to download {model}")

    monkeypatch.setattr(module, "model_file", model_file)
    return module


def _reference_resnet(state, x, depths):
    """With the batch norms, additions and ReLUs as separate steps."""

    def normed(conv, norm, x, stride=1):
        weight = state[f"{conv}.weight"]
        statistics = [state[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias")]
        return functional.batch_norm(functional.conv2d(x, weight, None, stride, weight.shape[2] // 2), *statistics)

    x = functional.max_pool2d(normed("conv1", "bn1", x, 2).relu(), 3, 2, 1)
    for stage, depth in enumerate(depths, 1):
        for index in range(depth):
            block, stride = f"layer{stage}.{index}.", 1 + (stage > 1 and index == 0)
            y = x
            for number, step in enumerate((1, stride, 1) if block + "bn3.bias" in state else (stride, 1), 1):
                y = normed(f"{block}conv{number}", f"{block}bn{number}", y.relu(), step)
            if y.shape != x.shape:
                x = normed(block + "downsample.0", block + "downsample.1", x, stride)
            x = (x + y).relu()
    return functional.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"])


@pytest.mark.parametrize(("model", "depths"), [("resnet18", (2, 2, 2, 2)), ("resnet50", (3, 4, 6, 3))])
def test_pretrained_scores_equal_pytorch(classify, model, depths):
    model = f"timm/{model}.a1_in1k"
    state = classify.load_file(classify.model_file(model, "model.safetensors"))
    config = json.loads(classify.model_file(model, "config.json").read_bytes())["pretrained_cfg"]
    x = classify.prepare(classify.photograph("china.jpg"), config)
    tensors = {name: torch.tensor(value).double() for name, value in state.items()}
    expected = _reference_resnet(tensors, torch.tensor(x).double().permute(0, 3, 1, 2), depths).numpy()
    scores = classify.resnet(classify.fold(state, np.asarray), x)
    assert np.abs(scores - expected).max() < 1e-5 * np.abs(expected).max()


@pytest.mark.usefixtures("classify")
def test_the_palace_is_recognised(run):
    assert run("classify", "--backend", "cpu", "--model", "timm/resnet50.a1_in1k").splitlines()[1].endswith("palace")
