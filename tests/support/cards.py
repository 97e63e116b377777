"""Cards to plan and emulate for."""

from bench.null_device import H100
from gpuconv.gpu.card import Card

A100 = Card("A100", 80, 108, 163 << 10, 40 << 30, (12, 9))
RTX3090 = Card("RTX 3090", 86, 82, 99 << 10, 24 << 30, (12, 9))
T4 = Card("T4", 75, 40, 64 << 10, 16 << 30, (12, 9))

CARDS = (H100, A100, RTX3090, T4)
