"""Turns a tiling into a plan: the planning side of halo_filter.cuh and halo_gradient.cuh."""

from typing import Any

from gpuconv.geometry.problems import Algorithm
from gpuconv.gpu.common import epilogue
from gpuconv.gpu.common.split_k import sum_partials
from gpuconv.gpu.cost import Work
from gpuconv.gpu.depthwise.box_copy import strides_params
from gpuconv.gpu.depthwise.layer import CHANNEL, inner_axis
from gpuconv.gpu.depthwise.tiling import Tiling
from gpuconv.gpu.depthwise.work import count_work
from gpuconv.gpu.plan import Constant, Kernel, Launch, Plan
from gpuconv.gpu.tensor import dense, index_type


def _launch(
    tiling: Tiling,
    work: Work,
    constants: dict[str, Constant],
    buffers: tuple[str | None, ...],
    params: dict[str, Any],
) -> Launch:
    layer, scheme = tiling.layer, tiling.scheme
    depth, down, across = layer.axes
    tile_step = work.blocks // tiling.tiles[CHANNEL]
    weights = layer.tensors["w"].size * (tile_step * tiling.block_slices if layer.is_gradient else 1)
    reaches = [tensor.reach for tensor in layer.tensors.values()]
    reaches += [tiles * advance for tiles, advance in zip(tiling.tiles, tiling.source.advance)]
    kernel = Kernel.of(
        scheme.name + "_gradient" * layer.is_gradient,
        index_t=index_type(tiling.source.reach, tiling.positions.reach, tiling.tile_count * 2, weights, *reaches),
        Source=layer.source.dtype,
        OperandType=layer.problem.dtype,
        T=layer.cell,
        CONJUGATE=layer.problem.conjugate and layer.accumulator.kind == "c",
        HAS_FILL=bool(layer.problem.fill),
        SOURCES=layer.sources,
        FILTERS=layer.filters,
        TAPS=layer.taps,
        STRIDE=(depth.stride, down.stride, across.stride),
        DILATION=(depth.dilation, down.dilation, across.dilation),
        UPSAMPLE=(depth.upsample, down.upsample, across.upsample),
        LEAD=(depth.lead(1), down.lead(1), scheme.lead(layer)),
        DEPTH_MODE=depth.mode,
        ROW_MODE=down.mode,
        COLUMN_MODE=across.mode,
        INTERLEAVED=layer.interleaved,
        SOURCE_INNER=inner_axis(layer.source),
        POSITIONS_INNER=inner_axis(layer.positions),
        CELL_CHANNELS=scheme.cell_channels,
        SUBTILE_FILTERS=scheme.filters,
        SUBTILE_ROWS=scheme.rows,
        SUBTILE_COLUMNS=scheme.columns,
        MOST_THREADS=scheme.thread_bound,
        BLOCKS_PER_SM=scheme.blocks_per_sm,
        **({} if scheme.on_tensor_cores else {"BAND": scheme.band}),
        **constants,
    )
    params = {"tiling": tiling.params(tile_step), **params}
    return Launch(kernel, work.blocks, tiling.threads, buffers, params, work, tiling.shared_bytes)


def _filtering(tiling: Tiling) -> Launch:
    layer = tiling.layer
    problem, tensors = layer.problem, layer.tensors
    (offset, steps), bias = layer.filter_bank(), tensors.get("bias")
    constants: dict[str, Constant] = {"Weight": tensors["w"].dtype, "FINISH_EARLY": layer.finishes_early}
    params = {
        "filters": {"offset": offset, "step": steps},
        "filters_byte": tiling.filters_byte,
        "residual": strides_params(layer.residual or layer.positions),
        "bias_offset": bias.offset if bias else 0,
        "bias_step": bias.strides[0] if bias else 0,
    }
    buffers = (layer.source.buffer, tensors["w"].buffer, *epilogue.buffers(problem, tensors))
    return _launch(tiling, count_work(tiling), epilogue.constants(problem, tensors) | constants, buffers, params)


def _label(tiling: Tiling) -> str:
    scheme = tiling.scheme
    parts = {
        f"{scheme.name} {scheme.rows}x{scheme.columns}": True,
        f"{scheme.cell_channels} channels": scheme.cell_channels > 1,
        f"{scheme.filters} filters": scheme.filters > 1,
        f"tiles of {'x'.join(map(str, tiling.shape))}": True,
    }
    return ", ".join(part for part, applies in parts.items() if applies)


def plan_for(tiling: Tiling) -> Plan:
    layer, scheme, label = tiling.layer, tiling.scheme, _label(tiling)
    algorithm = Algorithm.implicit_gemm if scheme.on_tensor_cores else Algorithm.direct
    if not layer.is_gradient:
        return Plan(label, (_filtering(tiling),), algorithm=algorithm)
    w = layer.tensors["w"]
    work = count_work(tiling)
    slices = work.blocks // tiling.tiles[CHANNEL] * tiling.block_slices
    partials = dense("partials", layer.accumulator, (slices, *w.shape))
    buffers = (layer.source.buffer, layer.positions.buffer, partials.buffer)
    launches = (
        _launch(tiling, work, {"Acc": layer.accumulator, "Positions": layer.positions.dtype}, buffers, {}),
        sum_partials(layer.problem, partials, w, tiling.device),
    )
    return Plan(label, launches, {partials.buffer: partials.nbytes}, algorithm)
