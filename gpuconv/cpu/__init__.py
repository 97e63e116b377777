"""The NumPy backend. It works block by block, so that scratch stays in cache and never grows with the problem."""

from gpuconv.cpu.methods import choose, method

__all__ = ["choose", "method"]
