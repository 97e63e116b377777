"""Dask arrays: one call becomes a lazy call on each block. Imported only once a Dask array has been seen."""
