"""Tensor maps, through the driver's encoders."""

from dataclasses import replace

import numpy as np
import pytest

from gpuconv.gpu.tensor_map import Element, Positions, TensorMap, TensorMapRefused
from tests import virtual_gpu

pytestmark = pytest.mark.skipif(not virtual_gpu.is_on(), reason="a real driver may allow more than cuda.h says")

TILED = TensorMap("in", 0, Element.bits16, (64, 1, 192), (128, 128), 64, 64, 128)


def im2col(rank, lower=0, upper=0, step=1, **changes):
    sizes, axes = (64, *[40000] * (rank - 2), 1), rank - 2
    sizes = sizes if rank < 5 else (64, 40, 40, 40, 1)
    strides = tuple(int(2 * np.prod(sizes[:axis])) for axis in range(1, rank))
    positions = Positions((lower,) * axes, (upper,) * axes, (step,) * axes)
    return replace(TILED, sizes=sizes, strides=strides, positions=positions, **changes)


LIMITS = {  # a map on the limit, and one past it
    "address": (replace(TILED, offset=16), replace(TILED, offset=8)),
    "rank": tuple(replace(TILED, sizes=(64, *[1] * n), strides=(128,) * n) for n in (4, 5)),
    "empty axis": (replace(TILED, sizes=(64, 1, 1)), replace(TILED, sizes=(64, 1, 0))),
    "long axis": tuple(replace(TILED, sizes=(64, 1, 2**32 + more)) for more in (0, 1)),
    "stride alignment": tuple(replace(TILED, strides=(128, stride)) for stride in (144, 136)),
    "long stride": tuple(replace(TILED, strides=(128, 2**40 - less)) for less in (16, 0)),
    "overlapping axes": (TILED, replace(TILED, strides=(128, 112))),
    "box lines": (replace(TILED, lines=256), replace(TILED, lines=257)),
    "box channels": tuple(replace(TILED, channels=count, swizzle=0) for count in (256, 264)),
    "line alignment": (replace(TILED, channels=8), replace(TILED, channels=4)),
    "line within the swizzle": tuple(replace(TILED, channels=count, swizzle=64) for count in (32, 40)),
    "im2col rank": (im2col(3), im2col(2)),
    "pixels": (im2col(3, lines=1024), im2col(3, lines=1025)),
    "pixel channels": tuple(im2col(3, channels=count, swizzle=0) for count in (256, 264)),
    "step": (im2col(3, step=8), im2col(3, step=9)),
    "empty bounding box": (im2col(3, 20000, -19999), im2col(3, 20000, -20000)),
    **{f"lower corner {n}": (im2col(n, -end), im2col(n, -end - 1)) for n, end in ((3, 32768), (4, 128), (5, 16))},
    **{f"upper corner {n}": (im2col(n, 0, end - 1), im2col(n, 0, end)) for n, end in ((3, 32768), (4, 128), (5, 16))},
}


@pytest.mark.parametrize("limit", LIMITS)
def test_the_encoder_keeps_the_drivers_limits(gpu, limit):
    allowed, refused = LIMITS[limit]
    with gpu.runtime.using(gpu.index):
        assert gpu.runtime.tensor_map(allowed, 1 << 20).nbytes == 128
        with pytest.raises(TensorMapRefused):
            gpu.runtime.tensor_map(refused, 1 << 20)


def test_only_a_small_array_loses_the_drivers_wrong_flag(gpu):
    with gpu.runtime.using(gpu.index):
        maps = [gpu.runtime.tensor_map(replace(TILED, sizes=(64, 1, lines)), 1 << 20) for lines in (1023, 1024)]
    assert [np.frombuffer(encoded, np.uint64)[1] >> 21 & 1 for encoded in maps] == [0, 1]
