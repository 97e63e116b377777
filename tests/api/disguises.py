"""Makes a call with awkward arrays or an unlikely plan, which must change nothing in its answer."""

from dataclasses import dataclass
from itertools import groupby

import numpy as np

import gpuconv
from tests.api.common import as_tuple, by_name
from tests.cpu.problems import disguised, pick
from tests.support.targets import Gpu, Host

_ACTIVATIONS = ("x", "grad", "residual", "indices")


@dataclass
class AnyPlan:
    """A target that runs any of the schedules, since which one is estimated best depends on the card and the size."""

    target: Gpu | Host
    seed: int

    def call(self, function, *args, **kwargs):
        if not self.target.runtime:
            return self.target.call(function, *args, **kwargs)
        plans = self.target.candidates(function, *args, **kwargs)
        rng = np.random.default_rng([self.seed, 3])
        schedules = [sorted({launch.kernel.name for launch in plan.launches}) for plan in plans]
        schedule = pick(rng, [names for names, _ in groupby(sorted(schedules))])
        label = pick(rng, [plan.label for plan, names in zip(plans, schedules) if names == schedule])
        ((_, result),) = self.target.each_plan(function, *args, where=lambda plan: plan.label == label, **kwargs)
        return result


@dataclass
class Disguised:
    """A target that gives each array a random view, and sometimes sets `channels_last` or `out`.

    The same `seed` picks the same views. `like` has the result's shape and dtype; without it there is no `out`.
    """

    target: Gpu | Host | AnyPlan
    seed: int
    like: np.ndarray | None = None

    def call(self, function, *args, **kwargs):
        rng = np.random.default_rng(self.seed)
        last, with_out = rng.random() < 0.25, rng.random() < 0.3 and self.like is not None
        result_moves = last and function not in (gpuconv.conv_backward_weight, gpuconv.im2col)
        given = by_name(function, *args, **kwargs)
        if last:
            given |= {name: np.moveaxis(given[name], 1, -1) for name in _ACTIVATIONS if name in given}
            if shape := given.get("input_shape"):
                given["input_shape"] = (shape[0], *shape[2:], shape[1])
            given["channels_last"] = True
        clean = {name: value for name, value in given.items() if isinstance(value, np.ndarray)}
        views = {name: disguised(rng, array) for name, array in clean.items()}
        if with_out:
            blank = np.ones_like(np.moveaxis(self.like, 1, -1) if result_moves else self.like)
            out = disguised(rng, blank)
            given["out"] = out if out.dtype.isnative else blank

        results = as_tuple(self.target.call(function, **given | views))

        assert not with_out or results[0] is given["out"]
        for name, array in clean.items():
            assert views[name].astype(array.dtype).tobytes() == array.tobytes(), f"{name} was modified"
        results = [np.moveaxis(result, -1, 1) if result_moves else result for result in results]
        return results[0] if len(results) == 1 else tuple(results)
