"""Plans for a convolution at a fractional stride."""

from collections.abc import Iterator
from dataclasses import replace

from gpuconv.geometry.problems import Conv, Pass, Resampling
from gpuconv.geometry.window import Axis, ceil_div, round_up
from gpuconv.gpu import convolution
from gpuconv.gpu.cost import Phase, Work
from gpuconv.gpu.device import Device, Unit
from gpuconv.gpu.plan import Kernel, Launch, Plan
from gpuconv.gpu.tensor import Tensor, Tensors, index_type

THREADS = 128
_WARP, _CHAIN, _SHORT_ADVANCE = 32, 64, 1 << 12
_FEW_CHANNELS = 2  # up to which the step between cells is compiled in


def _lines(tensor: Tensor) -> dict[str, int]:
    return dict(zip(("offset", "batch", "channel", "step"), (tensor.offset, *tensor.strides)))


def _polyphase(p: Resampling, tensors: Tensors, device: Device, periods: int) -> Plan:
    x, w, y = (tensors[role] for role in "xwy")
    whole = round_up(ceil_div(_WARP, p.channels), p.up)
    whole = round_up(whole, p.up * _WARP) if p.up < _WARP // 4 and p.channels < _WARP else whole
    period, advance = min(whole, p.positions), whole // p.up * p.down * (whole < p.positions)
    stretches, (first_cell, first_tap) = ceil_div(p.positions, period * periods), divmod(p.start, p.up)
    threads = p.batch * stretches * period * p.channels
    cells = abs(first_cell) + stretches * periods * advance + period * p.down + p.up + p.taps
    index = index_type(x.reach, y.reach, w.reach, threads, cells, stretches * period * periods)
    step = x.strides[2] if 0 < x.strides[2] <= _FEW_CHANNELS else 0
    terms = ceil_div(p.taps, p.up)
    kernel = Kernel.of(
        "polyphase",
        index_t=index,
        THREADS=THREADS,
        X=x.dtype,
        W=w.dtype,
        Acc=p.dtype,
        PERIODS=periods,
        STEP=step,
        ADVANCE=advance if advance <= _SHORT_ADVANCE else 0,
        CHAIN=_CHAIN,
        IS_SHORT=terms <= _CHAIN,
    )
    params = {
        **{"x": _lines(x), "y": _lines(y), "w_offset": w.offset, "w_step": w.strides[0], "taps": p.taps},
        **{"channels": p.channels, "period": period, "stretches": stretches, "threads": threads, "advance": advance},
        **{"size": p.size, "positions": p.positions, "up": p.up, "down": p.down},
        **{"first_cell": first_cell, "first_tap": first_tap},
    }
    blocks, warps = ceil_div(threads, THREADS), THREADS // _WARP
    products = terms * periods * (4 if p.dtype.kind == "c" else 1)
    spread = max(p.down / p.up / p.channels, 1) * x.dtype.itemsize / 4  # cache lines under a warp's cells
    phase = Phase(
        instructions=warps * (60 + terms * (periods + 3) + products),
        multiply_adds=THREADS * products,
        wavefronts=warps * terms * (periods * min(spread + 1, _WARP) + min(p.up * w.dtype.itemsize / 128 + 1, _WARP)),
        l2_bytes=(x.nbytes + y.nbytes) / blocks,
        round_trips=1 + terms / 32,
    )
    unit = Unit.fma(p.dtype)
    work = Work(device, blocks, THREADS, device.occupancy(THREADS, 0, 64), x.nbytes + y.nbytes, (phase,), unit)
    launch = Launch(kernel, blocks, THREADS, (x.buffer, w.buffer, y.buffer), params, work)
    return Plan(f"polyphase, {periods} results a thread", (launch,))


def _whole_stride(p: Resampling, tensors: Tensors) -> tuple[Conv, Tensors]:
    """The same sums as a depthwise convolution, or as a transposed one."""
    x, w, y = (tensors[role] for role in "xwy")
    (step,), shape = w.strides, (p.channels, 1, p.taps)
    if p.up == 1:
        direction, before = Pass.forward, p.taps - 1 - p.start
        w = replace(w, shape=shape, strides=(0, 0, -step), offset=w.offset + (p.taps - 1) * step)
    else:
        direction, before, x, y = Pass.backward_input, p.start, y, x
        w = replace(w, shape=shape, strides=(0, 0, step))
    size, positions, stride = x.shape[2], y.shape[2], p.up * p.down
    axis = Axis(size, p.taps, stride, 1, before, (positions - 1) * stride + p.taps - before - size, positions)
    return Conv(direction, p.batch, p.channels, 1, 1, (axis,), p.dtype), {"x": x, "w": w, "y": y}


def plans(problem: Resampling, tensors: Tensors, device: Device) -> Iterator[Plan]:
    for periods in (2, 8 if problem.down <= 2 * problem.up else 4):  # or the cells in use would not fit the L1 cache
        yield _polyphase(problem, tensors, device, periods)
    if 1 in (problem.up, problem.down) and 0 <= problem.start < problem.taps:
        yield from convolution.plans(*_whole_stride(problem, tensors), device)
