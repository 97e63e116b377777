"""ONNX's conformance cases for convolution and pooling, translated into gpuconv's conventions."""

from importlib import import_module
from math import prod

import numpy as np
import pytest

import gpuconv

onnx = pytest.importorskip("onnx", "1.24")

COUNTS = {
    "Conv": 6,
    "ConvTranspose": 11,
    "MaxPool": 19,
    "AveragePool": 24,
    "GlobalAveragePool": 2,
    "GlobalMaxPool": 3,
    "MaxUnpool": 4,
    "Col2Im": 5,
}


@pytest.fixture(scope="module")
def cases():
    # Importing an operator's module builds its cases. `load_model_tests` would build every other operator's too.
    package = import_module("onnx.backend.test.case.node")
    for operator in COUNTS:
        import_module(f"{package.__name__}.{operator.lower()}")
    return {op: [case for case in package._NodeTestCases if case.model.graph.node[0].op_type == op] for op in COUNTS}


def steps(given, sizes, taps):
    stride, dilation = (np.array(given.get(name, [1] * len(sizes))) for name in ("strides", "dilations"))
    pads = given.get("pads", [0, 0] * len(sizes))
    padding = list(zip(pads[: len(sizes)], pads[len(sizes) :]))
    if given.get("auto_pad") == b"SAME_LOWER":
        totals = (-(-np.array(sizes) // stride) - 1) * stride + (np.array(taps) - 1) * dilation + 1 - sizes
        padding = [(total - total // 2, total // 2) for total in totals]
    padding = {b"SAME_UPPER": "same", b"VALID": "valid"}.get(given.get("auto_pad"), padding)
    return {"stride": stride, "padding": padding, "dilation": dilation}


def conv(call, given, x, w):
    return [call(gpuconv.conv, x, w, groups=given.get("group", 1), **steps(given, x.shape[2:], w.shape[2:]))]


def conv_transpose(call, given, x, w):
    options, extra = steps(given, x.shape[2:], w.shape[2:]), given.get("output_padding", 0)
    if "output_shape" in given:
        extra = given["output_shape"] - (np.array(x.shape[2:]) - 1) * options["stride"] - w.shape[2:]
    return [call(gpuconv.conv_transpose, x, w, output_padding=extra, groups=given.get("group", 1), **options)]


def pool_options(given, x):
    taps = given["kernel_shape"]
    return {"kernel_size": taps, "ceil_mode": given.get("ceil_mode", 0), **steps(given, x.shape[2:], taps)}


def max_pool(call, given, x):
    values, indices = call(gpuconv.max_pool, x, return_indices=True, **pool_options(given, x))
    np.testing.assert_array_equal(call(gpuconv.max_pool, x, **pool_options(given, x)), values)
    sizes = x.shape[2:]
    indices = np.ravel_multi_index(np.unravel_index(indices, sizes), sizes, order="CF"[given.get("storage_order", 0)])
    # ONNX's indices run over the whole tensor.
    planes = np.arange(prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * len(sizes))
    return [values, planes * prod(sizes) + indices]


def average_pool(call, given, x):
    options = pool_options(given, x) | {"count_include_pad": given.get("count_include_pad", 0)}
    if options["count_include_pad"] and options["ceil_mode"]:
        # ONNX's reference counts a window's overhang, unlike PyTorch and ONNX Runtime.
        options["divisor_override"] = prod(given["kernel_shape"])
    return [call(gpuconv.avg_pool, x, **options)]


def max_unpool(call, given, x, indices, shape=None):
    assert x.shape[:2] == (1, 1), "with one plane, ONNX's indices are ours"
    size = None if shape is None else shape.tolist()
    return [call(gpuconv.max_unpool, x, indices, given["kernel_shape"], given["strides"], output_size=size)]


def col2im(call, given, columns, sizes, taps):
    shape = (len(columns), columns.shape[1] // prod(taps), *sizes)
    return [call(gpuconv.col2im, columns, shape, taps.tolist(), **steps(given, sizes, taps))]


TRANSLATIONS = {
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "MaxPool": max_pool,
    "AveragePool": average_pool,
    "GlobalAveragePool": lambda call, given, x: [call(gpuconv.adaptive_avg_pool, x, [1] * (x.ndim - 2))],
    "GlobalMaxPool": lambda call, given, x: [call(gpuconv.adaptive_max_pool, x, [1] * (x.ndim - 2))],
    "MaxUnpool": max_unpool,
    "Col2Im": col2im,
}


def check(target, cases, operator):
    def call(function, *args, **options):
        plain = {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in options.items()}
        return target.call(function, *args, **plain)

    for case in cases[operator]:
        given = {item.name: onnx.helper.get_attribute_value(item) for item in case.model.graph.node[0].attribute}
        ((inputs, outputs),) = case.data_sets
        for result, expected in zip(TRANSLATIONS[operator](call, given, *inputs), outputs):
            np.testing.assert_allclose(result, expected, case.rtol, case.atol, err_msg=case.name, strict=True)


def test_there_are_74_cases(cases):
    assert {operator: len(found) for operator, found in cases.items()} == COUNTS
    assert sum(COUNTS.values()) == 74


@pytest.mark.parametrize("operator", list(COUNTS)[:2])
def test_convolutions(each_algorithm, cases, operator):
    check(each_algorithm, cases, operator)


@pytest.mark.parametrize("operator", list(COUNTS)[2:])
def test_the_other_operators(target, cases, operator):
    check(target, cases, operator)
