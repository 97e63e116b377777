"""Turns a tiling into a plan: the planning side of halo_filter.cuh and halo_gradient.cuh."""

from typing import Any

from gpuconv.geometry.problems import Algorithm
from gpuconv.gpu.common import epilogue
from gpuconv.gpu.common.split_k import sum_partials
from gpuconv.gpu.depthwise.box_copy import strides_params
from gpuconv.gpu.depthwise.estimate import seconds
from gpuconv.gpu.depthwise.layer import inner_axis
from gpuconv.gpu.depthwise.scheme import MOST_THREADS, column_multiple
from gpuconv.gpu.depthwise.tiling import Tiling
from gpuconv.gpu.plan import Constant, Kernel, Launch, Plan
from gpuconv.gpu.tensor import dense, index_type


def _launch(
    tiling: Tiling, name: str, constants: dict[str, Constant], buffers: tuple[str | None, ...], params: dict[str, Any]
) -> Launch:
    layer, scheme = tiling.layer, tiling.scheme
    depth, down, across = layer.axes
    weights = layer.tensors["w"].size * (tiling.slices if layer.is_gradient else 1)
    reaches = [tensor.reach for tensor in layer.tensors.values()]
    reaches += [tiles * advance * tiling.steps for tiles, advance in zip(tiling.tiles, tiling.source.advance)]
    kernel = Kernel.of(
        name,
        index_t=index_type(
            tiling.source.reach, tiling.positions.reach, tiling.tiles_per_channel * 2, weights, *reaches
        ),
        T=layer.problem.dtype,
        SOURCES=layer.sources,
        FILTERS=layer.filters,
        TAPS=layer.taps,
        STRIDE=(depth.stride, down.stride, across.stride),
        DILATION=(depth.dilation, down.dilation, across.dilation),
        UPSAMPLE=(depth.upsample, down.upsample, across.upsample),
        LEAD=(depth.lead(1), down.lead(1), across.lead(column_multiple(layer))),
        DEPTH_MODE=depth.mode,
        ROW_MODE=down.mode,
        COLUMN_MODE=across.mode,
        SOURCE_INNER=inner_axis(layer.source),
        POSITIONS_INNER=inner_axis(layer.positions),
        CELL_CHANNELS=scheme.cell_channels,
        SUBTILE_FILTERS=scheme.filters,
        SUBTILE_ROWS=scheme.rows,
        SUBTILE_COLUMNS=scheme.columns,
        RING=scheme.walk.ring,
        CARRIED=scheme.walk.carried,
        PREFETCH=int(scheme.walk.prefetch),
        MOST_THREADS=MOST_THREADS,
        BLOCKS_PER_SM=scheme.blocks_per_sm,
        **({} if scheme.on_tensor_cores else {"BAND": scheme.band}),
        **constants,
    )
    params = {"tiling": tiling.params(), **params}
    return Launch(kernel, tiling.blocks, tiling.threads, buffers, params, seconds(tiling), tiling.shared_bytes)


def _filtering(tiling: Tiling) -> Launch:
    layer = tiling.layer
    problem, tensors = layer.problem, layer.tensors
    (offset, steps), bias = layer.filter_bank(), tensors.get("bias")
    constants: dict[str, Constant] = {"Weight": tensors["w"].dtype, "FINISH_EARLY": layer.finishes_early}
    params = {
        "filters": {"offset": offset, "step": steps},
        "filters_byte": tiling.filters_byte,
        "filter_count": tiling.filter_count,
        "residual": strides_params(layer.residual or layer.positions),
        "bias_offset": bias.offset if bias else 0,
        "bias_step": bias.strides[0] if bias else 0,
    }
    buffers = (layer.source.buffer, tensors["w"].buffer, *epilogue.buffers(problem, tensors))
    return _launch(tiling, tiling.scheme.name, epilogue.constants(problem, tensors) | constants, buffers, params)


def plan_for(tiling: Tiling) -> Plan:
    layer, scheme = tiling.layer, tiling.scheme
    label = f"{scheme.name} {scheme.rows}x{scheme.columns}" + (
        f", {scheme.cell_channels} channels" if scheme.cell_channels > 1 else ""
    )
    label += f", {scheme.filters} filters" if scheme.filters > 1 else ""
    label += (
        ", ring" * (scheme.walk.ring > 1)
        + ", carried" * (scheme.walk.carried > 1)
        + ", prefetch" * scheme.walk.prefetch
    )
    algorithm = Algorithm.implicit_gemm if scheme.on_tensor_cores else Algorithm.direct
    if not layer.is_gradient:
        return Plan(label, (_filtering(tiling),), algorithm=algorithm)
    w = layer.tensors["w"]
    partials = dense("partials", layer.accumulator, (tiling.slices, *w.shape))
    buffers = (layer.source.buffer, layer.positions.buffer, partials.buffer)
    launches = (
        _launch(tiling, f"{scheme.name}_gradient", {"Acc": layer.accumulator}, buffers, {}),
        sum_partials(layer.problem, partials, w, tiling.device),
    )
    return Plan(label, launches, {partials.buffer: partials.nbytes}, algorithm)
