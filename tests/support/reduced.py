"""The virtual GPU's counts for a benchmark case at reduced batch, on the kernel and tiles that it gets at full size."""

from dataclasses import replace
from itertools import product

import numpy as np

from tests.support.cards import H100_WITHOUT_WGMMA as CARD
from tests.support.planning import planning_with
from tests.virtual_gpu.executor import total
from workloads.planning import plan_case


def _main(plan):
    return max(plan.launches, key=lambda launch: launch.seconds * (launch.kernel.name.startswith(("gemm", "patch_g"))))


def _schedule(launch):
    return launch.kernel, launch.params.get("tiling", {}).get("extent")


def _reduced(case):
    """The case with the fewest images whose main launch is alike, and the plan that has that launch."""
    wanted = _schedule(_main(plan_case(case, CARD).plans[0]))
    batches = (*range(2, min(case.layer.batch, 17)), case.layer.batch)
    for card, batch in product((replace(CARD, sm_count=1), CARD), batches):
        small = replace(case, layer=replace(case.layer, batch=batch))
        for plan in plan_case(small, card).plans:
            for launch in plan.launches:
                if _schedule(launch) == wanted:
                    return small, plan, launch
    raise LookupError(case.key)


def _tile_by_tile(launch):
    """The executor counts a sector once for each block, so a block must not take several tiles."""
    if "tile_step" not in launch.params:
        return launch
    tiles, persistent_blocks = launch.params["tiles"], launch.params["tile_step"]
    return replace(
        launch, blocks=launch.blocks // persistent_blocks * tiles, params={**launch.params, "tile_step": tiles}
    )


def count(gpu, case, most_blocks=None):
    """(the reduced case, its main launch's counters). With `most_blocks`, the other blocks do not run."""
    small, plan, main = _reduced(case)
    before = plan.launches[: [launch is main for launch in plan.launches].index(True)]
    main, scratch = _tile_by_tile(main), dict(plan.scratch)
    if "slice_stride" in main.params:  # each tile now has partial sums of its own
        scratch["partials"] = 4 * main.params["slice_stride"] * main.params["tiles"]
    launches = (*before, replace(main, blocks=min(main.blocks, most_blocks or main.blocks)))
    call = small.call(small.arrays(np.ones))
    with planning_with(lambda *problem: [replace(plan, launches=launches, scratch=scratch)]):
        gpu.call(call.func, *call.args, **call.keywords)
        return small, gpu.counters[-1]


def in_files(counters, *names, but=()):
    """The counts of accesses that were inlined through one of these files, and through none of `but`."""
    lines = counters.by_line()
    return total(lines[line] for line in lines if any(x in line for x in names) and not any(x in line for x in but))


def activation_bytes(counters):
    """What a patch kernel's tiles read and write of x and y."""
    moved = in_files(counters, "patch.cuh", "destination.cuh")
    return 32 * (moved.block_sectors_read + moved.block_sectors_written)
