"""The dense, grouped and stem kernels under real NVRTC, and how many of them one layer needs."""

import re
from dataclasses import replace

import numpy as np
import pytest

import gpuconv
from gpuconv.gpu.runtime.source import KERNELS, unspecialised
from tests.support.cards import A100, H100, RTX3090, T4
from tests.support.nvrtc import compile_kernel
from tests.support.planning import meta_array, plans
from workloads.cases import GPU_CASES
from workloads.other_calls import OTHER_CALLS
from workloads.planning import plan_case

ON_EVERY_CARD = ("resnet50_3x3_256", "resnext_width4", "resnet_stem")
ON_HOPPER = (*ON_EVERY_CARD, "resnet50_3x3_128_s2", "resnet50_1x1_expand", "unet3d_32", "regnet_width16_s2")
CASES = [
    pytest.param(card, case, id=f"sm_{card.arch}/{case.key}")
    for card, names in ((H100, ON_HOPPER), (A100, ON_EVERY_CARD), (RTX3090, ON_EVERY_CARD[:1]), (T4, ON_EVERY_CARD[:1]))
    for case in GPU_CASES
    if case.layer.name in names
]


def test_every_constant_that_a_kernel_is_given_is_listed_in_its_source():
    cases = [*GPU_CASES[::7], *(case for case in GPU_CASES if case.family == "pool")]
    found = [plan for case in cases for plan in plan_case(case).plans]
    found += [plan for call in OTHER_CALLS for plan in plans(call.func, *call.args, **call.keywords)]
    given = {(x.kernel.name, name) for plan in found for x in plan.launches for name, _ in x.kernel.constants}

    def listed(kernel):
        lines = re.findall(r"^//   (\w.*?)  +\S", "\n".join(unspecialised(kernel)), re.MULTILINE)
        return re.findall(r"\w+", " ".join(lines))

    unreached = {path.stem for path in KERNELS.glob("*/*.cu")} - {kernel for kernel, _ in given}
    assert unreached == {"compare"}, "add a call that reaches the kernel to workloads/other_calls.py"
    assert not sorted((kernel, name) for kernel, name in given if name not in listed(kernel))


@pytest.mark.parametrize(("card", "case"), CASES)
@pytest.mark.sweep
def test_chosen_kernels_use_the_tensor_cores_and_neither_spill_nor_flush_subnormals(card, case):
    for kernel in {launch.kernel for launch in plan_case(case, card).plans[0].launches}:
        compiled = compile_kernel(kernel, card.arch)
        assert (compiled.spill_bytes, compiled.stack_bytes) == (0, 0), kernel.name
        assert ".ftz" not in compiled.ptx
        if kernel.name == "gemm":
            half = case.dtype == "float16"
            assert ("LDGSTS" in compiled.sass) == (
                card.has_tensor_cores and not (half and kernel["A_VECTOR"] == kernel["B_VECTOR"] == 1)
            )
            on_tensor_cores = kernel["MATH_OP"].name != "fma"
            assert bool(re.search("[HD]MMA", compiled.sass)) == on_tensor_cores
            assert on_tensor_cores or not half
            assert "LDSM" in compiled.sass or not (half and on_tensor_cores)
        elif kernel.name in ("patch_gemm", "patch_gradient"):
            assert "HMMA" in compiled.sass
            assert "LDSM" in compiled.sass


@pytest.mark.parametrize(("dtype", "last"), [("float32", True), ("float32", False), ("float16", True)])
def test_a_narrow_layer_keeps_its_fragments_in_registers_on_every_tile(dtype, last):
    """Small tiles have short loops, which the compiler may leave rolled. It counts the stack that takes as no spill."""
    x, w = meta_array((8, 64, 56, 56), dtype, last), meta_array((32, 64, 3, 3), dtype, last)
    found = [plan for plan in plans(gpuconv.conv2d, x, w) if "gemm" in plan.label and "repacked" not in plan.label]
    kernels = {plan.launches[0].kernel for plan in found}
    assert len(kernels) >= 3
    for kernel in kernels:
        compiled = compile_kernel(kernel, 90)
        assert (compiled.spill_bytes, compiled.stack_bytes) == (0, 0), kernel


@pytest.mark.parametrize("card", [H100, A100, T4], ids=lambda card: f"sm_{card.arch}")
@pytest.mark.parametrize("algorithm", ["direct", "im2col"])
@pytest.mark.parametrize("dtype", ["bfloat16", "complex128"])
def test_the_general_kernels_compile_with_64_bit_indices_and_padding_modes(card, algorithm, dtype):
    shape = (3, 8, 2**15, 2**15)
    grad, w = meta_array(shape, np.int8), meta_array((8, 8, 3, 3), pytest.importorskip("ml_dtypes").bfloat16)
    w = w if dtype == "bfloat16" else meta_array(w.shape, dtype)
    options = {"padding": 1, "padding_mode": "reflect", "algorithm": algorithm, "card": card}
    small = (2, 8, 9, 9)
    forward = plans(gpuconv.conv, grad, w, stride=2**13, **options)
    backward = plans(gpuconv.conv_backward_input, meta_array(small, np.int8), w, small, **options)
    unrelaid = next(plan for plan in forward if "repacked" not in plan.label)
    assert unrelaid.launches[0].kernel["index_t"] == np.int64
    for kernel in {launch.kernel for plan in (unrelaid, backward[0]) for launch in plan.launches}:
        assert ".ftz" not in compile_kernel(kernel, card.arch).ptx


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(
    ("weight", "groups", "dtype"),
    [((256, 256, 3, 3), 1, "float16"), ((64, 64, 3, 3), 1, "float32"), ((128, 4, 3, 3), 32, "float16")],
)
@pytest.mark.parametrize("varying", ["batch", "size"])
@pytest.mark.sweep
def test_a_hundred_sizes_of_one_layer_need_at_most_eight_kernels(weight, groups, dtype, last, varying):
    kernels = set()
    for n in range(1, 101):
        batch, size = (n, 28) if varying == "batch" else (2, 5 + 3 * n)
        x = meta_array((batch, weight[1] * groups, size, size), dtype, last)
        best = plans(gpuconv.conv2d, x, meta_array(weight, dtype), padding=1, groups=groups)[0]
        kernels |= {launch.kernel for launch in best.launches}
    assert len(kernels) <= 8


@pytest.mark.parametrize(
    "key",
    [
        "dense_float32/dcgan_upsample/float32/nchw/backward_input",
        "dense_nchw/resnet50_1x1_reduce/float16/nchw/forward",
        "dense_nchw/resnet50_3x3_128_s2/float16/nchw/forward",
        "dense_nchw/vae_decoder_512/float16/nchw/backward_weight",
        "few_channels/vit_patches/float16/nhwc/forward",
    ],
)
@pytest.mark.sweep
def test_strided_pointwise_and_very_large_layers_need_at_most_eight_kernels_too(key):
    (case,) = (case for case in GPU_CASES if case.key == key)
    sizes = [replace(case.layer, batch=2, sizes=(max(case.layer.taps) + 2 * n,) * 2) for n in range(100)]
    for layers in (sizes, [replace(case.layer, batch=n + 1) for n in range(100)]):
        chosen = (plan_case(replace(case, layer=layer)).plans[0] for layer in layers)
        assert len({launch.kernel for plan in chosen for launch in plan.launches}) <= 8


def test_a_filter_with_many_frames_compiles():
    grad, x = meta_array((4, 32, 128, 28, 28), "float16"), meta_array((4, 32, 128, 56, 56), "float16")
    found = plans(gpuconv.conv_backward_weight, grad, x, (32, 1, 15, 1, 1), (1, 2, 2), (7, 0, 0), groups=32)
    stencil = next(plan for plan in found if plan.label.startswith("stencil"))
    compiled = compile_kernel(stencil.launches[0].kernel, 90)
    assert (compiled.spill_bytes, compiled.stack_bytes) == (0, 0)
