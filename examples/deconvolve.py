"""Undo a camera's shake by Richardson-Lucy deconvolution.

A photograph is smeared along a known path and given photon noise, and is then restored from that alone. The default is
scikit-learn's china.jpg, by danielbuechele on Flickr, under CC BY 2.0.
"""

import time
from typing import Any

import numpy as np
from common import announce_backend, command_line, panels, photograph, pixels, save

from gpuconv import ndimage

PHOTONS = 20_000  # in a white pixel
SPACE = (0, 1)  # each colour is filtered by itself
DETAIL = (slice(40, 280), slice(60, 380))  # china.jpg's tower


def shake(size: int = 15) -> np.ndarray:
    """The point spread function of a camera that moves along a curve: what it makes of one point of light."""
    moments = np.linspace(-1, 1, 1000)
    rows, columns = 0.5 * np.sin(3 * moments), 0.8 * moments
    exposure = np.histogram2d(rows, columns, size, [(-1, 1)] * 2)[0]
    return ndimage.gaussian_filter(exposure / exposure.sum(), 0.5, output=np.float32)


def richardson_lucy(seen: Any, psf: Any, iterations: int) -> Any:
    """Each step blurs the estimate, and spreads its ratio to what was seen back over the pixels that caused it."""
    estimate = seen.copy()
    for _ in range(iterations):
        expected = ndimage.convolve(estimate, psf, axes=SPACE)
        estimate *= ndimage.correlate(seen / expected.clip(1e-6), psf, axes=SPACE)
    return estimate


def decibels(image: np.ndarray, truth: np.ndarray) -> float:
    """The peak signal-to-noise ratio."""
    return float(-10 * np.log10(np.mean((image - truth) ** 2)))


def main() -> None:
    parser = command_line(__doc__, "deconvolve.png")
    parser.add_argument("--image", default="china.jpg", help="the photograph to blur and restore")
    parser.add_argument("--iterations", type=int, default=40, help="more are sharper, and noisier")
    args = parser.parse_args()

    on_gpu, truth, psf = announce_backend(args.backend) == "gpu", pixels(photograph(args.image)), shake()
    photons = np.random.default_rng(0).poisson(PHOTONS * ndimage.convolve(truth, psf, axes=SPACE))
    seen = (photons / PHOTONS).astype(np.float32)
    start = time.perf_counter()
    if on_gpu:  # the same function, on arrays that stay there for all its steps
        import cupy

        restored = richardson_lucy(cupy.asarray(seen), psf, args.iterations).get()
    else:
        restored = richardson_lucy(seen, psf, args.iterations)
    print(f"{args.iterations} iterations took {time.perf_counter() - start:.2f} s")

    images = {"shaken": seen.clip(0, 1), "restored": restored.clip(0, 1)}
    titles = [f"{name}: {decibels(image, truth):.1f} dB" for name, image in images.items()]
    print(*titles, sep="\n")
    shown = DETAIL if args.image == "china.jpg" else ()
    save(panels([(title, image[shown]) for title, image in zip(titles, images.values())], 2, 3.6)[0], args.picture)


if __name__ == "__main__":
    main()
