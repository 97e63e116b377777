"""CUDA tensors for a PyTorch without CUDA: real tensors on GPU memory, whose stream and allocator are CuPy objects.

Only what gpuconv asks of a CUDA tensor works. PyTorch's own kernels would read the memory from the host.
"""

import ctypes
from contextlib import contextmanager

import cupy
import torch

from gpuconv.geometry.boxes import dense_strides, slowest_first
from gpuconv.interop import ordinary_tensors, tensors


def _view(tensor):
    """The stored values, whatever the tensor's flags say."""
    memory = cupy.cuda.UnownedMemory(tensor.data_ptr(), tensor.nbytes, tensor, tensor.get_device())
    strides = [step * tensor.itemsize for step in tensor.stride()]
    dtype = tensors.numpy_dtype("a tensor", tensor.dtype)
    return cupy.ndarray(tuple(tensor.shape), dtype, cupy.cuda.MemoryPointer(memory, 0), strides)


class _Tensor(torch.Tensor):
    is_cpu, is_cuda = False, True

    @property
    def device(self):
        return torch.device("cuda", self.get_device())

    def get_device(self):
        return cupy.cuda.runtime.pointerGetAttributes(self.data_ptr()).device


def _wrap(array):
    """A tensor that keeps a dense CuPy array alive."""
    memory = (ctypes.c_byte * array.nbytes).from_address(array.data.ptr)
    memory.owner = array
    flat = torch.frombuffer(memory, dtype=getattr(torch, array.dtype.name))
    return flat.as_strided(array.shape, [step // array.itemsize for step in array.strides]).as_subclass(_Tensor)


class PretendTorch:
    """`stream` is PyTorch's current stream, a side stream of the GPU that was current, and `pool` its allocator."""

    view = staticmethod(_view)

    def __init__(self, monkeypatch):
        self.stream, self.pool = cupy.cuda.Stream(non_blocking=True), cupy.cuda.MemoryPool()
        self._empty_on_host = torch.empty_strided
        monkeypatch.setattr(torch.cuda, "device", cupy.cuda.Device)
        monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda gpu: self.stream.ptr, raising=False)
        monkeypatch.setattr(torch, "empty_strided", self._empty_strided)
        monkeypatch.setattr(torch, "empty", self._empty(torch.empty))
        monkeypatch.setattr(ordinary_tensors, "_ORDINARY_TYPES", {*ordinary_tensors._ORDINARY_TYPES, _Tensor})
        monkeypatch.setattr(tensors, "to_dlpack", lambda tensor: _view(tensor).__dlpack__(stream=-1))
        monkeypatch.setattr(_Tensor, "resolve_conj", lambda t: self._computed(cupy.conj, t) if t.is_conj() else t)

    @contextmanager
    def working(self):
        """CuPy's work in the block counts as PyTorch's."""
        with cupy.cuda.Device(self.stream.device_id), cupy.cuda.using_allocator(self.pool.malloc):
            previous = cupy.cuda.get_current_stream()
            self.stream.use()
            try:
                yield
            finally:
                previous.use()

    def _computed(self, function, tensor):
        with self.working():
            return _wrap(function(_view(tensor)))

    def _empty(self, on_host):
        def empty(*shape, **options):
            if torch.device(options.get("device") or "cpu").type != "cuda":
                return on_host(*shape, **options)
            return self._empty_strided(shape, dense_strides(shape, range(len(shape))), **options)

        return empty

    def _empty_strided(self, shape, steps, dtype, device):
        if device.type != "cuda":
            return self._empty_on_host(shape, steps, dtype=dtype, device=device)
        order, undo = slowest_first(steps)
        try:
            with self.working():
                memory = cupy.empty([shape[axis] for axis in order], tensors.numpy_dtype("a tensor", dtype))
        except MemoryError:
            raise torch.OutOfMemoryError("CUDA out of memory") from None
        return _wrap(memory.transpose(undo))

    def tensor(self, values):
        with self.working():
            return _wrap(cupy.asarray(values))

    def values(self, tensor):
        """Waits for PyTorch's stream alone."""
        assert tensor.is_cuda
        with self.working():
            return _view(tensor).copy().get()
