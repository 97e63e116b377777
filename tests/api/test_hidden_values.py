"""Arguments whose plain array is not what they mean: masked ones, and some images."""

from collections import UserList, deque
from types import SimpleNamespace

import dask.array as da
import numpy as np
import pytest
from PIL import Image

import gpuconv
from gpuconv import nn

MASKED = np.ma.masked_equal([1.0, 3, -999, 7], -999)


class Variable:
    """Like netCDF4's, whose `mask` is only a switch."""

    mask = True

    def __init__(self, array):
        self.array, self.shape, self.dtype, self.ndim = array, array.shape, array.dtype, array.ndim

    def __array__(self, dtype=None, copy=None):
        return self.array

    def __getitem__(self, index):
        return self.array[index]


class Proxy:
    """NumPy reads it through `__array_interface__` or DLPack, which carry no mask."""

    def __getattr__(self, name):
        return getattr(MASKED, name)


def _late_masks():
    """Only one chunk has a mask, so Dask's metadata shows none."""
    return da.from_array(MASKED.data, 2).map_blocks(lambda x: MASKED[2:] if x[0] < 0 else x, meta=np.ones(0))


HIDDEN = {
    "__array__": Variable(MASKED),
    "proxy": Proxy(),
    "interface": SimpleNamespace(__array_interface__=MASKED.data.__array_interface__ | {"mask": ~MASKED.mask}),
    "constant": [1.0, 3, np.ma.masked, 7],
    "items": [1.0, 3, Variable(MASKED[2:3].reshape(())), 7],
    "deque": deque(MASKED),
    "sequence": UserList(MASKED),
}
FOUR = np.ones(4)
CALLS = {
    "x": lambda v: gpuconv.avg_pool1d(v, 2),
    "nested x": lambda v: gpuconv.max_pool1d([[FOUR, v]], 2),
    "weight": lambda v: gpuconv.conv1d(FOUR, v),
    "bias": lambda v: gpuconv.conv1d(FOUR[None], np.ones((4, 1, 1)), v),
    "residual": lambda v: gpuconv.conv_transpose1d(FOUR, [1], residual=v),
    "grad": lambda v: gpuconv.avg_pool_backward([[v]], (1, 1, 8), 2),
    "beside Dask": lambda v: gpuconv.conv1d(da.ones(8, chunks=4), v),
    "layer": lambda v: nn.Linear(4, 1)(v),
    "layer's grad": lambda v: nn.ReLU().backward(FOUR, v),
    "state": lambda v: nn.Linear(1, 4).load_state_dict({"weight": np.ones((4, 1)), "bias": v}),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("hidden", HIDDEN)
def test_a_hidden_mask_is_refused(hidden, call):
    with pytest.raises(TypeError, match="is masked"):
        CALLS[call](HIDDEN[hidden])


@pytest.mark.parametrize("call", ["nested x", "grad", "state"])
def test_a_masked_dask_array_is_refused_where_it_is_computed(call):
    with pytest.raises(TypeError, match="is masked"):
        CALLS[call](_late_masks())


@pytest.mark.parametrize("wrap", [lambda x: x, Variable])
@pytest.mark.parametrize(
    "call",
    [
        lambda v: gpuconv.avg_pool1d(v, 2),
        lambda v: gpuconv.conv1d(v, [1, 1], padding=1, padding_mode="circular"),
        lambda v: gpuconv.conv1d(FOUR, v),
        lambda v: gpuconv.conv1d(FOUR, [1], residual=v),
    ],
)
def test_a_mask_in_one_dask_chunk_is_refused(call, wrap):
    with pytest.raises(TypeError, match="is masked"):
        call(_late_masks().map_blocks(wrap, meta=np.ones(0))).compute()


def test_masked_sizes_are_refused():
    with pytest.raises(TypeError, match="output_size must be an integer"):
        gpuconv.adaptive_avg_pool2d(np.ones((4, 4)), np.ma.masked_equal([2, 3], 3))
    with pytest.raises(TypeError, match="stride must be an integer"):
        gpuconv.avg_pool1d(FOUR, 2, np.ma.masked_equal(3, 3))


@pytest.mark.parametrize("wrap", [Variable, deque, memoryview, lambda x: [Variable(np.array(item)) for item in x]])
def test_the_same_containers_work_without_a_mask(wrap):
    assert gpuconv.avg_pool1d(wrap(np.array([1.0, 3, 5, 7])), 2).tolist() == [2, 6]


def test_a_list_that_holds_itself_is_refused():
    endless = []
    endless.append(endless)
    with pytest.raises(ValueError, match="x is nested"):
        gpuconv.avg_pool1d(endless, 1)


@pytest.mark.parametrize("mode", ["P", "PA", "LAB"])
@pytest.mark.parametrize("call", [lambda x: gpuconv.avg_pool2d(x, 2), lambda x: nn.AvgPool2d(2)([x, x])])
def test_an_image_of_codes_is_refused(mode, call):
    with pytest.raises(TypeError, match=rf"mode '{mode}'.*convert\('RGB'\)"):
        call(Image.new(mode, (4, 4)))


@pytest.mark.parametrize("mode", sorted(set(Image.MODES) - {"1", "P", "PA", "LAB"}))
def test_other_images_give_their_pixels(mode):
    image = Image.new(mode, (2, 2), (200, 130, 90, 60)[: Image.getmodebands(mode)])
    found = gpuconv.avg_pool2d(image, 2, channels_last=True)
    assert found.ravel().tolist() == np.ravel(image.getpixel((0, 0))).tolist()


def test_a_one_bit_image_is_zeros_and_ones(target):
    """Its array is of booleans whose true byte is 255."""
    image = Image.fromarray(np.array([[True, False], [True, True]]))
    assert target.call(gpuconv.avg_pool2d, image, 2).tolist() == [[0.75]]
    assert target.call(gpuconv.conv2d, np.asarray(image), np.ones((2, 2), np.float16)).tolist() == [[3]]
    assert target.call(gpuconv.max_pool2d, np.asarray(image), (2, 1)).tolist() == [[True, True]]
