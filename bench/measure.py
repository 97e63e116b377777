"""Measures cases, and appends a record for each."""

import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch
from tqdm import tqdm

import gpuconv
from bench import records
from bench.candidates import Candidates
from bench.cases import TEXTBOOK, Case
from bench.ceilings import floor_seconds, measure_ceilings
from bench.layer_race import LayerSetup
from bench.machines import Gpu, Machine
from bench.network_race import NetworkSetup
from bench.networks import NetworkCase
from bench.planning import plan_case, precompile
from bench.race import TOLERANCES, Contender, Race, run_race
from bench.records import OURS, TUNED, Record

_DEPTH_ALLOWANCE = 10  # rounding adds up over a network's layers


@dataclass(frozen=True)
class Options:
    tuned: bool = False
    compiling: bool = False
    candidates: bool = False
    stored: Mapping[str, Record] = field(default_factory=dict)  # earlier records, whose peers are not run again


def _candidates(case: Case, setup: LayerSetup, race: Race, machine: Gpu) -> Record:
    """One at a time, since all their graphs together would not fit in memory."""
    found = Candidates(case, machine.device, setup.arrays)
    timed = [
        found.describe(plan) | run_race(race._replace(contenders=[found.contender(plan)]), machine, 0)[plan.label]
        for plan in found.plans
    ]
    return {"card": found.card, "candidates": timed}


def measure(case: Case | NetworkCase, machine: Machine, rates: dict[str, float], options: Options) -> Record:
    torch.manual_seed(0)
    setup: LayerSetup | NetworkSetup
    if isinstance(case, Case):
        setup, tolerance = LayerSetup(case, machine), TOLERANCES[case.variant]
        record: Record = {"shapes": case.shapes, "floor": floor_seconds(case, rates)}
    else:
        setup, tolerance = NetworkSetup(case, machine), _DEPTH_ALLOWANCE * TOLERANCES[case.variant]
        record = {"shapes": {"x": case.x}}
    ours = [Contender(OURS, setup.ours, required=True)]
    if options.tuned:
        ours.append(Contender(TUNED, setup.ours, gpuconv.autotune, required=True))
    stored = options.stored.get(case.key, {}).get("peers")
    peers = [] if stored else list(setup.peers(options.compiling))
    race = Race(ours + peers, setup.reference(), tolerance, graphs=case != TEXTBOOK)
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


def measure_all(cases: Sequence[Case | NetworkCase], machine: Machine, options: Options, path: Path) -> None:
    rates = measure_ceilings(machine)
    context = machine.describe() | {"ceilings": rates}
    if isinstance(machine, Gpu):
        plan = partial(plan_case, card=machine.device.card())
        with suppress(Exception):  # the case that is at fault will raise it again, and be recorded
            precompile(machine.device, [plan(case).plans[0] for case in cases if isinstance(case, Case)])
    with tqdm(cases, unit="case", disable=None) as progress, torch.no_grad(), gpuconv.use_backend("auto"):
        for case in progress:
            progress.set_postfix_str(case.key)
            try:
                record = measure(case, machine, rates, options)
            except Exception as error:
                progress.write(f"{case.key}\n{traceback.format_exc()}")
                record = {"failure": "".join(traceback.format_exception_only(error)).strip()[:1000]}
            records.append(path, {"key": case.key, "row": case.row} | record | context)
            machine.release()
