"""GPU copies of NumPy arrays that keep their strides, alignment and overlap."""

import numpy as np
from numpy.lib.array_utils import byte_bounds

from gpuconv.geometry.boxes import slowest_first
from gpuconv.gpu.tensor import WIDEST_ACCESS

_POISON = 0xFF  # NaN in every float format
_LONGEST_IMAGE = 64 << 20  # of a longer stretch, which is mostly gaps, only the elements are moved


def poisoned_allocation(size):
    """A CuPy allocator. Unlike a pool it neither rounds sizes up, which hides overruns, nor keeps old results."""
    import cupy

    pointer = cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)
    pointer.memset_async(_POISON, min(size, _LONGEST_IMAGE))
    return pointer


def _read(pointer, size):
    import cupy

    return cupy.ndarray(size, np.uint8, pointer).get()


def download(array):
    """A dense NumPy copy, with its axes in the same order in memory. Raw bytes cross, so that no kernel compiles."""
    ends = [(length - 1) * step for length, step in zip(array.shape, array.strides)]
    first, size = sum(min(end, 0) for end in ends), sum(map(abs, ends)) + array.itemsize
    with array.device:
        if not array.size or size > _LONGEST_IMAGE:
            return array.get()
        view = np.ndarray(array.shape, array.dtype, _read(array.data + first, size), -first, array.strides)
    order, undo = slowest_first(array.strides)
    return view.transpose(order).copy().transpose(undo)


class Mirror:
    """One allocation, for arrays that overlap. Their copies are in native byte order, with poison in the gaps."""

    def __init__(self, arrays, start, end):
        import cupy

        self._origin = start - start % WIDEST_ACCESS
        self._size = end - self._origin
        self._pointer = poisoned_allocation(self._size)
        self._image = np.full(self._size, _POISON, np.uint8) if self._size <= _LONGEST_IMAGE else None
        self.copies = {}  # by the id of the original
        for array in arrays:
            shape, dtype, offset, strides = self._layout(array)
            self.copies[id(array)] = copy = cupy.ndarray(shape, dtype, self._pointer + offset, strides)
            if self._image is None:
                copy[...] = cupy.asarray(array.astype(dtype))
            else:
                self._view(self._image, array)[...] = array
        if self._image is not None:
            cupy.ndarray(self._size, np.uint8, self._pointer).set(self._image)

    def _layout(self, array):
        dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
        return array.shape, dtype, array.ctypes.data - self._origin, array.strides

    def _view(self, memory, array):
        shape, dtype, offset, strides = self._layout(array)
        return np.ndarray(shape, dtype, memory, offset, strides)

    def assert_unchanged(self, but):
        """No input has been written, nor a gap between the elements of the original array `but`."""
        if self._image is not None:
            before, after = self._image.copy(), _read(self._pointer, self._size)
            if id(but) in self.copies:
                self._view(before, but)[...] = self._view(after, but)[...] = 0
            assert np.array_equal(before, after), "the call wrote to an input, or between the elements of out"


def mirrors(arrays):
    """A `Mirror` for each stretch of memory that the arrays cover. None of them may be empty."""
    found, group, start, end = [], [], 0, 0
    for array in sorted(arrays, key=byte_bounds):
        low, high = byte_bounds(array)
        if group and low >= end:
            found.append(Mirror(group, start, end))
            group = []
        start, end = (start, max(end, high)) if group else (low, high)
        group.append(array)
    return [*found, Mirror(group, start, end)] if group else found
