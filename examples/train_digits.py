"""Train a small convolutional network on scikit-learn's handwritten digits, and draw what it has learned."""

import numpy as np
from common import announce_backend, command_line, panels, save
from sklearn.datasets import load_digits
from tqdm import trange

import gpuconv
from gpuconv import nn

BATCH = 32


def cross_entropy(scores: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
    """The mean loss, and its gradient with respect to the scores."""
    shifted = scores - scores.max(axis=1, keepdims=True)
    logs = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    wanted = np.eye(scores.shape[1], dtype=scores.dtype)[labels]
    return float(-(logs * wanted).sum() / len(labels)), (np.exp(logs) - wanted) / len(labels)


def train(net: nn.Layer, images: np.ndarray, labels: np.ndarray, epochs: int, rng: np.random.Generator) -> None:
    """Gradient descent with momentum, at a rate that falls to zero."""
    weights = net.state_dict()
    velocity = {name: np.zeros_like(value) for name, value in weights.items()}
    progress = trange(epochs, unit="epoch")
    for epoch in progress:
        losses = []
        for batch in np.array_split(rng.permutation(len(images)), len(images) // BATCH):
            loss, grad = cross_entropy(net(images[batch]), labels[batch])
            for name, gradient in net.backward(images[batch], grad)[1].items():
                velocity[name] = 0.9 * velocity[name] + gradient
                weights[name] -= 0.05 * (1 - epoch / epochs) * velocity[name]
            net.load_state_dict(weights)
            losses.append(loss)
        progress.set_postfix(loss=f"{np.mean(losses):.3f}", refresh=False)


def strip(planes: np.ndarray) -> np.ndarray:
    """Planes side by side, each scaled to fill 0 to 1, with gaps between them."""
    planes = planes - planes.min(axis=(1, 2), keepdims=True)
    planes = planes / np.maximum(planes.max(axis=(1, 2), keepdims=True), 1e-9)
    zoom = 24 // planes.shape[1]
    planes = planes.repeat(zoom, axis=1).repeat(zoom, axis=2)
    return np.hstack(list(np.pad(planes, [(0, 0), (0, 0), (0, 3)], constant_values=np.nan)))[:, :-3]


def main() -> None:
    parser = command_line(__doc__, "train_digits.png")
    parser.add_argument("--epochs", type=int, default=12, help="passes over the training set")
    parser.add_argument("--seed", type=int, default=0, help="for the split, the first weights and the batches")
    args = parser.parse_args()
    rng = np.random.default_rng(args.seed)

    digits = load_digits()
    images, labels = (digits.images[:, None] / 8 - 0.6).astype(np.float32), digits.target
    held_out, training = np.split(rng.permutation(len(images)), [len(images) // 4])
    net = nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1, rng=rng),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1, rng=rng),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(32 * 4 * 4, 10, rng=rng),
    )
    backend = announce_backend(args.backend)
    print(net.to(backend).summary((1, 1, 8, 8)))
    with gpuconv.use_backend(backend):
        train(net, images[training], labels[training], args.epochs, rng)
        guesses = net(images[held_out]).argmax(axis=1)
        first, second = (net[:depth](images[held_out[0]]) for depth in (2, 4))
    print(f"Held-out accuracy: {np.mean(guesses == labels[held_out]):.2%} of {len(held_out)} digits")

    rows = [
        (f"held-out digits, read as {' '.join(map(str, guesses[:16]))}", strip(images[held_out[:16], 0])),
        ("the first layer's learned filters", strip(net.state_dict()["0.weight"][:, 0])),
        ("their activations for the first digit", strip(first)),
        ("half of the second layer's activations", strip(second[:16])),
    ]
    save(panels(rows, columns=1, width=12, colours="viridis")[0], args.picture)


if __name__ == "__main__":
    main()
