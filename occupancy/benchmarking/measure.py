"""The measurements, which run in a process of their own so that a solver may hang or crash."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from occupancy.benchmarking.contenders import contender
from occupancy.planning.occupancy_bounds import upper_occupancy
from occupancy.polytope.confidence import ConfidenceSet
from occupancy.verifying.certificate import certify


class Sample(NamedTuple):
    """One solve. `error` is the certificate's, and inf with the reason in `failure` if the solver gave up."""

    seconds: float
    setup_seconds: float
    error: float
    failure: str = ""


def _attempt(prepare: Callable[[], Any], problem: Any, judge: Callable[[Any], float]) -> Sample:
    began = prepared = time.perf_counter()
    try:
        solver = prepare()
        prepared = time.perf_counter()
        answer = solver(problem)
        seconds = getattr(solver, "own_seconds", time.perf_counter() - prepared)
        return Sample(seconds, prepared - began, judge(answer))
    except Exception as error:  # a solver's failure is a result
        return Sample(time.perf_counter() - prepared, prepared - began, np.inf, f"{type(error).__name__}: {error}")


def measure_solver(solver: Any, problems: list[Any], warm: bool, seconds: float) -> list[Sample]:
    """Solve the problems until `seconds` are spent. If `warm`, they are consecutive and share one set-up."""
    samples: list[Sample] = []
    kept: list[Any] = []

    def prepare(problem: Any) -> Any:
        if not (warm and kept and _can_share(kept[0], problem)):
            kept[:] = problem, contender(solver)(problem)
        return kept[1]

    def judge(problem: Any, answer: Any) -> float:
        certificate = certify(problem, answer)
        return max(certificate.relative_error, certificate.infeasibility)

    deadline = time.perf_counter() + seconds
    for problem in problems:
        samples.append(_attempt(partial(prepare, problem), problem, partial(judge, problem)))
        deadline += samples[0].setup_seconds * (warm and len(samples) == 1)  # compiling may take all of the time
        if time.perf_counter() > deadline and len(samples) > warm:
            break
    if warm and len(samples) > 1:  # the first solve was cold, and has the set-up
        return [sample._replace(setup_seconds=samples[0].setup_seconds) for sample in samples[1:]]
    return samples


def _can_share(first: Any, second: Any) -> bool:
    """Whether one set-up serves both: the polytopes are equal, and so are any tables of rates, up to a factor."""
    facts = [
        (*own.entries, own.support, own.discount, own.costs, own.budgets) for own in (first.polytope, second.polytope)
    ]
    if not all(map(np.array_equal, *facts)):
        return False
    ratios = np.broadcast_to(first.eta / second.eta, first.loss.shape)[first.polytope.support]
    return np.allclose(ratios, ratios[:1], rtol=1e-13, atol=0)


def measure_bounds(
    solver: Any, cases: list[tuple[ConfidenceSet, Any, Any]], warm: bool, seconds: float
) -> list[Sample]:
    """Compute whole tables of upper occupancies, and compare each with the linear programs' answer."""
    samples, deadline = [], time.perf_counter() + seconds

    def table(case: tuple[ConfidenceSet, Any, Any]) -> Any:
        return upper_occupancy(case[0], case[1], solver)

    def judge(truth: Any, answer: Any) -> float:
        return float(np.abs(answer - truth).max())

    for case in cases:
        samples.append(_attempt(lambda: table, case, partial(judge, case[2])))
        if time.perf_counter() > deadline:
            break
    return samples
