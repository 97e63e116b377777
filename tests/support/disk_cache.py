"""Keeps compiled files in the checkout's .cache/ folder, named by what went into them."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[2] / ".cache"


def cached(folder: str, key: object, suffix: str, make: Callable[[Path], object]) -> Path:
    """The file that `make` writes. It appears whole or not at all, so threads and processes may race for it."""
    path = ROOT / folder / (hashlib.sha256(repr(key).encode()).hexdigest()[:32] + suffix)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent) as drafts:
            draft = Path(drafts, path.name)
            make(draft)
            draft.replace(path)
    return path
