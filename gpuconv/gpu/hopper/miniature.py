"""For any instance of Hopper's kernels, a problem of under 1 MB that runs on it.

Layer sizes are not compiled in, so the problem can be chosen for what it exercises: a full tile and a ragged one, a
ring that wraps, padding, a stride, and a tap along every axis. An input gradient's kernel also runs forward.
"""

from dataclasses import replace
from math import prod
from typing import NamedTuple, cast

from gpuconv.geometry.problems import Algorithm, Conv, Pass, Precision
from gpuconv.geometry.window import Axis, Padding, Shape, Window, ceil_div, positions, sizes, taps
from gpuconv.gpu.common.blocking import in_blocks
from gpuconv.gpu.common.contraction import Contraction, contractions
from gpuconv.gpu.common.matrix import IndexOrder
from gpuconv.gpu.device import Device
from gpuconv.gpu.hopper import gradient
from gpuconv.gpu.hopper.patches import Schedule
from gpuconv.gpu.hopper.pipeline import Pipeline
from gpuconv.gpu.hopper.prepared import prepared
from gpuconv.gpu.patch.layout import VECTOR_BYTES, Loading, Patch
from gpuconv.gpu.plan import Kernel, Plan, Template
from gpuconv.gpu.tensor import Tensor, Tensors, channels_last, dense

_MOST_SHORT_LINES = 7  # with more channels than fill these, the planner would take long lines


class Miniature(NamedTuple):
    problem: Conv
    tensors: Tensors
    plan: Plan


def _has_padding(kernel: Kernel, matrix: str) -> bool:
    return len(kernel[matrix].arguments) > 1


def _window(rank: int, pixels: int, *, has_taps: bool, has_positions: bool, padded: bool) -> tuple[int, Window]:
    """A batch and a window that give at least so many pixels."""
    counts = (*[3] * (rank - 1), ceil_div(pixels, 2 * 3 ** (rank - 1))) if has_positions else (1,) * rank
    axes = []
    for axis, count in enumerate(counts):
        length, is_last = 1 + has_taps, axis == rank - 1
        stride, before = 1 + is_last, int(padded and (is_last or has_taps))
        axes.append(Axis(max(1, (count - 1) * stride + length - before), length, stride, 1, before, 0, count))
    return ceil_div(pixels, prod(counts)), tuple(axes)


def _channels(kernel: Kernel, operand: str, rows: int) -> int:
    """Enough to fill so many rows of an operand's tile, in lines of the length that the kernel has."""
    if kernel[f"{operand}_ALONG_K"]:
        return rows
    line = kernel[f"{operand}_LINE_BYTES"]
    lines = ceil_div(rows * kernel["OperandType"].itemsize, line)
    return (lines if line == 128 else min(lines | 1, _MOST_SHORT_LINES)) * line // kernel["OperandType"].itemsize


def _problem(kernel: Kernel, direction: Pass, batch: int, channels: int, filters: int, window: Window) -> Conv:
    precision = Precision.full if dict(kernel.constants).get("TF32X3") else Precision.tf32
    options = {"activation": kernel["ACTIVATION"], "precision": precision, "algorithm": Algorithm.implicit_gemm}
    return Conv(direction, batch, 1, channels, filters, window, kernel["OperandType"], **options)


def _tensors(kernel: Kernel, problem: Conv, innermost: dict[str, int]) -> dict[str, Tensor]:
    """`innermost` gives each role's adjacent axis, which is otherwise 1."""
    shapes: dict[str, Shape] = {
        "x": (problem.batch, problem.channels, *sizes(problem.window)),
        "w": (problem.filters, problem.channels, *taps(problem.window)),
        "y": (problem.batch, problem.filters, *positions(problem.window)),
    }
    tensors = {}
    for role, shape in shapes.items():
        order = sorted(range(len(shape)), key=lambda axis: axis == innermost.get(role, 1))
        dtype = kernel["Out"] if role == problem.result else kernel["B" if role == "w" else "A"].arguments[0]
        tensors[role] = dense(role, dtype, shape, order)
    if kernel["HAS_BIAS"]:
        tensors["bias"] = dense("bias", kernel["Bias"], (problem.filters,))
    if kernel["HAS_RESIDUAL"]:
        tensors["residual"] = replace(tensors["y"], buffer="residual", dtype=kernel["Residual"])
    return tensors


def _forward(kernel: Kernel) -> tuple[Conv, Tensors]:
    has_taps, has_positions = (kernel[name] is not IndexOrder.plain for name in ("K_ORDER", "M_ORDER"))
    shape = {"has_taps": has_taps, "has_positions": has_positions, "padded": _has_padding(kernel, "A")}
    batch, window = _window(kernel["RANK"], kernel["TILE_M"] + 1, **shape)
    steps = kernel["STAGES"] // 2 + 1  # for each of two tiles
    channels = kernel["TILE_K"] * ceil_div(steps, prod(taps(window)))
    problem = _problem(kernel, Pass.forward, batch, channels, _channels(kernel, "B", kernel["TILE_N"]), window)
    innermost = {"w": int(kernel["B_ALONG_K"]), "y": 1 if kernel["OUT_ALONG_N"] else len(window) + 1}
    return problem, _tensors(kernel, problem, innermost)


def _windows_are_a(kernel: Kernel) -> bool:
    """In a weight gradient. Windows of one tap without padding look like the other operand, and either will do."""
    return kernel["B_NCHW"] or kernel["M_ORDER"] is not IndexOrder.plain or _has_padding(kernel, "A")


def _weight_gradient(kernel: Kernel) -> tuple[Conv, Tensors]:
    (x, x_side), (y, y_side) = ("AM", "BN") if _windows_are_a(kernel) else ("BN", "AM")
    has_taps, has_positions = (kernel[f"{side}_ORDER"] is not IndexOrder.plain for side in (x_side, "K"))
    shape = {"has_taps": has_taps, "has_positions": has_positions, "padded": _has_padding(kernel, x)}
    batch, window = _window(kernel["RANK"], kernel["STAGES"] * kernel["TILE_K"] + 1, **shape)
    channels = _channels(kernel, x, ceil_div(kernel[f"TILE_{x_side}"], prod(taps(window))))
    filters = _channels(kernel, y, kernel[f"TILE_{y_side}"])
    problem = _problem(kernel, Pass.backward_weight, batch, channels, filters, window)
    return problem, _tensors(kernel, problem, {"w": int(kernel["OUT_ALONG_N"] == (x_side == "N"))})


def _written_as(kernel: Kernel, c: Contraction) -> Contraction:
    out = c.to.out.guarded if _has_padding(kernel, "OutMatrix") else c.to.out
    return replace(c, to=replace(c.to, out=replace(out, read_along_columns=kernel["OUT_ALONG_N"])))


def _on_gemm(kernel: Kernel, device: Device) -> Miniature:
    k_is_pixels = kernel["B_OF_PIXELS"] or kernel["B_NCHW"]
    problem, tensors = _weight_gradient(kernel) if k_is_pixels else _forward(kernel)
    plan, operands = Plan("", ()), dict(tensors)
    if kernel["TF32X3"] or kernel["B_NCHW"]:
        role = "y" if k_is_pixels else "w"
        plan, operands[role] = prepared(problem, tensors[role], role, device)
    (c,) = contractions(problem, operands)
    c = _written_as(kernel, c.swapped if k_is_pixels and _windows_are_a(kernel) else c)
    engine = Pipeline(device, problem, *(kernel[name] for name in ("TILE_M", "TILE_N", "TILE_K", "WRITE_N")))
    blocks = in_blocks(c, engine, device, split_k=False)
    assert blocks
    plan = plan.then(blocks.plan())
    # A problem this small gets 32-bit indices, which is all that may differ.
    for launch in plan.launches:
        assert not launch.maps or dict(launch.kernel.constants) | {"index_t": kernel["index_t"]} == dict(
            kernel.constants
        )
    return Miniature(problem, tensors, plan)


def _row(source: Template, count: int, length: int, stride: int) -> Window:
    """So many windows along the last axis, with the padding modes of a kernel's `Matrix`."""
    modes = source.arguments[1:]
    axes = (
        *[Axis(1, 1, 1, 1, 0, 0, 1)] * (len(modes) - 1),
        Axis((count - 1) * stride + length - 2, length, stride, 1, 1, 1, count),
    )
    return tuple(replace(axis, mode=cast(Padding, mode)) for axis, mode in zip(axes, modes))


def _on_patches(kernel: Kernel, device: Device) -> Miniature:
    """One long row. The kernel's orders of coordinates and its guards may be more general than this needs."""
    m, n, vectors, pixels, steps = (kernel[x] for x in ("TILE_M", "TILE_N", "CHANNEL_VECTORS", "PIXELS", "STEPS"))
    rank, dtype, chunks = kernel["RANK"], kernel["OperandType"], 3 if pixels == 1 else 1
    length = ceil_div(2 * steps * (kernel["STAGES"] // 6 + 1), vectors) * pixels
    window = _row(kernel["Source"], m + 8, length, pixels)
    channels = chunks * vectors * VECTOR_BYTES // dtype.itemsize // pixels
    problem = _problem(kernel, Pass.forward, 3 // chunks, channels, n, window)
    adjacent = {"x": kernel["LOADING"] is Loading.copy, "y": kernel["OUT_ALONG_N"]}
    tensors = _tensors(kernel, problem, {role: 1 if is_last else rank + 1 for role, is_last in adjacent.items()})
    c = _written_as(kernel, *contractions(problem, tensors))
    patch = Patch(c.a, dtype, (*[1] * rank, m), vectors, pixels)
    plan = Schedule(c, patch, m, n, steps, kernel["STAGES"], device).plan()
    packing = replace(plan.launches[0], params={**plan.launches[0].params, "lane_columns": kernel["LANE_COLUMNS"]})
    return Miniature(problem, tensors, replace(plan, launches=(packing, *plan.launches[1:])))


def _on_gradient_patches(kernel: Kernel, device: Device) -> Miniature:
    """One row of three tiles, which each end inside a step."""
    vectors, pixels, filters, rank = (kernel[x] for x in ("CHANNEL_VECTORS", "PIXELS", "FILTERS", "RANK"))
    dtype, length, tile = kernel["OperandType"], kernel["CHUNK_K_VECTORS"] // vectors * pixels, 24
    window = _row(kernel["X"], 3 * tile - 2, length, pixels)
    problem = Conv(Pass.backward_weight, 1, 1, vectors * 8 // pixels, filters, window, dtype)
    tensors = {"w": dense("w", dtype, (filters, problem.channels, *taps(window)))}
    for role, shape in (("x", (1, problem.channels, *sizes(window))), ("y", (1, filters, *positions(window)))):
        made = channels_last if kernel[f"{role.upper()}_LOADING"] is Loading.copy else dense
        tensors[role] = made(role, kernel[role.upper()].arguments[0], shape)
    (c,) = contractions(problem, tensors)
    x = Patch(c.b.transposed, dtype, (*[1] * rank, tile), vectors, pixels)
    plan = gradient.Schedule(problem, c, x, filters, kernel["K_VECTORS"], device).plan(tensors["w"])
    return Miniature(problem, tensors, plan)


def miniature(kernel: Kernel, device: Device) -> Miniature:
    device = replace(device, sm_count=1)  # so that one block takes tile after tile
    makers = {"warpgroup_gemm": _on_gemm, "warpgroup_patch": _on_patches, "warpgroup_gradient": _on_gradient_patches}
    problem, tensors, plan = makers[kernel.name](kernel, device)
    launches = (
        replace(x, kernel=kernel, params={**x.params, "on_trial": True}) if x.kernel.options else x
        for x in plan.launches
    )
    return Miniature(problem, tensors, replace(plan, launches=tuple(launches)))
