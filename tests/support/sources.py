"""Lets a device load kernels that are not part of the product."""

from pathlib import Path
from unittest.mock import patch

from gpuconv.gpu import source


def kernels_from(folder: Path):
    """A context in which files in `folder` are found as if they were in kernels/. Their names must be new."""
    read = source.read
    return patch.object(
        source, "read", lambda name: (folder / name).read_text() if (folder / name).exists() else read(name)
    )
