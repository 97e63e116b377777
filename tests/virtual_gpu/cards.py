"""The cards that a virtual GPU can be."""

from typing import NamedTuple


class Specification(NamedTuple):
    arch: int  # 90 for compute capability 9.0
    multiprocessors: int
    shared_kib: int  # the most that one block can opt in to
    memory_gib: int


CARDS = {
    "GTX1080": Specification(61, 20, 48, 8),
    "V100": Specification(70, 80, 96, 16),
    "T4": Specification(75, 40, 64, 15),
    "A100": Specification(80, 108, 163, 40),
    "RTX3090": Specification(86, 82, 99, 24),
    "L4": Specification(89, 58, 99, 22),
    "RTX4090": Specification(89, 128, 99, 24),
    "H100": Specification(90, 132, 227, 80),
    "H200": Specification(90, 132, 227, 140),
    "B200": Specification(100, 148, 227, 178),
    "RTX5090": Specification(120, 170, 99, 31),
}
