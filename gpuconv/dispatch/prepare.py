"""Checks and plans a call from its arrays' specs alone. Nothing here reads data, compiles or needs a GPU."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import gcd, prod

from gpuconv.arguments.call import Call, Operand, Request, Spec
from gpuconv.arguments.checks import check_one_gpu, check_out
from gpuconv.geometry.boxes import dense_strides, slowest_first
from gpuconv.gpu import planner
from gpuconv.gpu.device import Device
from gpuconv.gpu.plan import Plan
from gpuconv.gpu.tensor import WIDEST_ACCESS, Tensor, Tensors


@dataclass(eq=False)
class Prepared:
    call: Call  # the problem, and each result's shape, dtype and layout
    specs: Sequence[Spec | None]  # of the inputs, and then of `out`
    gpu: int | None  # where the arrays are, if any is on a GPU
    device: Device | None  # what runs the call; None is NumPy
    staged: list[int]  # the inputs that are copied first: to the other side, or to aligned memory
    writes_directly: bool  # whether results are computed where the caller wants them, or copied there
    tensors: Tensors  # the arrays as the kernels see them, by role
    fallback: str | None = None  # why NumPy runs a call that asked for the GPU
    launch: Callable[..., None] | None = None  # set by the first `execute`

    @property
    def returns_to_gpu(self) -> bool:
        """The first array decides on which side the results end."""
        return bool(self.specs[0] and self.specs[0].gpu is not None)

    @cached_property
    def extents(self) -> list[tuple[int, int] | None]:
        """The bytes from its pointer that each array spans, if kernels take it where it lies."""
        return [_extent(spec) if spec and i not in self.staged else None for i, spec in enumerate(self.specs)]

    def candidates(self) -> Iterable[Plan]:
        """The device's, best estimate first. An empty result has none."""
        return planner.candidates(self.call.problem, self.tensors, self.device) if self.device and self.tensors else []

    @cached_property
    def plans(self) -> list[Plan]:
        return list(self.candidates())


def _steps(spec: Spec) -> tuple[int, ...]:
    return tuple(step if length > 1 else 0 for length, step in zip(spec.shape, spec.strides))


def _extent(spec: Spec) -> tuple[int, int] | None:
    ends = [(length - 1) * step for length, step in zip(spec.shape, spec.strides)]
    low, high = sum(min(end, 0) for end in ends), sum(max(end, 0) for end in ends)
    return (low, high + spec.dtype.itemsize) if all(spec.shape) else None


def _is_usable(spec: Spec, device: Device | None) -> bool:
    """Whether the backend can take the array where it lies. Kernels can address only aligned elements."""
    if device is None:
        return spec.gpu is None
    return spec.gpu is not None and gcd(spec.low_bits, *_steps(spec)) % spec.dtype.itemsize == 0


def _staged(spec: Spec) -> Spec:
    """A staged copy has no gaps, and keeps the order of the axes in memory."""
    strides = dense_strides(spec.shape, slowest_first(spec.strides)[0], spec.dtype.itemsize)
    return Spec(spec.shape, strides, spec.native.dtype)


def _tensor(operand: Operand, spec: Spec) -> Tensor:
    strides = operand.arrange(tuple(step // spec.dtype.itemsize for step in _steps(spec)), 0)
    alignment = gcd(spec.low_bits, WIDEST_ACCESS)
    return Tensor(operand.role, spec.dtype, operand.arrange(spec.shape, 1), strides, 0, alignment)


def prepare(
    request: Request,
    inputs: Sequence[Spec | None],
    out: Spec | None = None,
    device: Device | None = None,
    *,
    overlapping: bool = False,
) -> Prepared:
    """`overlapping` says that `out` shares memory with an input, so it must not be written until the end."""
    names, specs, first = request.operation.arrays, (*inputs, out), inputs[0]
    gpus = [spec and spec.gpu for spec in specs]
    check_one_gpu(names, gpus)
    for name, spec in zip(names, inputs):
        if device and spec and spec.gpu is not None and not spec.dtype.isnative:
            raise TypeError(f"{name} is a byte-swapped GPU array ({spec.dtype}); upload it in native order")
    call = request.check(inputs)
    result = call.results[0]
    assert first
    if out:
        check_out(out, result, first)
    staged = [position for position, spec in enumerate(inputs) if spec and not _is_usable(spec, device)]
    writes_directly = (_is_usable(out, device) and not overlapping) if out else (first.gpu is None) == (device is None)
    tensors = {}
    if device and all(result.shape):
        if not (out and writes_directly) and prod(result.shape) * result.dtype.itemsize > device.memory_bytes:
            raise MemoryError(f"a {result.dtype} result of shape {result.shape} is larger than the GPU's memory")
        for position, (operand, spec) in enumerate(zip(call.inputs, inputs)):
            if operand and spec:
                tensors[operand.role] = _tensor(operand, _staged(spec) if position in staged else spec)
        for each in call.results:
            spec = out if out and writes_directly and each is result else Spec(each.shape, each.strides, each.dtype)
            tensors[each.operand.role] = _tensor(each.operand, spec)
    gpu = next((index for index in gpus if index is not None), None)
    return Prepared(call, specs, gpu, device, staged, writes_directly, tensors)
