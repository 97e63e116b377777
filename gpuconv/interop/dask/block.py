"""The task that a worker runs on one block."""

from dataclasses import dataclass
from typing import Any

from gpuconv.api import convolution, pooling
from gpuconv.arguments.call import Operand
from gpuconv.dispatch.isolation import isolated
from gpuconv.dispatch.settings import Backend, changed
from gpuconv.geometry.dtypes import Array
from gpuconv.geometry.problems import Conv, Pool, Reduction
from gpuconv.geometry.window import Window, taps
from gpuconv.interop.dask.cuts import part


@dataclass(frozen=True, slots=True)
class BlockCall:
    """Its size does not grow with the number of blocks, since every task carries it."""

    function: str
    problem: Conv | Pool
    operand: Operand
    halos: tuple[int, ...]  # for each spatial axis, both sides' sum
    backend: Backend
    tuning: bool
    list_weight: bool  # as an array it would widen the result

    @property
    def __name__(self) -> str:
        """Dask names the tasks after it."""
        return self.function

    @isolated
    def __call__(
        self, x: Array, weight: Array = None, bias: Array = None, residual: Array = None, block_info: Any = None
    ) -> Array:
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
        with changed(backend=self.backend, tuning=self.tuning):
            return self._run(x[tuple(box)], weight, bias, residual, tuple(window), channels)

    def _run(self, x: Array, weight: Array, bias: Array, residual: Array, window: Window, channels: slice) -> Array:
        problem = self.problem
        options: dict[str, Any] = {
            "stride": [axis.stride for axis in window],
            "padding": [(axis.before, axis.after) for axis in window],
            "dilation": [axis.dilation for axis in window],
            "channels_last": self.operand.axes[1] == x.ndim - 1,
        }
        if isinstance(problem, Pool):
            if problem.reduction is Reduction.avg:
                options |= {"count_include_pad": problem.count_padding, "divisor_override": problem.divisor}
            overhangs = any(axis.covered > axis.before + axis.size + axis.after for axis in window)
            return getattr(pooling, self.function)(x, taps(window), ceil_mode=overhangs, **options)
        weight = weight.reshape(-1, problem.channels, *taps(window))[channels]
        return getattr(convolution, self.function)(
            x,
            weight.tolist() if self.list_weight else weight,
            None if bias is None else bias[channels],
            groups=self.operand.arrange(x.shape, 1)[1] // problem.channels,
            padding_mode=[axis.mode for axis in window],
            activation=problem.activation,
            residual=residual,
            precision=problem.precision,
            algorithm=problem.algorithm,
            **options,
        )
