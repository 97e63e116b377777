"""Each function in terms of PyTorch's own operators, which is how ONNX export gets it."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gpuconv.arguments.windows import transposed_window
from gpuconv.geometry.window import Axis, Padding, Shape, Window
from gpuconv.torch import shapes
from gpuconv.torch.arguments import Arguments
from gpuconv.torch.normalisation import padding_of
from gpuconv.torch.operators import Operator


def _own(name: str, a: Arguments) -> Any:
    return getattr(functional, f"{name}{a.rank}d")


def _even_padding(a: Arguments) -> Shape | None:
    """The padding as PyTorch takes it, if each axis has the same on both sides. Such a call needs no size."""
    return a.padding[::2] if a.named_padding is None and a.padding[::2] == a.padding[1::2] else None


def _sizes(x: Tensor) -> Shape:
    """The older exporter traces sizes as tensors."""
    return tuple(int(n) if isinstance(n, Tensor) else n for n in x.shape[2:])


def _sources(axis: Axis, device: torch.device) -> Tensor:
    """The input cell that each cell of the padded axis repeats."""
    cells = torch.arange(-axis.before, axis.size + axis.after, device=device)
    size = cells.new_full((1,), axis.size)  # the exporter cannot divide by a symbolic integer
    if axis.mode is Padding.replicate:
        return torch.minimum(cells.clamp(min=0), size - 1)
    if axis.mode is Padding.circular:
        return cells % size
    repeats_edge = int(axis.mode is Padding.symmetric)
    period = (2 * (size - 1 + repeats_edge)).clamp(min=1)
    return torch.minimum(cells % period, period - repeats_edge - cells % period)


def _padded(x: Tensor, sides: list[tuple[int, int]], value: float = 0) -> Tensor:
    """A negative side crops."""
    return functional.pad(x, [side for pair in reversed(sides) for side in pair], value=value)


def _finished(a: Arguments, y: Tensor) -> Tensor:
    if a.residual is not None:
        y = y + a.standard(a.residual).to(y.dtype)
    return y if a.activation is None else getattr(functional, a.activation)(y)


def _parameters(a: Arguments, x: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
    dtype = torch.promote_types(x.dtype, a.weight.dtype)
    return x.to(dtype), a.standard_weight().to(dtype), None if a.bias is None else a.bias.to(dtype)


def _conv(a: Arguments, x: Tensor) -> Tensor:
    (x, weight, bias), padding = _parameters(a, x), _even_padding(a)
    if padding is None or set(a.padding_mode) != {"zeros"}:
        window, padding = shapes.window(a, _sizes(x), _sizes(weight)), (0,) * a.rank
        for index, axis in enumerate(window, 2):
            x = x if axis.mode is Padding.zeros else x.index_select(index, _sources(axis, x.device))
        x = _padded(x, [(axis.before, axis.after) if axis.mode is Padding.zeros else (0, 0) for axis in window])
    return _finished(a, _own("conv", a)(x, weight, bias, a.stride, padding, a.dilation, a.groups))


def _conv_transpose(a: Arguments, x: Tensor) -> Tensor:
    (x, weight, bias), padding, own = _parameters(a, x), _even_padding(a), _own("conv_transpose", a)
    if padding is not None:
        return _finished(a, own(x, weight, bias, a.stride, padding, a.output_padding, a.groups, a.dilation))
    window = transposed_window(_sizes(x), _sizes(weight), a.stride, padding_of(vars(a)), a.output_padding, a.dilation)
    y = _padded(own(x, weight, None, a.stride, 0, 0, a.groups, a.dilation), [(-v.before, -v.after) for v in window])
    return _finished(a, y if bias is None else y + bias.reshape(-1, *[1] * a.rank))


def _pool_padding(a: Arguments) -> Shape | None:
    padding = _even_padding(a)
    return padding if padding and all(2 * side <= taps for side, taps in zip(padding, a.kernel_size)) else None


def _covering(window: Window) -> list[tuple[int, int]]:
    """The padding that ends where the last window does."""
    return [(axis.before, axis.covered - axis.before - axis.size) for axis in window]


def _max_pool(a: Arguments, x: Tensor, with_indices: bool) -> Any:
    own, padding = _own("max_pool", a), _pool_padding(a)
    if padding:
        return own(x, a.kernel_size, a.stride, padding, a.dilation, ceil_mode=a.ceil_mode, return_indices=with_indices)
    if with_indices:
        raise NotImplementedError("ONNX export of return_indices=True needs equal padding of at most half the window")
    lowest = -torch.inf if x.is_floating_point() else torch.iinfo(x.dtype).min
    sides = _covering(shapes.window(a, _sizes(x), a.kernel_size))
    return own(_padded(x, sides, lowest), a.kernel_size, a.stride, 0, a.dilation)


def _avg_pool(a: Arguments, x: Tensor) -> Tensor:
    padding = _pool_padding(a)
    if padding and set(a.dilation) == {1} and a.divisor_override is None and not a.ceil_mode:
        return _own("avg_pool", a)(x, a.kernel_size, a.stride, padding, False, a.count_include_pad)
    window = shapes.window(a, _sizes(x), a.kernel_size)

    def sums(values: Tensor, sides: list[tuple[int, int]]) -> Tensor:
        ones = values.new_ones(values.shape[1], 1, *a.kernel_size)
        return _own("conv", a)(_padded(values, sides), ones, None, a.stride, 0, a.dilation, int(values.shape[1]))

    if a.divisor_override is not None:
        return sums(x, _covering(window)) / a.divisor_override
    counted = [(axis.before, axis.after) if a.count_include_pad else (0, 0) for axis in window]
    rest = [(whole[0] - part[0], whole[1] - part[1]) for whole, part in zip(_covering(window), counted)]
    return sums(x, _covering(window)) / sums(_padded(x.new_ones(1, 1, *_sizes(x)), counted, 1), rest).clamp(min=1)


def _max_unpool(a: Arguments, x: Tensor) -> Tensor:
    sizes = a.standard_shape(shapes.unpooled(a))[2:]
    planes = x.new_zeros(*x.shape[:2], *sizes)
    return planes.flatten(2).scatter(2, a.standard(a.indices).flatten(2).long(), x.flatten(2)).reshape(planes.shape)


def compute(operator: Operator, a: Arguments) -> Any:
    x, name = a.standard(a.x), operator.function
    if not torch._C._is_tracing():
        operator.check([vars(a)[name] for name in operator.tensors], a.some(*operator.options))
    if "max" not in name and not (x.is_floating_point() or x.is_complex()):
        raise NotImplementedError(f"ONNX export of {name} needs floating-point tensors, not {x.dtype}")
    if name == "max_pool":
        results = _max_pool(a, x, operator.with_indices)
    elif name.startswith("adaptive"):
        results = _own(name, a)(x, a.output_size, **{"return_indices": True} if operator.with_indices else {})
    else:
        rules = {"conv": _conv, "conv_transpose": _conv_transpose, "avg_pool": _avg_pool, "max_unpool": _max_unpool}
        results = rules[name](a, x)
    if operator.with_indices:
        return tuple(a.as_given(result, a.x.ndim) for result in results)
    return a.as_given(results, a.x.ndim)
