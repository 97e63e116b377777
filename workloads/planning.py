"""The plans that a call would choose from on any device, found without data or a GPU."""

from collections.abc import Callable
from typing import Any

from gpuconv.arguments.call import Spec
from gpuconv.dispatch.explain import request_of
from gpuconv.dispatch.prepare import Prepared, prepare
from gpuconv.geometry.boxes import dense_strides
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.window import Shape
from gpuconv.gpu.device import Device
from workloads.cases import Case

H100 = Device("NVIDIA H100", 90, 132, 227 << 10, 80 << 30, (13, 0))


class MetaArray(Spec):
    """A GPU array without memory."""

    @staticmethod
    def empty(shape: Shape, dtype: DType) -> "MetaArray":
        return MetaArray(shape, dense_strides(shape, range(len(shape)), dtype.itemsize), dtype, gpu=0)

    def transpose(self, *axes: int) -> "MetaArray":
        shape, strides = (tuple(values[axis] for axis in axes) for values in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)


def plan_call(function: Callable[..., Any], /, *args: Any, device: Device = H100, **kwargs: Any) -> Prepared:
    """The arrays are `MetaArray`s. The first of the result's `plans` is the untuned choice."""
    request = request_of(function, *args, **kwargs)
    return prepare(request, request.arrays, request.out, device)


def plan_case(case: Case, device: Device = H100) -> Prepared:
    return plan_call(case.call(case.arrays(MetaArray.empty)), device=device)
