"""The NumPy backend. It works block by block, so that scratch stays in cache and never grows with the problem."""

from gpuconv.cpu.methods import choose, method
from gpuconv.cpu.splitting import on_every_core

__all__ = ["choose", "method", "on_every_core"]
