"""Lets a device load kernels that are not part of the product, or not as the product has them."""

from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from gpuconv.dispatch import loading
from gpuconv.gpu.runtime import source


@contextmanager
def kernels_from(folder: Path):
    """Within the block, files in `folder` are found as if they were in kernels/. Their names must be new."""
    read, path = source.read, source.path
    with patch.multiple(
        source,
        read=lambda name: (folder / name).read_text() if (folder / name).exists() else read(name),
        path=lambda name: f"{name}.cu" if (folder / f"{name}.cu").exists() else path(name),
    ):
        yield


@contextmanager
def edited(name: str, old: str, new: str):
    """Within the block, kernels of this name compile with `new` in place of `old`."""
    from gpuconv.gpu.runtime import cupy_runtime

    def text(kernel):
        original = source.source(kernel)
        assert old in original or kernel.name != name
        return original.replace(old, new) if kernel.name == name else original

    def forget():
        cupy_runtime._compile.cache_clear()
        loading.remembered.cache_clear()

    forget()
    try:
        with patch.object(cupy_runtime, "source", text):
            yield
    finally:
        forget()
