"""Narrow groups on small planes, each of which is one long run for BLAS.

Some taps shift the input before a product, and those of the first axis may shift its results afterwards. So k x k taps
move 2k runs, and multiply no zeros:

    shifted[(filter, first tap), cell] = weights[(filter, first tap), (channel, later taps)] @ lowered
"""

from gpuconv.cpu.conv.shifts.passes import correlate, weight_gradient
from gpuconv.cpu.conv.shifts.planning import suits

__all__ = ["correlate", "suits", "weight_gradient"]
