"""Holds the PTX executor to other people's kernels, which are right on hardware.

Each must give the right result and set off no check. They need nvcc and the `outside-kernels` extra, so pytest finds
these files only when it is given them by name, as `python -m tests.virtual_gpu.outside_kernels` does.
"""
