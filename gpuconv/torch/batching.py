"""vmap as one call. The mapped axis joins the batch, or where each sample has its own weight, the groups.

Each tensor arrives with the mapped axis first, and `a.unmapped` has the originals of those that lacked it.
"""

from typing import Any

from torch import Tensor

from gpuconv.torch import shapes
from gpuconv.torch.arguments import Arguments

_PARAMETERS = ("weight", "bias")


def stacked(tensor: Tensor | None, axis: int | None, count: int) -> Tensor | None:
    """With the mapped axis first, repeated along it if the tensor has none."""
    if tensor is None:
        return None
    return tensor.expand(count, *tensor.shape) if axis is None else tensor.movedim(axis, 0)


def batched(operator: Any, a: Arguments, count: int) -> Any:
    values, is_ranked = vars(a), "rank" in operator.options
    names = [name for name in operator.tensors if values[name] is not None]
    by_groups = "weight_shape" in values or any(name in _PARAMETERS and name not in a.unmapped for name in names)
    axis, first = int(by_groups), values[names[0]]  # the axis of an activation that the mapped one joins
    changes: dict[str, Any] = {"channels_last": False} if is_ranked else {}
    for name in names:
        tensor = values[name]
        if name not in _PARAMETERS:
            tensor = a.standard(tensor, 1) if is_ranked else tensor
            changes[name] = tensor.movedim(0, axis).flatten(axis, axis + 1)
            continue
        own = tensor.shape[1:]
        whole = shapes.whole(own, a.rank) if name == "weight" and is_ranked else own
        changes[name] = tensor.reshape(count * whole[0], *whole[1:]) if by_groups else a.unmapped[name].reshape(whole)
    if by_groups:
        changes["groups"] = a.groups * count
    if operator.function == "max_unpool" and a.output_size is not None:
        changes["output_size"] = a.layout(first.shape[1:]).spatial(a.output_size)
    # The length of the joined axis in one sample's result, where that cannot be had by dividing by an empty batch.
    length = -1 if by_groups else (a.standard(first, 1) if is_ranked else first).shape[1]
    for name, joined in ("input_shape", axis), ("weight_shape", 0):
        if name in values:
            changes[name] = tuple(n * count if i == joined else n for i, n in enumerate(values[name]))
            axis = joined

    def separated(result: Tensor) -> Tensor:
        result = result.unflatten(axis, (count, length)).movedim(axis, 0)
        return a.as_given(result, first.ndim - 1, 1) if is_ranked else result

    results = operator.again(a, **changes)
    return tuple(map(separated, results)) if operator.with_indices else separated(results)
