"""Measures cases, and appends a record for each."""

import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import torch
from tqdm import tqdm

import gpuconv
from bench import records
from bench.candidates import Candidates, precompile
from bench.ceilings import floor_seconds, measure_ceilings
from bench.converted_race import ConvertedSetup
from bench.layer_race import LayerSetup
from bench.machines import Gpu, Machine
from bench.network_race import NetworkSetup
from bench.networks import NetworkCase
from bench.race import TOLERANCES, Contender, Race, run_race
from bench.records import OURS, TUNED, Record
from gpuconv.gpu.runtime import tuner
from workloads.cases import TEXTBOOK, Case
from workloads.planning import plan_case

_DEPTH_ALLOWANCE = 10  # rounding adds up over a network's layers
_CASES_COMPILED_TOGETHER = 24  # enough to keep every core busy, and few enough that a run cut short has results


@dataclass(frozen=True)
class Options:
    tuned: bool = False
    compiling: bool = False
    candidates: bool = False
    timed: bool = True
    stored: Mapping[str, Record] = field(default_factory=dict)  # earlier records, whose peers are not run again


def _candidates(case: Case, setup: LayerSetup, race: Race, machine: Gpu) -> Record:
    """One at a time, since all their graphs together would not fit in memory."""
    found = Candidates(case, machine.runtime, setup.arrays)
    timed = [
        found.describe(plan) | run_race(race._replace(contenders=[found.contender(plan)]), machine, 0)[plan.label]
        for plan in found.plans
    ]
    faults = [f"plan {plan['label']!r}: {plan['left_out']}" for plan in timed if "left_out" in plan]
    return {"device": found.device, "candidates": timed} | ({"failure": "; ".join(faults)} if faults else {})


def _measure(case: Case | NetworkCase, machine: Machine, options: Options) -> Record:
    torch.manual_seed(0)
    setup: LayerSetup | NetworkSetup
    if isinstance(case, Case):
        setup, tolerance = LayerSetup(case, machine), TOLERANCES[case.variant]
        record: Record = {"shapes": case.shapes}
    else:
        setup = (ConvertedSetup if case.converted else NetworkSetup)(case, machine)
        tolerance = _DEPTH_ALLOWANCE * TOLERANCES[case.variant]
        record = {"shapes": {"x": case.x}}
    ours = [Contender(OURS, setup.ours, required=True)]
    if options.tuned:
        ours.append(Contender(TUNED, setup.ours, gpuconv.autotune, required=True))
    stored = options.stored.get(case.key, {}).get("peers")
    peers = [] if stored or not machine.has_peers else list(setup.peers(options.compiling))
    graphs = case != TEXTBOOK and not isinstance(setup, ConvertedSetup)  # a model is timed as its user runs it
    race = Race(ours + peers, setup.reference(), tolerance, graphs=graphs, timed=options.timed)
    outcomes = run_race(race, machine, machine.seconds_per_case)
    record |= {contender.name: outcomes.pop(contender.name) for contender in ours}
    record |= {"peers": stored or outcomes, "interleaved": not stored}
    if isinstance(case, Case) and isinstance(setup, LayerSetup):
        for contender in ours:
            with contender.settings():
                record[contender.name]["plan"] = gpuconv.explain(setup.ours()[0])
        if options.candidates and isinstance(machine, Gpu):
            record |= _candidates(case, setup, race, machine)
    return record


def measure(case: Case | NetworkCase, machine: Machine, options: Options) -> Record:
    with machine.working(), torch.no_grad(), gpuconv.use_backend("auto"):
        return _measure(case, machine, options)


def _precompile(cases: Sequence[Case | NetworkCase], machine: Gpu, options: Options) -> None:
    with suppress(Exception):  # the case that is at fault will raise it again, and be recorded
        found = [plan_case(case, machine.runtime.device()).plans for case in cases if isinstance(case, Case)]
        wanted = [tuner.shortlist(plans) if options.tuned else plans[:1] for plans in found]
        precompile(machine.runtime, chain.from_iterable(wanted))


def measure_all(cases: Sequence[Case | NetworkCase], machine: Machine, options: Options, path: Path) -> None:
    with machine.working():
        rates = measure_ceilings(machine)
    context = machine.describe() | {"ceilings": rates}
    with tqdm(cases, unit="case", disable=None) as progress:
        for number, case in enumerate(progress):
            progress.set_postfix_str(case.key)
            if isinstance(machine, Gpu) and number % _CASES_COMPILED_TOGETHER == 0:
                _precompile(cases[number : number + _CASES_COMPILED_TOGETHER], machine, options)
            try:
                record = measure(case, machine, options)
                record |= {"floor": floor_seconds(case, rates)} if isinstance(case, Case) else {}
            except Exception as error:
                progress.write(f"{case.key}\n{traceback.format_exc()}")
                record = {"failure": "".join(traceback.format_exception_only(error)).strip()[:1000]}
            records.append(path, {"key": case.key, "row": case.row} | record | context)
            machine.release()
