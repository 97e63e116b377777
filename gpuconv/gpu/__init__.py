"""Plans problems as kernel launches and runs them. Only `cupy_device` and `installation` import CuPy."""
