"""Launches of pool_gather.cu, and how many threads share one output."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import gcd, prod
from typing import Any

import numpy as np

from gpuconv.geometry.boxes import Box, dense_strides
from gpuconv.geometry.dtypes import FLOAT32, DType, accumulator
from gpuconv.geometry.problems import Reduction
from gpuconv.geometry.window import Padding, Shape, ceil_div
from gpuconv.gpu.cost import RATES, elementwise
from gpuconv.gpu.device import CLOCK, MOST_BLOCKS, Device
from gpuconv.gpu.plan import Kernel, Launch, Plan
from gpuconv.gpu.pool.axes import Windows, counted_cells
from gpuconv.gpu.tensor import WIDEST_ACCESS, Tensor, index_type

THREADS = 256
MOST_PARTIALS = 1 << 21
_PARTIAL_BYTES = 16  # of the widest
_FEWEST_TERMS, _MOST_TERMS = 16, 4096  # for one thread, where there is a choice
_AXIS_INSTRUCTIONS, _TERM_INSTRUCTIONS, _PADDING_INSTRUCTIONS = 110, 30, 20
_CHANNEL_INSTRUCTIONS = 8  # of a term or a result, for each further channel
_READS = 1.15  # of each byte, since a thread uses part of a sector and the rest may leave the cache unused
_CHANNELS = 8  # of a thread that has several; twice as many for an average's gradient, which has few terms
SEVERAL_CHANNELS_FROM = 1 << 19  # terms; with fewer they do not repay a kernel of their own


def power_below(n: int) -> int:
    """The largest power of two up to `n`, and at least 1."""
    return 1 << (max(n, 1).bit_length() - 1)


def everything(shape: Shape) -> Box:
    return tuple(map(range, shape))


def count(box: Box) -> int:
    return prod(map(len, box))


def least_seconds(device: Device, terms: int) -> float:
    """No launches that go over so many terms have a lower estimate."""
    return terms * _CHANNEL_INSTRUCTIONS / 32 * RATES.instruction / device.sm_count / CLOCK


@dataclass(frozen=True, slots=True)
class Gather:
    """Tensors have the problem's coordinates, so one that holds only a box has a negative offset."""

    reduction: Reduction
    backward: bool
    windows: Sequence[Windows]
    source: Tensor
    result: Tensor | None
    indices: Tensor | None = None
    count_padding: bool = False
    divisor: int | None = None
    tap_steps: Shape = ()  # of the source
    fill: complex = 0
    dtype: DType | None = None  # of the sums, if not the result's
    sets: int = 1  # of channels that a thread has
    vector: int = 1  # channels in a set

    def launches(
        self, device: Device, outputs: Box, sources: Box | None = None, nth: int = 0, boxes: int = 1
    ) -> list[Launch]:
        """Reduces a spatial box of the source, the `nth` of several. After the last, partial results are merged."""
        sources = sources or self._sources
        terms = [w.most_positions if self.backward else w.most_cells for w in self.windows]
        lanes, parts = self._share(device, outputs, terms)
        parts = max(1, min(parts, MOST_PARTIALS // (count(outputs) * boxes)))
        first_part = nth * parts if parts * boxes > 1 else -1
        options = [[self._launch(device, outputs, sources, terms, lanes, parts=parts, first_part=first_part)]]
        if first_part >= 0 and nth == boxes - 1:
            options[0].append(self.merge(device, outputs, parts * boxes))
        if boxes == 1 and len(outputs[1]) > 1 and count(outputs) * prod(terms) >= SEVERAL_CHANNELS_FROM:
            wide = self._with_several_channels(outputs[1])
            lanes, parts = wide._share(device, outputs, terms)
            if prod(terms) <= _MOST_TERMS * lanes:
                options.append([wide._launch(device, outputs, sources, terms, lanes)])
        return min(options, key=lambda launches: sum(launch.seconds for launch in launches))

    def _with_several_channels(self, channels: range) -> "Gather":
        values = [tensor for tensor in (self.source, self.result) if tensor]
        widest = min(WIDEST_ACCESS // max(tensor.dtype.itemsize for tensor in values), _CHANNELS)
        aligned = gcd(channels.start, len(channels), *self.tap_steps, *(tensor.vector(1) for tensor in values))
        vector = widest if aligned % widest == 0 else 1
        most = _CHANNELS * (2 if self.backward and self.reduction is Reduction.avg and self._total.itemsize <= 4 else 1)
        most = min(most, power_below(2 * len(channels) - 1))
        return replace(self, sets=most // vector, vector=vector)

    def _owners(self, outputs: Box) -> Shape:
        """Threads that do not share their outputs, along each axis."""
        batch, channels, *places = map(len, outputs)
        return batch, ceil_div(channels, self._channels), *places

    def merge(self, device: Device, outputs: Box, parts: int) -> Launch:
        """Joins each output's partial results, which are in the launch's last buffer."""
        lanes = min(power_below(parts // 4), THREADS // self._interleaved)
        return self._launch(device, outputs, self._sources, [1] * len(self.windows), lanes, merged_parts=parts)

    @property
    def _channels(self) -> int:
        return self.sets * self.vector

    @property
    def _sources(self) -> Box:
        return everything(tuple(w.axis.positions if self.backward else w.axis.size for w in self.windows))

    @property
    def _selects(self) -> bool:
        return self.reduction is not Reduction.avg and not self.backward

    @property
    def _channels_inner(self) -> bool:
        return (self.result if self.backward and self.result else self.source).channels_innermost

    @property
    def _interleaved(self) -> int:
        """Outputs that take neighbouring threads, so that NHWC reads are coalesced."""
        return min(power_below(self.source.shape[1] // self._channels), 32) if self._channels_inner else 1

    def _share(self, device: Device, box: Box, by_axis: Sequence[int]) -> tuple[int, int]:
        """How many threads of a block, and how many blocks, share one output."""
        outputs, terms, row_terms = prod(self._owners(box)), prod(by_axis), by_axis[-1]
        filling = device.sm_count * 2048 // outputs
        row = self.windows[-1]
        # Far-apart reads of several planes overflow the L1 cache, and sums are cheap to join.
        shares_more = self.sets > 1 and not self._selects
        apart = row.axis.size // row.axis.positions if row.adaptive and shares_more else row.axis.stride
        # Adjacent outputs of wide windows read far apart, so let adjacent threads read along one window.
        along = 1 if self.backward or self._channels_inner else min(row_terms, apart, 32)
        workers = min(max(filling, along, terms // _MOST_TERMS), terms * (1 + shares_more) // _FEWEST_TERMS)
        lanes = min(power_below(workers), THREADS // self._interleaved, power_below(MOST_BLOCKS * THREADS // outputs))
        return lanes, max(workers // lanes, 1)

    @property
    def _total(self) -> DType:
        return FLOAT32 if self._selects else accumulator(self.dtype or (self.result or self.source).dtype)

    def _kernel(self, magnitude: int) -> Kernel:
        result, total = (self.result or self.source).dtype, self._total
        tensors = [tensor for tensor in (self.source, self.result, self.indices) if tensor]
        return Kernel.of(
            "pool_gather",
            REDUCTION=self.reduction,
            BACKWARD=self.backward,
            READS_PADDING=any(w.padded for w in self.windows),
            RANK=len(self.windows),
            THREADS=THREADS,
            SETS=self.sets,
            VECTOR=self.vector,
            Source=self.source.dtype,
            Result=result,
            Sum=total,
            Real=np.finfo(total).dtype,
            Fill=self.source.dtype if self._selects else np.finfo(total).dtype,
            index_t=index_type(
                magnitude,
                count(self._sources),
                self.source.reach + sum(abs(step) * w.axis.taps for step, w in zip(self.tap_steps, self.windows)),
                *(max(tensor.reach, tensor.size) for tensor in tensors),
                *(w.magnitude for w in self.windows),
            ),
        )

    def _launch(
        self,
        device: Device,
        outputs: Box,
        sources: Box,
        terms: Sequence[int],
        lanes: int,
        *,
        parts: int = 1,
        first_part: int = -1,
        merged_parts: int = 0,
    ) -> Launch:
        rank, by_axis = len(self.windows), self._owners(outputs)
        channels, owners = by_axis[1], prod(by_axis)
        workers, left = [1] * rank, lanes * parts
        for a in reversed(range(rank)):
            workers[a] = min(terms[a], left)
            left //= workers[a]
        plane_steps = dense_strides(tuple(w.axis.size for w in self.windows), range(rank))
        counted = [counted_cells(w.axis, self.count_padding) for w in self.windows]
        axes = [
            {
                "windows": w.params,
                "outputs": len(outputs[a + 2]),
                "first_output": outputs[a + 2].start,
                "workers": workers[a],
                "low": sources[a].start,
                "high": sources[a].stop,
                "counted_low": counted[a].start,
                "counted_high": counted[a].stop,
                "tap_step": self.tap_steps[a] if self.tap_steps else 0,
                "plane_step": plane_steps[a],
                "before": w.padded.before if w.padded else 0,
                "size": (w.padded or w.axis).size,
                "mode": list(Padding).index((w.padded or w.axis).mode),
            }
            for a, w in enumerate(self.windows)
        ]
        tensors = {"source": self.source, "result": self.result, "indices": self.indices}
        params = {name: _steps(tensor or self.source, outputs) for name, tensor in tensors.items()} | {
            "axes": axes,
            "outputs": owners,
            "channels": len(outputs[1]),
            "apart": channels * self.vector,
            "inner_channels": channels if self._channels_inner else 1,
            "outer_channels": 1 if self._channels_inner else channels,
            "interleaved": self._interleaved,
            "lanes": lanes,
            "parts": parts,
            "first_part": first_part,
            "merged_parts": merged_parts,
            "divisor": self.divisor or 0,
            "fill": (self.fill.real, self.fill.imag),
        }
        blocks = ceil_div(owners * lanes, THREADS) * parts
        each = prod(map(ceil_div, terms, workers))  # terms of one thread, of which most hit the L1 cache
        moved = count(outputs) * (self.source.dtype.itemsize + 8 * bool(self.indices))
        if not merged_parts:
            cells = count(outputs[:2]) * min(count(sources), prod(self.source.shape[2:]))
            moved += round(_READS * cells * self.source.dtype.itemsize)
        term = _TERM_INSTRUCTIONS + _PADDING_INSTRUCTIONS * rank * any(w.padded for w in self.windows)
        further = _CHANNEL_INSTRUCTIONS * (self._channels - 1)
        instructions = _AXIS_INSTRUCTIONS * rank + further + (term + further) * each
        # Where windows hardly overlap, each row of one waits for a read of its own.
        misses = each / ceil_div(terms[-1], workers[-1]) * min(count(sources) / count(outputs[2:]) / prod(terms), 1)
        partial_bytes = _PARTIAL_BYTES if self._selects else self._total.itemsize
        partials = ("maxima" if self._selects else "sums") if merged_parts or first_part >= 0 else None
        return Launch(
            self._kernel(blocks * THREADS),
            blocks,
            THREADS,
            (*(tensor.buffer if tensor else None for tensor in tensors.values()), partials),
            params,
            elementwise(device, blocks, THREADS, moved, instructions, 1 + max(each / 8, misses)),
            THREADS * self._channels * partial_bytes if lanes > 1 else 0,
        )


def _steps(tensor: Tensor, outputs: Box) -> dict[str, Any]:
    batch, channel, *cell = tensor.strides
    offset = tensor.offset + outputs[0].start * batch + outputs[1].start * channel
    return {"offset": offset, "batch": batch, "channel": channel, "cell": cell}


def as_plan(launches: Sequence[Launch], label: str = "pool gather", **scratch: int) -> Plan:
    for launch in launches:
        if launch.params.get("merged_parts") and (partials := launch.buffers[-1]):
            size = launch.params["merged_parts"] * launch.params["outputs"] * _PARTIAL_BYTES
            scratch[partials] = max(size, scratch.get(partials, 0))
    return Plan(label, tuple(launches), scratch)
