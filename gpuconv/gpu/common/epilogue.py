"""The planning side of kernels/common/epilogue.cuh and fill.cuh."""

from gpuconv.geometry.dtypes import accumulator
from gpuconv.geometry.problems import Conv
from gpuconv.gpu.plan import Constant
from gpuconv.gpu.tensor import Tensors


def constants(problem: Conv, tensors: Tensors) -> dict[str, Constant]:
    acc, bias, residual = accumulator(problem.dtype), tensors.get("bias"), tensors.get("residual")
    return {
        "Acc": acc,
        "Out": tensors[problem.result].dtype,
        "Bias": bias.dtype if bias else acc,
        "Residual": residual.dtype if residual else acc,
        "HAS_BIAS": bias is not None,
        "HAS_RESIDUAL": residual is not None,
        "ACTIVATION": problem.activation,
    }


def fill(problem: Conv) -> dict[str, float]:
    return {"real": problem.fill.real, "imag": problem.fill.imag}


def buffers(problem: Conv, tensors: Tensors) -> tuple[str | None, ...]:
    """The result, the bias and the residual."""
    return tuple(tensors[role].buffer if role in tensors else None for role in (problem.result, "bias", "residual"))
