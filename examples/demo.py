"""A small example with known answers, then a photograph through convolution and pooling."""

from functools import partial

import numpy as np
from common import announce_backend, command_line, panels, photograph, pixels, save

import gpuconv

# Two images of three 5x5 channels, and three 3x3 filters of which the last two are alike.
IMAGES = [
    [
        [[1, 2, 9, 2, 7], [5, 0, 3, 1, 8], [4, 1, 3, 0, 6], [2, 5, 2, 9, 5], [6, 5, 1, 3, 2]],
        [[4, 5, 7, 0, 8], [5, 8, 5, 3, 5], [4, 2, 1, 6, 5], [7, 3, 2, 1, 0], [6, 1, 2, 2, 6]],
        [[3, 7, 4, 5, 0], [5, 4, 6, 8, 9], [6, 1, 9, 1, 6], [9, 3, 0, 2, 4], [1, 2, 5, 5, 2]],
    ],
    [
        [[7, 2, 1, 4, 2], [5, 4, 6, 5, 0], [1, 2, 4, 2, 8], [5, 9, 0, 5, 1], [7, 6, 2, 4, 6]],
        [[5, 4, 2, 5, 7], [6, 1, 4, 0, 5], [8, 9, 4, 7, 6], [4, 5, 5, 6, 7], [1, 2, 7, 4, 1]],
        [[7, 4, 8, 9, 7], [5, 5, 8, 1, 4], [3, 2, 2, 5, 2], [1, 0, 3, 7, 6], [4, 5, 4, 5, 5]],
    ],
]
FIRST = [[[1, 0, 1], [0, 1, 0], [1, 0, 1]], [[3, 1, 3], [1, 3, 1], [3, 1, 3]], [[1, 2, 1], [2, 2, 2], [1, 2, 1]]]
OTHER = [[[5, 1, 5], [2, 1, 2], [5, 1, 5]], [[1, 1, 1], [1, 1, 1], [1, 1, 1]], [[2, 0, 2], [0, 2, 0], [2, 0, 2]]]
EXPECTED = [
    [[[174, 191], [130, 122]], [[197, 244], [165, 159]], [[197, 244], [165, 159]]],
    [[[168, 171], [153, 185]], [[188, 178], [168, 200]], [[188, 178], [168, 200]]],
]


def worked_example() -> None:
    result = gpuconv.conv2d(IMAGES, [FIRST, OTHER, OTHER], stride=2)
    print(f"\nconv2d of two 3x5x5 images with three 3x3 filters, stride 2, gives shape {result.shape}:")
    for index, maps in enumerate(result):
        print(f"  image {index}:", *(plane.tolist() for plane in maps))
    if not np.array_equal(result, EXPECTED):
        raise SystemExit(f"That is wrong: the answer is {EXPECTED}")
    print(f"All {result.size} numbers are right.")


def edges(photo: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """Sobel filters on the mean of the colours, each with both signs, since the ReLU keeps only one."""
    across = np.outer([1, 2, 1], [-1, 0, 1]).astype(np.float32) / 12
    filters = np.stack([across, -across, across.T, -across.T])[:, None].repeat(3, axis=1)
    convolve = partial(gpuconv.conv2d, padding=1, padding_mode="replicate", activation="relu", channels_last=True)
    print("\n" + gpuconv.explain(convolve, photo, filters))
    maps = convolve(photo, filters)
    strongest = gpuconv.max_pool2d(maps, 4, channels_last=True)
    coarse = gpuconv.avg_pool2d(photo, 8, channels_last=True)
    print(f"photograph {photo.shape} -> conv2d {maps.shape} -> max_pool2d {strongest.shape}")
    return [
        ("photograph", photo),
        ("conv2d: vertical edges", np.sqrt(maps[..., :2].max(-1))),
        ("conv2d: horizontal edges", np.sqrt(maps[..., 2:].max(-1))),
        ("avg_pool2d, 8x8", coarse),
        ("max_pool2d, 4x4: vertical edges", np.sqrt(strongest[..., :2].max(-1))),
        ("max_pool2d, 4x4: horizontal edges", np.sqrt(strongest[..., 2:].max(-1))),
    ]


def main() -> None:
    parser = command_line(__doc__, "demo.png")
    parser.add_argument("--image", default="china.jpg", help="the photograph")
    args = parser.parse_args()
    with gpuconv.use_backend(announce_backend(args.backend)):
        worked_example()
        figure, _ = panels(edges(pixels(photograph(args.image))), columns=3, width=5)
    save(figure, args.picture)


if __name__ == "__main__":
    main()
