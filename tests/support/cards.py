"""Cards to plan and emulate for."""

from gpuconv.gpu.card import Card

H100 = Card("H100", 90, 132, 227 << 10, 80 << 30, (12, 9))
A100 = Card("A100", 80, 108, 163 << 10, 40 << 30, (12, 9))
RTX3090 = Card("RTX 3090", 86, 82, 99 << 10, 24 << 30, (12, 9))
T4 = Card("T4", 75, 40, 64 << 10, 16 << 30, (12, 9))

CARDS = (H100, A100, RTX3090, T4)
