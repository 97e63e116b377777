"""Filters a Zarr volume larger than the workers' memory, with gpuconv and with map_overlap and SciPy.

python -m bench.out_of_core [--backend gpu]
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import zarr
from distributed import Client, LocalCluster
from scipy import ndimage

import gpuconv
from gpuconv.geometry.dtypes import Array

CHUNK = 128  # cells along each edge: 8 MiB of float32


class Case(NamedTuple):
    name: str
    ours: Callable[[Array], Array]
    theirs: Callable[[Array], Array]


def correlation(taps: int) -> Case:
    kernel = np.random.default_rng(taps).random((taps,) * 3, np.float32)
    kernel /= kernel.sum()
    return Case(
        f"conv3d {taps}x{taps}x{taps}",
        lambda x: gpuconv.conv3d(x, kernel, padding="same", padding_mode="symmetric"),
        lambda x: x.map_overlap(ndimage.correlate, depth=taps // 2, boundary="none", weights=kernel, meta=x),
    )


def maximum(taps: int) -> Case:
    return Case(
        f"max_pool3d {taps}x{taps}x{taps}",
        lambda x: gpuconv.max_pool3d(x, taps, stride=1, padding="same"),
        lambda x: x.map_overlap(ndimage.maximum_filter, depth=taps // 2, boundary="none", size=taps, meta=x),
    )


def store(volume: Array, path: Path) -> float:
    """The seconds that computing and writing take. Uncompressed, since noise does not compress."""
    target: Any = zarr.create_array(
        path, shape=volume.shape, chunks=volume.chunksize, dtype=volume.dtype, compressors=None, overwrite=True
    )
    start = time.perf_counter()
    da.store(volume, target, lock=False)
    return time.perf_counter() - start


def compare(case: Case, folder: Path) -> str:
    source, ours, theirs = (folder / f"{name}.zarr" for name in ("source", "ours", "theirs"))
    our_seconds = store(case.ours(da.from_zarr(source)), ours)
    their_seconds = store(case.theirs(da.from_zarr(source)), theirs)
    difference = abs(da.from_zarr(ours) - da.from_zarr(theirs)).max().compute()
    if not difference < 1e-5:
        raise SystemExit(f"{case.name}: the results differ by {difference}")
    ratio = their_seconds / our_seconds
    return f"| {case.name} | {our_seconds:.1f} | {their_seconds:.1f} | {ratio:.2f}x | {difference:.0e} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chunks", type=int, nargs=3, default=(22, 3, 3), help=f"of {CHUNK} cells, along each axis")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--threads", type=int, default=2, help="in each worker")
    parser.add_argument("--memory", type=int, default=512, help="each worker's limit, in MiB")
    parser.add_argument("--backend", default="cpu", choices=("cpu", "gpu"))
    parser.add_argument("--conv", type=int, nargs="*", default=[3, 5], help="odd kernel sizes to convolve with")
    parser.add_argument("--max", type=int, nargs="*", default=[3], help="odd window sizes to take maxima over")
    args = parser.parse_args()

    volume = da.random.default_rng(0).random([count * CHUNK for count in args.chunks], np.float32, chunks=CHUNK)
    loopback: dict[str, Any] = {"host": "127.0.0.1", "dashboard_address": None}
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(
            n_workers=args.workers, threads_per_worker=args.threads, memory_limit=args.memory << 20, **loopback
        ) as cluster,
        Client(cluster),
        gpuconv.use_backend(args.backend),
    ):
        times = volume.nbytes / (args.workers * args.memory << 20)
        print(f"float32 {volume.shape}, {volume.nbytes >> 20} MiB: {times:.1f} times all workers' memory")
        store(volume, Path(folder, "source.zarr"))
        print(f"Copying it takes {store(da.from_zarr(Path(folder, 'source.zarr')), Path(folder, 'ours.zarr')):.1f} s\n")
        print("| Filter | gpuconv, s | SciPy, s | Speed-up | Largest difference |\n| --- | --- | --- | --- | --- |")
        for case in (*map(correlation, args.conv), *map(maximum, args.max)):
            print(compare(case, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
