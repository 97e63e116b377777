"""What the Hopper schedule must get right. Each of CHECKS takes a `Gpu`.

A wrong barrier ends in a fault that breaks the context, so the hardware check runs these last.
"""

from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np

from tests.probes.hopper import PROBES
from tests.support.convolutions import PASSES, Layer, relative_error, widened

FORWARD, INPUT, WEIGHT = PASSES
WIDE = Layer((3, 64, 9, 11), (136, 64, 3, 2), padding=((1, 1), (0, 2)))
STRIDED = Layer((2, 96, 13, 10), (40, 96, 3, 4), stride=(2, 3), padding=((2, 0), (1, 3)), dilation=(1, 2))
GROUPED = Layer((2, 96, 7, 9), (192, 32, 3, 3), padding=1, groups=3)
SEQUENCE = Layer((3, 72, 101), (64, 72, 1), stride=2)
VOLUME = Layer((2, 32, 4, 5, 7), (24, 32, 2, 3, 2), stride=(1, 2, 1), padding=1, dilation=(2, 1, 1))
DEEP = Layer((2, 88, 9, 8), (72, 88, 3, 3), padding=1)
WHOLE_STEPS = Layer((3, 96, 16, 8), (80, 48, 3, 3), stride=(2, 1), padding=1, groups=2)  # y is read where it lies
PLANES = Layer((2, 80, 20, 24), (120, 80, 2, 3), padding=1)
STEM = Layer((2, 3, 40, 44), (64, 3, 5, 5), stride=2, padding=2)
UNALIGNED = Layer((5, 36, 19, 13), (42, 36, 3, 3), padding=1)
MANY_TAPS = Layer((2, 8, 21, 30), (24, 8, 15, 11), padding=3)
NARROW = Layer((3, 32, 9, 11), (32, 8, 3, 3), padding=1, groups=4)
MANY_PIXELS = Layer((7, 32, 9, 9), (24, 32, 3, 3), padding=1)


def is_hopper(plan):
    return any(launch.kernel.name == "warpgroup_gemm" for launch in plan.launches)


def is_hopper_patch(plan):
    return any(launch.kernel.name == "warpgroup_patch" for launch in plan.launches)


def is_hopper_gradient(plan):
    return plan.launches[0].kernel.name == "warpgroup_gradient" and not plan.spare


@contextmanager
def few_blocks(target):
    """A card so small that each block has several jobs and its ring wraps."""
    card = replace(target.runtime.device(), sm_count=3)
    with patch.object(target.runtime, "device", lambda: card):
        yield


def _probe(probe, target):
    np.testing.assert_array_equal(probe.run(target.runtime), probe.expected)


def _exact(layer, direction, dtype, target, last="xwy", where=is_hopper, **options):
    with few_blocks(target):
        layer.case(direction, dtype, last=last, **options).check_plans(target, where)


def _flushes(target):
    with patch("gpuconv.gpu.patch.weight_parts.longest_chain", lambda dtype, on_tensor_cores: 256):
        layer = replace(MANY_PIXELS, x=(40, *MANY_PIXELS.x[1:]))
        _exact(
            layer,
            WEIGHT,
            np.float16,
            target,
            where=lambda plan: is_hopper_gradient(plan) and plan.launches[0].kernel["FLUSHES"],
        )


def _on_tile(tile):
    return lambda plan: is_hopper_patch(plan) and f" {tile}x" in plan.label


def _results(case, target, where=is_hopper):
    with few_blocks(target):
        results = [widened(result) for _, result in case.each_plan(target, where)]
    assert results
    return results


def _non_finite_values_stay_local(layer, direction, dtype, target, last="xwy", where=is_hopper, **options):
    """They lie in a group's first channels, which is where the group before would overrun."""
    case = layer.case(direction, dtype, last=last, **options)
    source = case.arrays["y" if direction == INPUT else "x"]
    channel = source.shape[1] // layer.groups * (layer.groups - 1)
    source[0, channel, 2, 3], source[1, channel + 1, 5, 6] = np.nan, np.inf
    with np.errstate(invalid="ignore"):
        expected = widened(case.expected().astype(dtype))
    assert np.isinf(expected).any()
    for result in _results(case, target, where):
        np.testing.assert_array_equal(result, expected)


def _is_one_fma_chain(plan):
    return plan.label.startswith("gemm fma") and len(plan.launches) == 1 and plan.launches[0].kernel["WARPS_K"] == 1


def _split_floats_match_the_fma_kernel(layer, direction, change, target):
    case = layer.case(direction, last="xwy", values="normal")
    rng = np.random.default_rng(1)
    for name in "xwy":
        case.arrays[name][...] = change(case.arrays[name], name, rng)
    expected = case.expected()
    plain, *_ = _results(case, target, _is_one_fma_chain)
    for result in _results(case, target):
        assert relative_error(result, expected) <= relative_error(plain, expected)


def _tf32_rounds_to_nearest(direction, target, last="xwy", where=is_hopper):
    """Truncating the factors would make these sums too small by 7e-4."""
    case = Layer((2, 32, 8, 8), (32, 32, 3, 3)).case(direction, last=last, values="normal", precision="tf32")
    for array in case.arrays.values():
        np.abs(array, out=array)
    for result in _results(case, target, where):
        assert relative_error(result, case.expected()) < 1e-4


_CHANGES = {
    "normal": lambda values, name, rng: values,
    "positive": lambda values, name, rng: abs(values),
    "spread": lambda values, name, rng: values * 2.0 ** rng.integers(-10, 11, values.shape),
    "extreme": lambda values, name, rng: values * 2.0 ** (-118 if name == "x" else 100),
}
_TF32 = {"precision": "tf32"}
CHECKS = {
    **{f"probe_{name}": partial(_probe, probe) for name, probe in PROBES.items()},
    **{f"wide_{each}": partial(_exact, WIDE, each, np.float16) for each in PASSES},
    **{f"strided_{each}": partial(_exact, STRIDED, each, "bfloat16") for each in PASSES},
    **{f"sequence_{each}": partial(_exact, SEQUENCE, each, np.float16, last="") for each in PASSES},
    **{f"volume_{each}": partial(_exact, VOLUME, each, np.float16) for each in PASSES},
    **{f"tf32_{each}": partial(_exact, GROUPED, each, np.float32, **_TF32) for each in PASSES},
    "tf32_planar_backward_weight": partial(_exact, WHOLE_STEPS, WEIGHT, np.float32, last="", **_TF32),
    "float32_forward": partial(_exact, DEEP, FORWARD, np.float32, last="", fused="relu"),
    "float32_backward_input": partial(_exact, DEEP, INPUT, np.float32),
    "float32_backward_weight": partial(_exact, MANY_PIXELS, WEIGHT, np.float32),
    "fused": partial(_exact, GROUPED, FORWARD, np.float16, fused="relu6"),
    "transposed": partial(_exact, Layer((2, 32, 10, 12), (64, 32, 4, 4), 2, 1), INPUT, np.float16, fused="relu"),
    **{f"non_finite_{each}": partial(_non_finite_values_stay_local, GROUPED, each, np.float16) for each in PASSES},
    "non_finite_float32": partial(_non_finite_values_stay_local, DEEP, INPUT, np.float32),
    "non_finite_float32_weight": partial(_non_finite_values_stay_local, MANY_PIXELS, WEIGHT, np.float32),
    "non_finite_tf32_weight": partial(_non_finite_values_stay_local, WHOLE_STEPS, WEIGHT, np.float32, last="", **_TF32),
    **{
        f"float32_accuracy_{each}_{name}": partial(_split_floats_match_the_fma_kernel, layer, each, change)
        for layer, each in ((Layer((1, 64, 8, 8), (32, 64, 2, 4)), FORWARD), (MANY_PIXELS, WEIGHT))
        for name, change in _CHANGES.items()
    },
    **{f"tf32_rounding_{each}": partial(_tf32_rounds_to_nearest, each) for each in (FORWARD, WEIGHT)},
    "gradient_planar": partial(_exact, PLANES, WEIGHT, np.float16, last="", where=is_hopper_gradient),
    "gradient_strided": partial(_exact, STRIDED, WEIGHT, "bfloat16", where=is_hopper_gradient),
    "gradient_in_pieces": partial(_exact, UNALIGNED, WEIGHT, np.float16, where=is_hopper_gradient),
    "gradient_of_many_taps": partial(_exact, MANY_TAPS, WEIGHT, np.float16, last="y", where=is_hopper_gradient),
    "gradient_flushes": _flushes,
    "gradient_non_finite": partial(_non_finite_values_stay_local, NARROW, WEIGHT, np.float16, where=is_hopper_gradient),
    "patch_planar": partial(_exact, PLANES, FORWARD, np.float16, last="", where=_on_tile("256x128")),
    "patch_channels_last": partial(_exact, WIDE, FORWARD, np.float16, where=_on_tile("256x96")),
    "patch_strided": partial(_exact, STRIDED, INPUT, "bfloat16", where=_on_tile("256x96")),
    "patch_volume": partial(
        _exact, VOLUME, FORWARD, np.float32, last="", fused="relu", where=_on_tile("512x32"), **_TF32
    ),
    "patch_non_finite": partial(_non_finite_values_stay_local, STEM, FORWARD, np.float16, where=_on_tile("256x64")),
    **{
        f"patch_tf32_rounding_{name}": partial(_tf32_rounds_to_nearest, FORWARD, last=last, where=_on_tile("512x32"))
        for name, last in (("copied", "xwy"), ("gathered", ""))
    },
}
