"""`out` that reaches an input's bytes through a second mapping."""

import mmap
import tracemalloc
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest
import torch

import gpuconv
from gpuconv.dispatch import overlap

KERNEL = np.arange(9, dtype="f4").reshape(3, 3)
LARGE = 1500  # a side, for a result that is not simply buffered


def _image(side):
    return np.random.default_rng(0).integers(0, 9, (side, side)).astype("f4")


def _memmap(path):
    return np.memmap(path, "f4", "r+")


def _raw_mmap(path):
    with open(path, "r+b") as file:
        return np.frombuffer(mmap.mmap(file.fileno(), 0), "f4")


def _tensor(path):
    return torch.from_file(str(path), shared=True, size=path.stat().st_size // 4)


def _view_in_a_tensor(path):
    return torch.from_numpy(_memmap(path))


def _copy_on_write(path):
    return np.memmap(path, "f4", "c")


def _blur(x, out=None):
    return gpuconv.conv2d(x, KERNEL, padding="same", out=out)


@pytest.fixture(params=["listed", "unlisted"])
def system(request, monkeypatch):
    """Only Linux lists a process's mappings."""

    def missing(path, mode):
        raise FileNotFoundError(path)

    if request.param == "unlisted":
        monkeypatch.setattr(overlap, "open", missing, raising=False)


@pytest.mark.usefixtures("system")
@pytest.mark.parametrize("side", [600, LARGE])
@pytest.mark.parametrize(
    ("read", "write"),
    [
        (_memmap, _memmap),
        (_raw_mmap, _memmap),
        (_copy_on_write, _raw_mmap),
        (_tensor, _tensor),
        (_memmap, _view_in_a_tensor),
    ],
)
def test_two_mappings_of_one_file(tmp_path, side, read, write):
    x, path, link = _image(side), tmp_path / "image", tmp_path / "link"
    x.tofile(path)
    link.hardlink_to(path)
    _blur(read(path).reshape(side, side), write(link).reshape(side, side))
    np.testing.assert_array_equal(np.fromfile(path, "f4").reshape(x.shape), _blur(x))


def test_two_attachments_of_shared_memory():
    x = _image(LARGE)
    first = SharedMemory(create=True, size=x.nbytes)
    second = SharedMemory(first.name)
    first.unlink()
    source, out = (np.ndarray(x.shape, "f4", memory.buf) for memory in (first, second))
    source[...] = x
    assert np.array_equal(gpuconv.max_pool2d(source, 3, 1, 1, out=out), gpuconv.max_pool2d(x, 3, 1, 1))


def test_a_tensor_in_shared_memory_is_not_taken_for_private():
    assert overlap.is_private(torch.ones(4)[1:])
    assert not overlap.is_private(torch.ones(4).share_memory_())


def test_a_residual_mapped_at_another_offset(tmp_path):
    x, path, skipped = _image(LARGE), tmp_path / "image", 8
    np.vstack([x, x[:skipped]]).tofile(path)
    residual, out = (np.memmap(path, "f4", "r+", offset, x.shape) for offset in (0, x[:skipped].nbytes))
    gpuconv.conv2d(x, KERNEL, padding="same", residual=residual, out=out)
    np.testing.assert_array_equal(out, _blur(x) + x)


def _peak_bytes(source, out):
    tracemalloc.start()
    _blur(source, out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def _assert_written_directly(source, out):
    source[...] = _image(LARGE)
    expected = np.empty(out.shape, "f4")
    assert _peak_bytes(source, out) < _peak_bytes(np.array(source), expected) + out.nbytes / 2
    np.testing.assert_array_equal(out, expected)


@pytest.mark.usefixtures("system")
def test_different_files_need_no_second_result(tmp_path):
    _assert_written_directly(*(np.memmap(tmp_path / name, "f4", "w+", shape=(LARGE, LARGE)) for name in "ab"))


def test_different_parts_of_one_file_need_no_second_result(tmp_path):
    np.zeros((2, LARGE, LARGE), "f4").tofile(tmp_path / "both")
    _assert_written_directly(*(_raw_mmap(tmp_path / "both").reshape(2, LARGE, LARGE)[half] for half in (0, 1)))


def test_a_tensor_is_written_where_numpy_only_reads_through_dlpack(monkeypatch):
    from_dlpack = np.from_dlpack
    monkeypatch.setattr(np, "from_dlpack", lambda tensor: np.broadcast_to(from_dlpack(tensor), tensor.shape))
    out = torch.zeros(4)
    gpuconv.avg_pool1d(torch.tensor([1.0, 3, 5, 7]), 2, out=out[::2])
    assert out.tolist() == [2, 0, 6, 0]
