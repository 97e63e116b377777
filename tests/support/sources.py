"""Lets a device load kernels that are not part of the product, or not as the product has them."""

from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from gpuconv.dispatch import on_device
from gpuconv.gpu import source


def kernels_from(folder: Path):
    """A context in which files in `folder` are found as if they were in kernels/. Their names must be new."""
    read = source.read
    return patch.object(
        source, "read", lambda name: (folder / name).read_text() if (folder / name).exists() else read(name)
    )


@contextmanager
def edited(name: str, old: str, new: str):
    """Within the block, kernels of this name compile with `new` in place of `old`."""
    from gpuconv.gpu import cupy_device

    def text(kernel):
        original = source.source(kernel)
        assert old in original or kernel.name != name
        return original.replace(old, new) if kernel.name == name else original

    def forget():
        cupy_device._compile.cache_clear()
        on_device._prepare.cache_clear()

    forget()
    try:
        with patch.object(cupy_device, "source", text):
            yield
    finally:
        forget()
