"""Worker processes of a real cluster on the loopback interface."""

import os

import numpy as np
import pytest

import gpuconv

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path_factory.mktemp("workers")}
    # Without a dashboard the scheduler still serves its health routes, by default on a fixed port.
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "10s"}),  # how long a dead worker is tried
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        cluster.get_client() as client,
    ):
        yield client


def layers(x):
    weight = np.random.default_rng(1).integers(-3, 4, (4, 1, 3, 3))
    y = gpuconv.conv2d(x, weight, np.arange(4), padding=1, padding_mode="circular", groups=2, activation="relu")
    return gpuconv.max_pool2d(y, 3, 2, ceil_mode=True)


X = np.random.default_rng(0).integers(-9, 9, (1, 2, 40, 36))


def test_zarr_to_zarr(client, tmp_path):
    zarr = pytest.importorskip("zarr")
    source = zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(1, 1, 20, 13))
    layers(da.from_zarr(source)).rechunk(10).to_zarr(str(tmp_path / "y.zarr"))
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "y.zarr")[...], layers(X))


def test_workers_use_the_callers_backend(client):
    client.run(lambda: os.environ.update(GPUCONV_BACKEND="misspelt"))
    try:
        np.testing.assert_array_equal(layers(da.from_array(X, 20)).compute(), layers(X))
    finally:
        client.run(lambda: os.environ.pop("GPUCONV_BACKEND"))


@pytest.mark.sweep
def test_a_worker_lost_midway(client, tmp_path):
    """The worker that first finishes a block in the last column dies, with whatever it holds."""

    def die_once(block, block_id):
        if block_id[-1] == 2:
            try:
                (tmp_path / "died").touch(exist_ok=False)
            except FileExistsError:
                return block
            os._exit(1)
        return block

    before = set(client.run(os.getpid).values())
    y = layers(da.from_array(X, (1, 1, 14, 12)))
    np.testing.assert_array_equal(y.map_blocks(die_once, meta=y._meta).compute(), layers(X))
    client.wait_for_workers(2)
    assert len(before - set(client.run(os.getpid).values())) == 1
