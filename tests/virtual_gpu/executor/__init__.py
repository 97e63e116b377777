"""Runs PTX on the CPU, and checks it as it goes. README.md says what is checked and what is not modelled."""

from tests.virtual_gpu.executor.counters import Counters, Counts, total
from tests.virtual_gpu.executor.errors import PtxError
from tests.virtual_gpu.executor.module import Module
from tests.virtual_gpu.executor.tensor_maps import encode_im2col, encode_tiled

__all__ = ["Counters", "Counts", "Module", "PtxError", "encode_im2col", "encode_tiled", "total"]
