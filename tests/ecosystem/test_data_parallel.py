"""A converted model in two processes under DistributedDataParallel, on the loopback interface."""

import subprocess
import sys
from datetime import timedelta

import pytest

torch = pytest.importorskip("torch")
ours = pytest.importorskip("gpuconv.torch")


def network():
    torch.manual_seed(0)
    nn = torch.nn
    layers = nn.Conv2d(2, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(4, 3, 3, padding=1), nn.AdaptiveAvgPool2d(1)
    return nn.Sequential(*layers, nn.Flatten())


def train(model, share):
    images, labels = torch.randn(4, 8, 2, 8, 8), torch.randint(3, (4, 8))
    for x, y in zip(images[:, share], labels[:, share]):
        model.zero_grad()
        torch.nn.functional.cross_entropy(model(x), y).backward()
        for parameter in model.parameters():
            parameter.data -= 0.5 * parameter.grad
    return [parameter.detach() for parameter in model.parameters()]


def main(rank, folder):
    store = f"file://{folder}/store"
    torch.distributed.init_process_group("gloo", store, timedelta(minutes=3), world_size=2, rank=rank)
    trained = train(torch.nn.parallel.DistributedDataParallel(ours.convert(network())), slice(rank, None, 2))
    torch.save(trained, f"{folder}/{rank}.pt")
    torch.distributed.destroy_process_group()


@pytest.mark.sweep
def test_two_halves_train_as_pytorch_does_on_the_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    workers = [
        subprocess.Popen([sys.executable, "-m", "tests.ecosystem.test_data_parallel", rank, tmp_path]) for rank in "01"
    ]
    try:
        assert [worker.wait(300) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    expected = train(network(), slice(None))
    for rank in "01":
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), expected)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
