"""Cards to plan for and to run on."""

from dataclasses import replace

from gpuconv.gpu.device import Device
from tests.virtual_gpu import cards


def _card(name):
    arch, multiprocessors, shared_kib, memory_gib = cards.CARDS[name]
    return Device(name, arch, multiprocessors, shared_kib << 10, memory_gib << 30, (12, 9))


CARDS = H100, A100, RTX3090, T4, GTX1080 = tuple(map(_card, ("H100", "A100", "RTX3090", "T4", "GTX1080")))
H100_WITHOUT_WGMMA = replace(H100, nvrtc=(12, 8))  # too old a compiler for the Hopper schedule
