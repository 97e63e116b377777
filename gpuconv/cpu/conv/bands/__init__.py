"""Convolution with small groups, where im2col would spend its time copying.

Only the taps of the later axes are copied out. For each cell of the first axis that gives `depth` matrix rows:

    lowered[cell, (channel, later taps), (batch, later positions)]

A window along the first axis is then a run of consecutive rows, which BLAS reads in place. Where the filters are too
few to fill its registers, a band of several positions goes at once, against a banded matrix of weights.
"""

from gpuconv.cpu.conv.bands.blocking import MAX_WEIGHTS, can_run, pays
from gpuconv.cpu.conv.bands.forward import correlate
from gpuconv.cpu.conv.bands.gradient import weight_gradient

__all__ = ["MAX_WEIGHTS", "can_run", "correlate", "pays", "weight_gradient"]
