"""The command line, photographs and pictures that the examples share."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_image

import gpuconv


def command_line(description: str | None, picture: str | None = None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--backend", choices=["gpu", "cpu", "auto"], default="gpu", help="where to run")
    if picture:
        parser.add_argument("--picture", type=Path, default=Path("results", picture), help="where to draw")
    return parser


def announce_backend(requested: str) -> str:
    """Says in one line where the work will run and why, and returns "gpu" or "cpu"."""
    if requested != "gpu":
        print(f"Running on NumPy, as --backend {requested} asks{' for host arrays' * (requested == 'auto')}.")
        return "cpu"
    if not gpuconv.gpu_available():
        cause = gpuconv.explain(gpuconv.conv1d, [1.0], [1.0], backend="gpu").split("GPU: ", 1)[-1]
        print(f"No usable GPU, so this runs on NumPy, which is slower but gives the same answers: {cause}.")
        return "cpu"
    print("Running on the GPU, as there is a usable one.")
    return "gpu"


def photograph(name: str) -> Image.Image:
    """A file, or one of scikit-learn's two samples, china.jpg and flower.jpg."""
    if name in ("china.jpg", "flower.jpg") and not Path(name).exists():
        return Image.fromarray(load_sample_image(name))
    try:
        with Image.open(name) as image:
            return ImageOps.exif_transpose(image).convert("RGB")
    except OSError as error:
        raise SystemExit(f"cannot read the photograph {name}: {error}") from None


def pixels(image: Image.Image) -> np.ndarray:
    """(height, width, 3), from 0 to 1."""
    return np.asarray(image, np.float32) / 255


def panels(
    images: Sequence[tuple[str, np.ndarray]], columns: int, width: float, colours: str = "gray"
) -> tuple[Figure, list[Any]]:
    """Titled images in a grid, each `width` inches wide."""
    rows = -(-len(images) // columns)
    height = width * max(image.shape[0] / image.shape[1] for _, image in images) + 0.4
    figure = Figure((columns * width, rows * height), layout="constrained")
    for index, (title, image) in enumerate(images):
        axes = figure.add_subplot(rows, columns, index + 1, title=title, xticks=[], yticks=[])
        axes.imshow(image, cmap=colours)
    return figure, figure.axes


def save(figure: Figure, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
    print(f"Drew {path}")
