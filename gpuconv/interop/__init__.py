"""Arrays other than NumPy's and CuPy's: lists, tensors, DLPack, the CUDA array interface and Dask."""
