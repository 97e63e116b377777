"""The planning side of kernels/gemm: the kernels that can run any convolution."""
