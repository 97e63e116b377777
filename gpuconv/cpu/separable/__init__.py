"""All the passes of an image filter, fused: each block is padded once, and stays in cache until it is finished.

The padded tile is flattened, so a pass along any axis combines cells that are a fixed step apart. It also computes
false windows, which straddle two rows and are never stored. Since all blocks have one shape, their operations are bound
to the scratch once, and a small image keeps that scratch for its next call.
"""

from gpuconv.cpu.separable.blocking import choose_blocking
from gpuconv.cpu.separable.running import Fused

__all__ = ["Fused", "choose_blocking"]
