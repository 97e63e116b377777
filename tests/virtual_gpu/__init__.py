"""A GPU for machines without one: a stand-in for CUDA under the real CuPy, and an executor of PTX."""
