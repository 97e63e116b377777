"""Dask arrays: one call becomes a lazy call on each block. Imported only once a Dask array has been seen."""

from gpuconv.interop.dask.graph import run_chunked

__all__ = ["run_chunked"]
