"""Checks calls to the pools, their gradients and unpooling."""

from typing import Any

from gpuconv.arguments.call import Call, Request, Spec
from gpuconv.arguments.layout import Layout, expect_shape, find_layout
from gpuconv.arguments.normalisation import LARGEST, entries, flag, integer, integers, per_axis, whole_shape
from gpuconv.arguments.options import PoolOptions
from gpuconv.arguments.promotion import inexact
from gpuconv.arguments.windows import padding_pairs, pool_strides, sliding_window
from gpuconv.geometry.dtypes import INT64
from gpuconv.geometry.problems import AdaptivePool, Pool, Reduction, Unpool
from gpuconv.geometry.window import Axis, Shape, positions


def _reduction(request: Request) -> Reduction:
    return Reduction.max if "max" in request.operation.name else Reduction.avg


def _forward_layout(request: Request, x: Spec, window: Any) -> Layout:
    """The layout, unless the call could be meant in more than one way."""
    function, rank = request.operation.name, request.operation.rank
    shape, channels_last = x.shape, request.options.channels_last
    if len(shape) == 3 and rank is None and (given := len(entries(window) or ())) != 1:
        calls = {n: f"{function}{n}d(x, {window!r}{', channels_last=True or False' * (n == 2)})" for n in (1, 2, 3)}
        raise ValueError(
            f"x of shape {shape} could be a batch of signals, an image with channels or a volume; call "
            + (calls.get(given) or " or ".join(calls.values()))
        )
    if len(shape) == 3 and rank == 2 and channels_last is None and shape[2] in (3, 4) and min(shape[:2]) > 16:
        raise ValueError(
            f"x of shape {shape} looks like a photograph, whose colours would be pooled together; call "
            f"{function}(x, {window!r}, channels_last=True), or pass channels_last=False if its first axis "
            "holds the channels"
        )
    return find_layout(function, rank, "x", shape, channels_last)


def _has_empty_window(axis: Axis) -> bool:
    # Between the two ends, a window misses only by stepping over the input, which repeats with the dilation.
    inner = range(min(axis.positions, axis.dilation)) if axis.dilation > axis.size else ()
    return not (axis.real_taps(0) and axis.real_taps(axis.positions - 1) and all(map(axis.real_taps, inner)))


def _pool(reduction: Reduction, backward: bool, extents: tuple[int, int, Shape], options: PoolOptions) -> Pool:
    batch, channels, sizes = extents
    kernel_size, padding, dilation = options.kernel_size, options.padding, options.dilation
    taps = integers("kernel_size", kernel_size, len(sizes))
    stride = pool_strides(options.stride, taps)
    window = sliding_window(sizes, taps, stride, padding, dilation, ceil_mode=flag("ceil_mode", options.ceil_mode))
    if reduction is Reduction.max and any(map(_has_empty_window, window)):
        raise ValueError(
            f"with padding={padding!r}, kernel_size={kernel_size!r} and dilation={dilation!r}, a window over "
            f"{sizes} holds only padding and has no maximum; use less padding"
        )
    given = options.divisor_override
    divisor = None if given is None else integer("divisor_override", given, -LARGEST)
    if divisor == 0:
        raise ValueError("divisor_override must be a non-zero integer or None, not 0")
    count_padding = flag("count_include_pad", options.count_include_pad)
    return Pool(reduction, backward, batch, channels, window, count_padding, divisor)


def _adaptive(
    reduction: Reduction, backward: bool, extents: tuple[int, int, Shape], counts: Shape
) -> Pool | AdaptivePool:
    batch, channels, sizes = extents
    if any(size % count for size, count in zip(sizes, counts)):
        return AdaptivePool(reduction, backward, batch, channels, sizes, counts)
    taps = tuple(size // count for size, count in zip(sizes, counts))
    return _pool(reduction, backward, extents, PoolOptions(taps))


def _pooled_shape(problem: Pool | AdaptivePool, layout: Layout) -> Shape:
    counts = positions(problem.window) if isinstance(problem, Pool) else problem.positions
    return layout.join(problem.batch, problem.channels, counts)


def _refuse_complex(x: Spec) -> None:
    if x.dtype.kind == "c":
        raise TypeError(f"x is {x.dtype}, and complex numbers have no maximum; pool abs(x) or x.real")


def _forward_call(problem: Pool | AdaptivePool, layout: Layout, x: Spec, return_indices: Any) -> Call:
    shape = _pooled_shape(problem, layout)
    if problem.reduction is Reduction.max:
        _refuse_complex(x)
    results = [layout.result("y", shape, x.dtype if problem.reduction is Reduction.max else inexact(x.dtype), x)]
    if flag("return_indices", return_indices):
        results.append(layout.result("indices", shape, INT64, x))
    return Call(problem, (layout.operand("x"),), tuple(results))


def _backward_input(request: Request, x: Spec | None) -> tuple[Layout, tuple[int, int, Shape]]:
    """Max pooling is given the forward input, and average pooling only its shape."""
    if x:
        _refuse_complex(x)
    name, shape = ("x", x.shape) if x else ("input_shape", whole_shape("input_shape", request.options.input_shape))
    layout = find_layout(request.operation.name, None, name, shape, request.options.channels_last)
    return layout, layout.split(name, shape)


def _backward_call(
    problem: Pool | AdaptivePool, layout: Layout, extents: tuple[int, int, Shape], grad: Spec, x: Spec | None
) -> Call:
    expect_shape("grad", grad.shape, _pooled_shape(problem, layout), "the forward result's shape")
    result = layout.result("dx", layout.join(*extents), inexact(grad.dtype), x or grad)
    return Call(problem, tuple(map(layout.operand, ("dy", "x") if x else ("dy",))), (result,))


def pool(request: Request, x: Spec) -> Call:
    layout = _forward_layout(request, x, request.options.kernel_size)
    problem = _pool(_reduction(request), False, layout.split("x", x.shape), request.options)
    return _forward_call(problem, layout, x, request.options.return_indices)


def pool_backward(request: Request, grad: Spec, x: Spec | None = None) -> Call:
    layout, extents = _backward_input(request, x)
    return _backward_call(_pool(_reduction(request), True, extents, request.options), layout, extents, grad, x)


def adaptive_pool(request: Request, x: Spec) -> Call:
    options = request.options
    layout = _forward_layout(request, x, options.output_size)
    extents = layout.split("x", x.shape)
    wanted = per_axis("output_size", options.output_size, layout.rank)
    counts = tuple(size if count is None else integer("output_size", count) for size, count in zip(extents[2], wanted))
    return _forward_call(_adaptive(_reduction(request), False, extents, counts), layout, x, options.return_indices)


def adaptive_pool_backward(request: Request, grad: Spec, x: Spec | None = None) -> Call:
    layout, extents = _backward_input(request, x)
    problem = _adaptive(_reduction(request), True, extents, layout.split("grad", grad.shape)[2])
    return _backward_call(problem, layout, extents, grad, x)


def max_unpool(request: Request, x: Spec, indices: Spec) -> Call:
    options = request.options
    padding, output_size = options.padding, options.output_size
    layout = find_layout(request.operation.name, request.operation.rank, "x", x.shape, options.channels_last)
    batch, channels, counts = layout.split("x", x.shape)
    expect_shape("indices", indices.shape, x.shape, "the shape of x")
    if indices.dtype.kind not in "iu":
        raise TypeError(f"indices has dtype {indices.dtype}; pass the integers from max_pool(return_indices=True)")
    if isinstance(padding, str):
        raise ValueError(f"padding={padding!r} does not fix the result's size; give integers, and output_size")
    taps = integers("kernel_size", options.kernel_size, layout.rank)
    strides = pool_strides(options.stride, taps)
    pairs = padding_pairs(padding, layout.rank)
    sizes = tuple((n - 1) * step + k - sum(pair) for n, step, k, pair in zip(counts, strides, taps, pairs))
    if output_size is not None:
        given = entries(output_size)
        spatial = layout.spatial(whole_shape("output_size", given)) if given else output_size
        wanted = integers("output_size", spatial, layout.rank)
        if any(abs(asked - size) >= step for asked, size, step in zip(wanted, sizes, strides)):
            raise ValueError(f"output_size {wanted} must differ from {sizes} by less than the stride {strides}")
        sizes = wanted
    if min(sizes) < 1:
        raise ValueError(f"padding={padding!r} leaves a result of size {sizes}; use less padding")
    result = layout.result("x", layout.join(batch, channels, sizes), x.dtype, x)
    return Call(Unpool(batch, channels, sizes, counts), (layout.operand("y"), layout.operand("indices")), (result,))
