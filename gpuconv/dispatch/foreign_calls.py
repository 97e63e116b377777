"""A call on lists or on another library's arrays."""

from typing import Any

from gpuconv.arguments.call import Request
from gpuconv.dispatch.execute import execute
from gpuconv.dispatch.lookup import prepare_cached, raw_specs_of
from gpuconv.dispatch.overlap import is_private
from gpuconv.interop.adapters import adapter
from gpuconv.interop.adoption import adopt, adopt_all
from gpuconv.interop.kinds import is_foreign
from gpuconv.interop.streams import in_order


def run_adopted(request: Request) -> Any:
    """Runs on views of another library's arrays, and gives results of the first array's kind."""
    first, given = request.arrays[0], [] if request.out is None else [request.out]
    with in_order((*request.operation.arrays, "out"), (*request.arrays, request.out)):
        adopted = adopt_all(request)
        adopted.private_out = bool(given) and is_private(request.out)
        prepared = prepare_cached(adopted, raw_specs_of(adopted))
        targets, owner = [adopted.out] * len(given), adapter(first) if is_foreign(first) else None
        for result in prepared.call.results[len(given) :]:
            if owner and (made := owner.allocate(result, first)) is not None:
                given.append(made)
                targets.append(adopt("out", made))
        rest = execute(prepared, adopted.arrays, targets)[len(given) :]
        results = given + [owner.give_back(result, first) if owner else result for result in rest]
    return results[0] if len(results) == 1 else tuple(results)
