"""Compiles and launches plans. Only `cupy_runtime` and `installation` import CuPy."""
