"""Classify a photograph with a pretrained ResNet from Hugging Face, without PyTorch.

Each batch norm is folded into its convolution, and each shortcut and ReLU is fused into one.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from common import announce_backend, command_line, photograph, pixels
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from PIL import Image
from safetensors.numpy import load_file

import gpuconv

NAMES_FROM = "microsoft/resnet-50"  # timm's repositories hold no class names; this one's config has ImageNet's
REVISIONS = {  # the commits that this example was checked with; other models come from their main branch
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    NAMES_FROM: "34c2154c194f829b11125337b98c8f5f9965ff19",
}
NORM_EPSILON = 1e-5

Weights = dict[str, tuple[Any, Any]]  # a convolution's weight and bias, by name


def model_file(model: str, name: str) -> Path:
    if Path(model).is_dir():
        return Path(model, name)
    return Path(hf_hub_download(model, name, revision=REVISIONS.get(model)))


def fold(state: dict[str, np.ndarray], move: Callable[[np.ndarray], Any]) -> Weights:
    """A trained batch norm scales and shifts each channel, which the weight and bias before it can do."""
    weights = {"fc": (state["fc.weight"][:, :, None, None], state["fc.bias"])}
    for norm in (key.removesuffix(".running_var") for key in state if key.endswith(".running_var")):
        conv = norm.replace("bn", "conv").replace("downsample.1", "downsample.0")
        scale = state[f"{norm}.weight"] / np.sqrt(state[f"{norm}.running_var"] + NORM_EPSILON)
        bias = state[f"{norm}.bias"] - state[f"{norm}.running_mean"] * scale
        weights[conv] = state[f"{conv}.weight"] * scale[:, None, None, None], bias
    return {name: (move(weight), move(bias)) for name, (weight, bias) in weights.items()}


def resnet(weights: Weights, x: Any) -> Any:
    """Scores (N, classes) for images (N, height, width, 3). The weights' names give the depth."""

    def conv(name: str, x: Any, stride: int = 1, activation: str | None = "relu", residual: Any = None) -> Any:
        weight, bias = weights[name]
        padding = weight.shape[-1] // 2
        return gpuconv.conv2d(
            x, weight, bias, stride, padding, activation=activation, residual=residual, channels_last=True
        )

    x = gpuconv.max_pool2d(conv("conv1", x, stride=2), 3, stride=2, padding=1, channels_last=True)
    for stage in range(1, 5):
        for index in range(sum(name.startswith(f"layer{stage}.") and name.endswith("conv1") for name in weights)):
            block, stride = f"layer{stage}.{index}", 2 if stage > 1 and index == 0 else 1
            shortcut = conv(f"{block}.downsample.0", x, stride, None) if f"{block}.downsample.0" in weights else x
            if f"{block}.conv3" in weights:
                x = conv(f"{block}.conv2", conv(f"{block}.conv1", x), stride)
                x = conv(f"{block}.conv3", x, residual=shortcut)
            else:
                x = conv(f"{block}.conv2", conv(f"{block}.conv1", x, stride), residual=shortcut)
    return conv("fc", gpuconv.adaptive_avg_pool2d(x, 1, channels_last=True), activation=None)[:, 0, 0]


def prepare(image: Image.Image, config: dict[str, Any]) -> np.ndarray:
    """The central square, scaled and normalised as the model's configuration asks."""
    side = min(image.size) * config["crop_pct"]
    left, top = (image.width - side) / 2, (image.height - side) / 2
    square = image.resize(config["input_size"][1:], Image.Resampling.BICUBIC, (left, top, left + side, top + side))
    return ((pixels(square) - config["mean"]) / config["std"]).astype(np.float32)[None]


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--image", default="china.jpg", help="the photograph")
    parser.add_argument("--model", default="timm/resnet18.a1_in1k", help="or timm/resnet50.a1_in1k, or a folder")
    parser.add_argument("--names", default=NAMES_FROM, help="a model or folder whose config.json has id2label")
    args = parser.parse_args()

    image = photograph(args.image)
    backend = announce_backend(args.backend)
    move: Callable[[np.ndarray], Any] = np.asarray
    if backend == "gpu":
        import cupy

        move = cupy.asarray
    config = json.loads(model_file(args.model, "config.json").read_bytes())["pretrained_cfg"]
    names = json.loads(model_file(args.names, "config.json").read_bytes())["id2label"]
    weights = fold(load_file(model_file(args.model, "model.safetensors")), move)
    with gpuconv.use_backend(backend):
        scores = np.array(resnet(weights, move(prepare(image, config)))[0].tolist())

    odds = np.exp(scores - scores.max())
    for index in np.argsort(-scores)[:5]:
        print(f"{odds[index] / odds.sum():6.1%}  {names[str(index)]}")


if __name__ == "__main__":
    try:
        main()
    except LocalEntryNotFoundError:
        raise SystemExit("cannot reach Hugging Face; connect, or give folders to --model and --names") from None
