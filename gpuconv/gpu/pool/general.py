"""The plan that every pool, pool gradient and col2im has."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import prod

from gpuconv.geometry.boxes import Box, boxes, dense_strides
from gpuconv.geometry.dtypes import INT64
from gpuconv.geometry.problems import AdaptivePool, Columns, Pool, Reduction
from gpuconv.geometry.window import positions, taps
from gpuconv.gpu.device import Device
from gpuconv.gpu.offers import Deferred, Offer
from gpuconv.gpu.plan import SCRATCH_BYTES, Launch, Plan
from gpuconv.gpu.pool.axes import Windows, windows_of
from gpuconv.gpu.pool.gather import MOST_PARTIALS, Gather, as_plan, count, everything, least_seconds
from gpuconv.gpu.pool.layouts import images_as_channels, with_rank
from gpuconv.gpu.tensor import Tensor, Tensors, channels_last, dense

MOST_ARGMAX = SCRATCH_BYTES // 2 // INT64.itemsize

_Chunk = tuple[Box, list[Box]]


def offer(problem: Pool | AdaptivePool, tensors: Tensors, device: Device) -> Offer:
    """Deferred for a maximum's gradient, which large windows cut into very many launches."""
    windows = windows_of(problem)
    tensors = {role: with_rank(tensor, len(windows)) for role, tensor in images_as_channels(tensors).items()}
    if not (problem.backward and problem.reduction is Reduction.max):
        return _pool(problem, windows, tensors, device)
    cells, plan = everything(tensors["dx"].shape), partial(_max_gradient, windows, tensors, device)
    least = least_seconds(device, tensors["dy"].size * prod(w.most_cells for w in windows))
    if (first := next(_chunks(windows, cells)))[0] != cells:  # it lies in a corner, where chunks have the least work
        least = max(least, plan([first]).seconds * count(cells) / count(first[0]) / 2)
    return Deferred(least, lambda: [plan(_chunks(windows, cells))])


def _pool(problem: Pool | AdaptivePool, windows: Sequence[Windows], tensors: Tensors, device: Device) -> Plan:
    source, result = (tensors[role] for role in (("dy", "dx") if problem.backward else ("x", "y")))
    gather = Gather(problem.reduction, problem.backward, windows, source, result, tensors.get("indices"))
    if isinstance(problem, Pool):
        gather = replace(gather, count_padding=problem.count_padding, divisor=problem.divisor)
        gather = replace(gather, fill=problem.fill or 0, dtype=problem.dtype)
    return as_plan(gather.launches(device, everything(result.shape)))


def col2im(problem: Columns, tensors: Tensors, device: Device) -> Plan:
    windows = windows_of(Pool(Reduction.avg, True, problem.batch, problem.channels, problem.window))
    window, order = tuple(w.axis for w in windows), range(len(windows))
    columns, x = tensors["columns"], with_rank(tensors["x"], len(windows))
    batch_step, row_step, position_step = columns.strides
    source = replace(
        columns,
        shape=(problem.batch, problem.channels, *positions(window)),
        strides=(batch_step, row_step * prod(taps(window)), *dense_strides(positions(window), order, position_step)),
    )
    tap_steps = dense_strides(taps(window), order, row_step)
    gather = Gather(Reduction.avg, True, windows, source, x, divisor=1, tap_steps=tap_steps)
    return as_plan(gather.launches(device, everything(x.shape)))


def _max_gradient(windows: Sequence[Windows], tensors: Tensors, device: Device, chunks: Iterable[_Chunk]) -> Plan:
    """Finds each window's argmax once, in scratch. Each cell then sums dy over the windows whose argmax it is."""
    x, dy, dx = tensors["x"], tensors["dy"], tensors["dx"]
    launches: list[Launch] = []
    most = 1
    for cells, groups in chunks:
        for nth, group in enumerate(groups):
            box = (*cells[:2], *group)
            argmax = _argmax(box, dx.channels_innermost)
            most = max(most, count(box))
            if count(box):
                launches += Gather(Reduction.max, False, windows, x, None, argmax).launches(device, box)
            gather = Gather(Reduction.max, True, windows, dy, dx, argmax)
            launches += gather.launches(device, cells, group, nth, len(groups))
    return as_plan(launches, argmax=most * INT64.itemsize)


def _argmax(box: Box, last: bool) -> Tensor:
    held = (channels_last if last else dense)("argmax", INT64, tuple(map(len, box)))
    return replace(held, offset=-held.cut(box).offset)


def _chunks(windows: Sequence[Windows], cells: Box) -> Iterator[_Chunk]:
    """Boxes of cells, each with its windows in groups whose argmax fits in scratch.

    There are several groups only where very many windows share the same few cells.
    """
    needed = tuple(w.positions_over(part) for w, part in zip(windows, cells[2:]))
    argmax = count(cells[:2]) * count(needed)
    if argmax <= MOST_ARGMAX:
        yield cells, [needed]
    elif count(cells[:2]) == 1 and count(cells) * len(groups := _groups(needed)) <= MOST_PARTIALS:
        yield cells, groups
    else:
        # Whole planes part best. Otherwise it is the axis on which the fewest windows would serve both halves.
        shared = [0, 0, *(w.most_positions * w.period * w.axis.stride for w in windows)]
        a = min((a for a, part in enumerate(cells) if len(part) > 1), key=lambda a: shared[a] / len(cells[a]))
        middle = len(cells[a]) // 2
        for half in cells[a][:middle], cells[a][middle:]:
            yield from _chunks(windows, (*cells[:a], half, *cells[a + 1 :]))


def _groups(needed: Box) -> list[Box]:
    cuts = boxes(tuple(map(len, needed)), MOST_ARGMAX)
    return [tuple(whole[part.start : part.stop] for whole, part in zip(needed, cut)) for cut in cuts]
