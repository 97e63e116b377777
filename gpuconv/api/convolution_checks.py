"""Checks calls to the convolutions and their gradients."""

from typing import Any

from gpuconv.arguments.call import Call, Operand, Request, Result, Spec
from gpuconv.arguments.layout import Layout, expect_shape, find_layout, has_suffixed_names, in_order
from gpuconv.arguments.normalisation import choice, integer, whole_shape
from gpuconv.arguments.options import ConvOptions
from gpuconv.arguments.promotion import promote, promote_with_weight
from gpuconv.arguments.windows import sliding_window, transposed_window
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.problems import Activation, Algorithm, Conv, Pass, Precision
from gpuconv.geometry.window import Shape, Window, positions, sizes

_DATA = {1: ("signal", ", as in (samples, 2) stereo"), 2: ("image", ", as in a photograph")}


def _weight(function: str, layout: Layout, name: str, shape: Shape, data_shape: Shape) -> tuple[Operand, Shape]:
    """The weight's operand, and its shape with all axes."""
    rank = layout.rank
    operand = in_order("w", rank + 2)
    if len(shape) == rank and layout.omitted == 2:
        operand = Operand("w", layout.axes)
    elif len(shape) == rank:
        bare, example = _DATA.get(rank, ("volume", ""))
        if has_suffixed_names(function):
            rule = f"goes only with a bare {bare}, not with shape {data_shape}"
            fix = f"call {function}(x, np.broadcast_to(kernel, (C, 1, *kernel.shape)), groups=C)"
        else:
            rule = f"{function} does not take"
            fix = f"use a weight of shape (C, 1, {', '.join(map(str, shape))}) and groups=C"
        raise ValueError(
            f"{name} of shape {shape} is a bare kernel, which {rule}; to filter each of C channels with it, {fix}, "
            f"with channels_last=True if the channels come last{example}"
        )
    elif len(shape) != rank + 2:
        hint = ""
        if len(shape) == rank + 3 <= 5 and not layout.omitted:
            suffixed = f"call a name that ends in {rank + 1}d"
            fix = suffixed if has_suffixed_names(function) else "add one to every activation, as x[None] does"
            hint = f"; for an array without its batch axis, {fix}"
        elif len(shape) == rank + 1 and name == "weight":
            hint = "; add the missing one with weight[None] or weight[:, None]"
        raise ValueError(
            f"{name} has shape {shape}, but needs {rank + 2} axes (two for channels, then the kernel) to go "
            f"with {rank} spatial axes in shape {data_shape}{hint}"
        )
    if 0 in shape:
        raise ValueError(f"{name} has shape {shape}; every axis needs at least one entry")
    return operand, operand.arrange(shape, 1)


def _groups(groups: Any, name: str, shape: Shape) -> int:
    count = integer("groups", groups)
    if shape[0] % count:
        raise ValueError(f"groups={count} must divide the first axis of {name}, whose shape is {shape}")
    return count


def _expect_channels(name: str, shape: Shape, layout: Layout, expected: int, weight: Shape, groups: int) -> None:
    found = layout.split(name, shape)[1]
    if found == expected:
        return
    hint = ""
    if layout.omitted < 2 and not layout.channels_last and shape[-1] == expected:
        hint = "; if its channels come last, pass channels_last=True"
    elif weight[:2] == (found, 1):
        hint = f"; to give each channel its own filter, pass groups={found}"
    raise ValueError(
        f"{name} of shape {shape} has {found} channels, but a weight of shape {weight} with groups={groups} "
        f"takes {expected}{hint}"
    )


def _problem(
    options: ConvOptions,
    direction: Pass,
    batch: int,
    groups: int,
    weight: Shape,
    window: Window,
    dtypes: tuple[DType, DType],
    adjoint: bool = False,
) -> Conv:
    (result, dtype), activation = dtypes, options.activation
    wanted = choice("precision", options.precision, Precision)
    fused = Activation.none if activation is None else choice("activation", activation, Activation)
    if dtype.kind == "c" and fused is not Activation.none:
        raise TypeError(f"activation={activation!r} needs a real result, not {dtype}; use activation=None")
    return Conv(
        direction,
        batch,
        groups,
        weight[1],
        weight[0] // groups,
        window,
        dtype,
        conjugate=adjoint and dtype.kind == "c",
        activation=fused,
        precision=wanted if dtype == result else Precision.full,  # TF32 would round the weight after all
        algorithm=choice("algorithm", options.algorithm, Algorithm),
    )


def _refuse_scalar_bias(function: str, bias: Spec | None) -> None:
    if bias is not None and bias.shape == ():
        raise TypeError(
            f"bias is a scalar, but must have one entry per output channel; the third argument is the bias, so "
            f"give strides and padding by name: {function}(x, weight, stride=2, padding=1)"
        )


def _fused_call(
    problem: Conv, dtype: DType, layout: Layout, x: Spec, weight: Operand, bias: Spec | None, residual: Spec | None
) -> Call:
    """The call for a convolution or a transposed one, with what is added to its result."""
    forward = problem.direction is Pass.forward
    channels = problem.groups * (problem.filters if forward else problem.channels)
    if layout.omitted == 2 and channels > 1:
        raise ValueError(
            f"x of shape {x.shape} has no channel axis, so the result has none for the {channels} channels that "
            f"weight gives; pass x[{'..., ' if layout.channels_last else ''}None]"
        )
    shape = layout.join(problem.batch, channels, (positions if forward else sizes)(problem.window))
    if bias is not None:
        expect_shape("bias", bias.shape, (channels,), "one entry per output channel (stride comes after it)")
    if residual is not None:
        expect_shape("residual", residual.shape, shape, "the result's shape")
    for name, spec in (("bias", bias), ("residual", residual)):
        if spec is not None and spec.dtype.kind == "c" and dtype.kind != "c":
            raise TypeError(f"{name} is {spec.dtype}, but the result is {dtype}; make x or weight complex")
    inputs = (
        layout.operand(problem.operands[0]),
        weight,
        None if bias is None else in_order("bias", 1),
        None if residual is None else layout.operand("residual"),
    )
    return Call(problem, inputs, (layout.result(problem.result, shape, dtype, x),))


def _window(options: ConvOptions, extent: Shape, weight_name: str, weight: Shape) -> Window:
    steps = options.stride, options.padding, options.dilation
    name = f"{weight_name}'s kernel"
    return sliding_window(extent, weight[2:], *steps, padding_mode=options.padding_mode, taps_name=name)


def _fused(request: Request, direction: Pass, x: Spec, weight: Spec, bias: Spec | None, residual: Spec | None) -> Call:
    function, options, forward = request.operation.name, request.options, direction is Pass.forward
    _refuse_scalar_bias(function, bias)
    layout = find_layout(function, request.operation.rank, "x", x.shape, options.channels_last)
    operand, shape = _weight(function, layout, "weight", weight.shape, x.shape)
    groups = _groups(options.groups, "weight", shape)
    _expect_channels("x", x.shape, layout, groups * shape[1] if forward else shape[0], shape, groups)
    batch, _, extent = layout.split("x", x.shape)
    if forward:
        window = _window(options, extent, "weight", shape)
    else:
        steps = options.stride, options.padding, options.output_padding, options.dilation
        window = transposed_window(extent, shape[2:], *steps)
    dtypes = promote_with_weight(x.dtype, weight.dtype, request.list_weight)
    problem = _problem(options, direction, batch, groups, shape, window, dtypes)
    return _fused_call(problem, dtypes[0], layout, x, operand, bias, residual)


def conv(request: Request, x: Spec, weight: Spec, bias: Spec | None, residual: Spec | None) -> Call:
    return _fused(request, Pass.forward, x, weight, bias, residual)


def conv_transpose(request: Request, x: Spec, weight: Spec, bias: Spec | None, residual: Spec | None) -> Call:
    return _fused(request, Pass.backward_input, x, weight, bias, residual)


def _gradient(
    request: Request,
    direction: Pass,
    grad: Spec,
    data: tuple[str, Shape],
    weight: tuple[str, Shape],
    dtypes: tuple[DType, DType],
) -> tuple[Conv, Layout]:
    """`data` and `weight` are the name and shape of the forward pass's two arrays."""
    function, options = request.operation.name, request.options
    layout = find_layout(function, None, *data, options.channels_last)
    shape = _weight(function, layout, *weight, data[1])[1]
    groups = _groups(options.groups, *weight)
    _expect_channels(*data, layout, groups * shape[1], shape, groups)
    batch, _, extent = layout.split(*data)
    window = _window(options, extent, weight[0], shape)
    expect_shape("grad", grad.shape, layout.join(batch, shape[0], positions(window)), "the forward result's shape")
    return _problem(options, direction, batch, groups, shape, window, dtypes, adjoint=True), layout


def conv_backward_input(request: Request, grad: Spec, weight: Spec) -> Call:
    shape = whole_shape("input_shape", request.options.result_shape)
    dtypes = promote_with_weight(grad.dtype, weight.dtype, request.list_weight)
    problem, layout = _gradient(
        request, Pass.backward_input, grad, ("input_shape", shape), ("weight", weight.shape), dtypes
    )
    result = layout.result("x", shape, dtypes[0], grad)
    return Call(problem, (layout.operand("y"), in_order("w", len(shape))), (result,))


def conv_backward_weight(request: Request, grad: Spec, x: Spec) -> Call:
    shape = whole_shape("weight_shape", request.options.result_shape)
    dtype = promote(grad.dtype, x.dtype)
    problem, layout = _gradient(
        request, Pass.backward_weight, grad, ("x", x.shape), ("weight_shape", shape), (dtype, dtype)
    )
    result = Result(in_order("w", len(shape)), shape, dtype)
    return Call(problem, (layout.operand("y"), layout.operand("x")), (result,))
