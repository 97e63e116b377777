"""Find an object in a photograph by sliding it over the photograph as a filter and thresholding the response.

Without --object, small flowers of differing brightness and noise are first hidden in the photograph.
"""

import time

import numpy as np
from common import announce_backend, command_line, panels, photograph, pixels, save
from matplotlib.patches import Rectangle

import gpuconv

FLOWER_BOX = (170, 90, 460, 380)  # in flower.jpg
FLOWER_SIZE = 32
FLAT = 1e-4  # a variance below which a window is featureless, whatever its rounding errors resemble


def hide_flowers(scene: np.ndarray, count: int = 5) -> tuple[np.ndarray, list[tuple[int, int]]]:
    """Pastes round cut-outs into the scene. Returns the flower's middle, and its top left corner in each copy."""
    flower = pixels(photograph("flower.jpg").crop(FLOWER_BOX).resize((FLOWER_SIZE, FLOWER_SIZE)))
    inside = np.hypot(*(np.indices(flower.shape[:2]) - (FLOWER_SIZE - 1) / 2)) < FLOWER_SIZE / 2
    rng = np.random.default_rng(0)
    grid = np.array(scene.shape[:2]) // (2 * FLOWER_SIZE)
    cells = rng.permutation(list(np.ndindex(*grid)))[:count]
    corners = sorted(tuple((2 * FLOWER_SIZE * cell + rng.integers(FLOWER_SIZE, size=2)).tolist()) for cell in cells)
    for top, left in corners:
        copy = np.clip(flower * rng.uniform(0.6, 1) + rng.normal(0, 0.03, flower.shape), 0, 1)
        scene[top : top + FLOWER_SIZE, left : left + FLOWER_SIZE][inside] = copy[inside]
    rim = FLOWER_SIZE // 6
    return flower[rim:-rim, rim:-rim], [(top + rim, left + rim) for top, left in corners]


def likeness(scene: np.ndarray, template: np.ndarray) -> np.ndarray:
    """The correlation coefficient, from -1 to 1, of the template with each window. Both are (height, width, 3)."""
    height, width, _ = template.shape

    def window_mean(image: np.ndarray) -> np.ndarray:
        rows = gpuconv.avg_pool2d(image, (height, 1), stride=1, channels_last=True)
        return gpuconv.avg_pool2d(rows, (1, width), stride=1, channels_last=True)

    if height > scene.shape[0] or width > scene.shape[1]:
        raise SystemExit(f"the object, {width}x{height} pixels, does not fit in the photograph")
    pattern = template - template.mean(axis=(0, 1))
    if pattern.var() < FLAT:
        raise SystemExit("the object is one flat colour, so it has no pattern to look for")
    covariance = gpuconv.conv2d(scene, pattern.transpose(2, 0, 1)[None], channels_last=True)[..., 0] / pattern.size
    variance = (window_mean(scene**2) - window_mean(scene) ** 2).mean(axis=-1)
    return covariance / np.sqrt(np.maximum(variance, FLAT) * pattern.var())


def peaks(response: np.ndarray, size: tuple[int, ...], threshold: float) -> list[tuple[int, int]]:
    """The places above the threshold that beat all others within half the object's size."""
    best = response
    for window in ((size[0] | 1, 1), (1, size[1] | 1)):
        best = gpuconv.max_pool2d(best, window, stride=1, padding="same")
    return [(top, left) for top, left in np.argwhere((response == best) & (response > threshold)).tolist()]


def dimensions(text: str) -> tuple[int, int]:
    width, height = map(int, text.split("x"))
    return width, height


def main() -> None:
    parser = command_line(__doc__, "find_object.png")
    parser.add_argument("--image", default="china.jpg", help="the photograph to search")
    parser.add_argument("--object", help="a small picture of what to find, at the scale it has in the photograph")
    parser.add_argument("--size", type=dimensions, help="resize the photograph first, such as to 3840x2160")
    parser.add_argument("--threshold", type=float, default=0.8, help="the least correlation that counts")
    args = parser.parse_args()

    image = photograph(args.image)
    scene = pixels(image.resize(args.size or image.size))
    template, hidden = (pixels(photograph(args.object)), None) if args.object else hide_flowers(scene)
    with gpuconv.use_backend(announce_backend(args.backend)):
        start = time.perf_counter()
        response = likeness(scene, template)
        found = peaks(response, template.shape, args.threshold)
    print(f"Searched {scene.shape[1]}x{scene.shape[0]} pixels in {time.perf_counter() - start:.2f} s")
    for top, left in found:
        print(f"  x={left} y={top}: correlation {response[top, left]:.2f}")
    if hidden is None:
        print(f"Matches: {len(found)}")
    else:
        right = len(set(found) & set(hidden))
        print(f"Found {right} of {len(hidden)} hidden flowers, and {len(found) - right} false matches")

    figure, axes = panels([("matches", scene), ("correlation with the object", response)], columns=2, width=7)
    for top, left in found:
        axes[0].add_patch(Rectangle((left, top), *template.shape[1::-1], fill=False, color="cyan", linewidth=2))
    save(figure, args.picture)


if __name__ == "__main__":
    main()
