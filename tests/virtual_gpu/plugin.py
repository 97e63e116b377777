"""Gives pytest virtual GPUs where there is no real one. It loads before other plugins, some of which import CuPy."""

from tests import virtual_gpu

if not virtual_gpu.is_on() and not virtual_gpu.has_real_gpu():
    virtual_gpu.switch_on(["H100", "H100", "A100", "RTX3090", "T4", "GTX1080"])
