"""Fits the cost model's rates to the times that `python -m bench --candidates` recorded.

Usage: python -m bench.fit RESULTS [--held-out OTHERS]. It prints the rates to put in gpuconv/gpu/cost.py, and how well
the planner chooses with them.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from bench import records
from bench.records import Record
from gpuconv.gpu.cost import RATES, Phase, Rates, Work, price, seconds
from gpuconv.gpu.device import Device, Unit

_NEAR_BEST = 1.1
_PULL = 0.1  # toward today's rates, which holds those that the times say little about
_OUTLIERS_FROM = 0.1  # errors beyond this share weigh less
_FORGIVEN = 0.6  # of an error that all of a case's plans share, which cannot change the choice


class Timed(NamedTuple):
    """One candidate plan."""

    launches: list[Work]
    seconds: float
    spare: bool

    def estimate(self, rates: Rates) -> float:
        return sum(seconds(work, rates) for work in self.launches)

    def price(self, rates: Rates) -> float:
        return price(self.estimate(rates), len(self.launches), self.spare)


def work_record(work: Work) -> Record:
    """Without the device, which a case's record has once."""
    return work._asdict() | {"device": None, "unit": work.unit.name}


def _work(record: Record, device: Device) -> Work:
    phases = tuple(Phase(*counts) for counts in record["phases"])
    return Work(**record)._replace(device=device, unit=Unit[record["unit"]], phases=phases)


def read_cases(path: Path) -> list[list[Timed]]:
    """The timed candidates of each case that has some."""
    cases = [
        [
            Timed(
                [_work(launch["work"], Device(**record["card"])) for launch in plan["launches"]],
                plan["device"],
                plan.get("spare", False),
            )
            for plan in record.get("candidates", ())
            if plan.get("device")
        ]
        for record in records.latest_cases(path).values()
    ]
    return [plans for plans in cases if plans]


def _errors(cases: Sequence[list[Timed]], rates: Rates) -> list[np.ndarray]:
    return [np.log([plan.estimate(rates) / plan.seconds for plan in plans]) for plans in cases]


def fit(cases: Sequence[list[Timed]]) -> Rates:
    """Least squares on logarithms, so that every rate stays positive and every plan counts alike."""

    def rates(logs: np.ndarray) -> Rates:
        return Rates(*(np.exp(logs) * RATES).tolist())

    def residuals(logs: np.ndarray) -> np.ndarray:
        errors = (each - _FORGIVEN * each.mean() for each in _errors(cases, rates(logs)))
        return np.concatenate([*errors, _PULL * logs])

    found = least_squares(residuals, np.zeros(len(RATES)), bounds=(-1.5, 1.5), loss="soft_l1", f_scale=_OUTLIERS_FROM)
    return rates(found.x)


def _score(cases: Sequence[list[Timed]], rates: Rates) -> str:
    chosen = [min(plans, key=lambda plan: plan.price(rates)).seconds for plans in cases]
    losses = np.divide(chosen, [min(plan.seconds for plan in plans) for plans in cases])
    return (
        f"median error {np.expm1(np.median(abs(np.concatenate(_errors(cases, rates))))):.0%}, "
        f"choice within {_NEAR_BEST - 1:.0%} of the best on {np.mean(losses <= _NEAR_BEST):.0%} of {len(cases)} cases"
    )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.fit", description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--held-out", type=Path, help="results to score the rates on, which are not fitted to")
    given = parser.parse_args(arguments)
    cases, held_out = read_cases(given.results), given.held_out and read_cases(given.held_out)
    if len(cases) < 2 or (given.held_out and len(held_out) < 2):
        parser.error("each file needs two or more cases that were timed with `python -m bench --candidates`")
    print("Today's rates:", _score(cases, RATES))
    fitted = fit(cases)
    print("Fitted to all:", _score(cases, fitted))
    if held_out:
        print("Today's rates, on the held-out cases:", _score(held_out, RATES))
        print("Fitted, on the held-out cases:", _score(held_out, fitted))
    else:
        print("Fitted to half of the cases, on the other half:", _score(cases[1::2], fit(cases[::2])))
    for name, rate in fitted._asdict().items():
        print(f"    {name}: float = {float(f'{rate:.3g}'):g}")


if __name__ == "__main__":
    main()
