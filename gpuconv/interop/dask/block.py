"""The task that a worker runs on one block."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any

from gpuconv.arguments.call import Operand, Operation, Request
from gpuconv.arguments.options import ConvOptions, PoolOptions
from gpuconv.cpu.threads import as_one_of
from gpuconv.geometry.dtypes import Array
from gpuconv.geometry.problems import Conv, Pool
from gpuconv.geometry.window import Window, taps
from gpuconv.interop.dask.cuts import part

Runner = Callable[[Request], Array]


@dataclass(frozen=True, slots=True)
class BlockCall:
    """Its size does not grow with the number of blocks, since every task carries it."""

    run: Runner
    operation: Operation
    problem: Conv | Pool
    operand: Operand
    halos: tuple[int, ...]  # for each spatial axis, both sides' sum
    backend: str
    list_weight: bool  # as an array it would widen the result

    @property
    def __name__(self) -> str:
        """Dask names the tasks after it."""
        return self.operation.name

    def __call__(self, *arrays: Array, block_info: Any = None) -> Array:
        blocks = prod(block_info[None]["num-chunks"])
        return as_one_of(blocks, self.run, self.request(block_info, *arrays))

    def request(self, block_info: Any, x: Array, *others: Array) -> Request:
        source, result = block_info[0], block_info[None]["array-location"]
        _, channel_axis, *space = self.operand.axes
        box, window = [slice(None)] * x.ndim, []
        for index, axis, halo in zip(space, self.problem.window, self.halos):
            assert index is not None
            # Dask counts from the start of the array with all its halos, and each cut so far has added one.
            origin = source["array-location"][index][0] - source["chunk-location"][index] * halo
            cells, own = part(axis, *result[index])
            box[index] = slice(cells.start - origin, cells.stop - origin)
            window.append(own)
        channels = slice(None) if channel_axis is None else slice(*result[channel_axis])
        arrays, options = self._arguments(tuple(window), channels, x[tuple(box)], *others)
        return Request(self.operation, arrays, options, None, self.backend, self.list_weight)

    def _arguments(self, window: Window, channels: slice, x: Array, *others: Array) -> tuple[list[Array], Any]:
        problem = self.problem
        options: dict[str, Any] = {
            "stride": [axis.stride for axis in window],
            "padding": [(axis.before, axis.after) for axis in window],
            "dilation": [axis.dilation for axis in window],
            "channels_last": self.operand.axes[1] == x.ndim - 1,
        }
        if isinstance(problem, Pool):
            options |= {"count_include_pad": problem.count_padding, "divisor_override": problem.divisor}
            overhangs = any(axis.covered > axis.before + axis.size + axis.after for axis in window)
            return [x], PoolOptions(taps(window), ceil_mode=overhangs, **options)
        weight, bias, residual = others
        weight = weight.reshape(-1, problem.channels, *taps(window))[channels]
        return [x, weight, None if bias is None else bias[channels], residual], ConvOptions(
            groups=self.operand.arrange(x.shape, 1)[1] // problem.channels,
            padding_mode=[axis.mode for axis in window],
            activation=problem.activation,
            precision=problem.precision,
            algorithm=problem.algorithm,
            **options,
        )
