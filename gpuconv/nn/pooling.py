"""Pooling layers."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, SupportsIndex

from gpuconv.api import pooling
from gpuconv.arguments.call import Call
from gpuconv.arguments.normalisation import LARGEST, Ints, PaddingLike
from gpuconv.geometry.dtypes import Array
from gpuconv.geometry.window import Shape
from gpuconv.nn.arrays import batched
from gpuconv.nn.layer import Leaf, Trace, checked


class _Pool(Leaf):
    """Its attributes are named after the keywords of its function."""

    _rank: ClassVar[int]
    _function: ClassVar[str]

    def __init__(self, **options: Any) -> None:
        vars(self).update(options)
        # Finds a bad argument now rather than at the first call. An average puts no demands on the size.
        self._call(self._function.replace("max", "avg"), (min(2 ** (48 // self._rank), LARGEST),) * self._rank, False)

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._shown}

    def _call(self, function: str, shape: Shape, channels_last: bool | None) -> Call:
        ranked = getattr(pooling, f"{function}{self._rank}d")
        return checked(ranked, [shape], **self._options(), channels_last=channels_last)

    def _refuse_ambiguous(self, shape: Shape) -> None:
        self._call(self._function, shape, None)

    def _trace(self, shape: Shape) -> Trace:
        call = self._call(self._function, shape, False)
        return Trace(call.results[0].shape, 0, call.problem)

    def _forward(self, x: Array) -> Array:
        return getattr(pooling, f"{self._function}{self._rank}d")(x, **self._options(), channels_last=False)

    def _gradient(self, grad: Array, x: Array) -> Array:
        raise NotImplementedError

    def _input_gradient(self, x: Array, grad: Array) -> Array:
        return self._gradient(batched(grad, self._rank), batched(x, self._rank)).reshape(x.shape)


class _MaxPool(_Pool):
    _function = "max_pool"
    _shown: ClassVar[Mapping[str, Any]] = {
        "kernel_size": ...,
        "stride": None,
        "padding": 0,
        "dilation": 1,
        "ceil_mode": False,
    }

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: PaddingLike = 0,
        dilation: Ints = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(
            kernel_size=kernel_size, stride=stride, padding=padding, dilation=dilation, ceil_mode=ceil_mode
        )

    def _gradient(self, grad: Array, x: Array) -> Array:
        return pooling.max_pool_backward(grad, x, **self._options())


class _AvgPool(_Pool):
    _function = "avg_pool"
    _shown: ClassVar[Mapping[str, Any]] = {**_MaxPool._shown, "count_include_pad": True, "divisor_override": None}

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: PaddingLike = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: SupportsIndex | None = None,
        *,
        dilation: Ints = 1,
    ) -> None:
        super().__init__(
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            dilation=dilation,
            ceil_mode=ceil_mode,
            count_include_pad=count_include_pad,
            divisor_override=divisor_override,
        )

    def _gradient(self, grad: Array, x: Array) -> Array:
        return pooling.avg_pool_backward(grad, x.shape, **self._options())


class _AdaptiveAvgPool(_Pool):
    _function = "adaptive_avg_pool"
    _shown: ClassVar[Mapping[str, Any]] = {"output_size": ...}

    def __init__(self, output_size: SupportsIndex | Sequence[SupportsIndex | None]) -> None:
        super().__init__(output_size=output_size)

    def _gradient(self, grad: Array, x: Array) -> Array:
        return pooling.adaptive_avg_pool_backward(grad, x.shape)


class MaxPool1d(_MaxPool):
    """`gpuconv.max_pool1d` as a layer."""

    _rank = 1


class MaxPool2d(_MaxPool):
    """`gpuconv.max_pool2d` as a layer."""

    _rank = 2


class MaxPool3d(_MaxPool):
    """`gpuconv.max_pool3d` as a layer."""

    _rank = 3


class AvgPool1d(_AvgPool):
    """`gpuconv.avg_pool1d` as a layer."""

    _rank = 1


class AvgPool2d(_AvgPool):
    """`gpuconv.avg_pool2d` as a layer."""

    _rank = 2


class AvgPool3d(_AvgPool):
    """`gpuconv.avg_pool3d` as a layer."""

    _rank = 3


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """`gpuconv.adaptive_avg_pool1d` as a layer."""

    _rank = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """`gpuconv.adaptive_avg_pool2d` as a layer."""

    _rank = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """`gpuconv.adaptive_avg_pool3d` as a layer."""

    _rank = 3
