"""The planning side of kernels/common: what the families of kernels share."""
