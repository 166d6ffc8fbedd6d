"""`verify`: a log replayed against our own learner."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from occupancy.algorithms.continuing import ContinuingLearner
from occupancy.errors import flag, real
from occupancy.storage.documents import Fields
from occupancy.storage.trace import Trace, reference_builder
from occupancy.verifying.causes import Cause, likely_causes, needed_tolerances, rounded_up
from occupancy.verifying.following import BREAKDOWNS, Case, Follower, relative_errors
from occupancy.verifying.mutants import ANY_UPDATE, APART, LOSSES, Mutants, other_settings

AGREES, DISAGREES, INCONCLUSIVE = "agrees", "disagrees", "inconclusive"
# Below this, a difference between two solves may be rounding.
_NOISE = 1e-11
# Up to this relative error, an inexact solver is a likely reason for a disagreement.
_INEXACT = 0.1


@dataclass(frozen=True, eq=False)
class Verdict:
    """What `verify` found. `status` is "agrees", "disagrees", or "inconclusive" if a wrong learner would pass too.

    `episode`, counted from 1, and the entry locate the first disagreement, and `causes` are the usual mistakes that
    explain it, the likeliest first. `error` is its size, or else the largest seen, relative to the expected value.
    `untested` are the parts of the algorithm that the log never exercised. `learner` has replayed the log up to there.

    A cause has a `name`, a fitted `value`, the `episodes` that it explains, and the `tol` and `atol` at which it does.
    The names are "rate constant", "rate exponent", "time off by one", "no skipping", "clipping", "threshold", "sigma",
    "bonus missing", "bonus sign", "bonus at visited pairs", "bonus constant", "policy for occupancy", "x for u",
    "no importance weight", "rewards for losses", "state-by-state backup", "epochs" and "regulariser missing".
    """

    status: str
    message: str
    learner: Any
    error: float = 0.0
    episode: int | None = None
    state: int | None = None
    action: int | None = None
    untested: tuple[str, ...] = ()
    causes: tuple[Cause, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether the log agrees, and could have exposed a wrong learner."""
        return self.status == AGREES

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return self.message


def verify(trace: Trace, tol: float = 1e-6, atol: float = 0.0, *, diagnose: bool = True, **settings: Any) -> Verdict:
    """Replay `trace`, and find the first logged entry that is more than tol * expected + atol off.

    An FTRL learner's update is fed the logged iterate or policy, so each step is judged alone and an honest
    solver's small errors do not add up. An action that the learner would never have taken is a disagreement too.
    With `diagnose`, the usual mistakes are then tried on the log. `settings` replace the trace's, which supplies
    any parts of your own again.
    """
    if not isinstance(trace, Trace):
        raise ValueError(f"expected a Trace, such as load(path) gives, not {type(trace).__name__}")
    if trace.start:
        raise ValueError(f"the trace begins after {trace.start} rounds, so it cannot be replayed from the first")
    tol, atol, diagnose = real("tol", tol, least=0), real("atol", atol, least=0), flag("diagnose", diagnose)
    build = reference_builder(Fields("trace", trace.description), settings)
    learner = build()
    if trace.earlier_rule:
        message = (
            f"inconclusive: an earlier release wrote this log, and the rule of the practical {learner.name} has "
            "changed since. Verify it with the release that wrote it."
        )
        return Verdict(INCONCLUSIVE, message, learner)
    case = Case(trace.checked(learner.layout), tol, atol, build)
    if learner.settings.get("information") == "full":
        raise ValueError("a trace holds only the losses at the visited pairs, so full information cannot be replayed")
    for name, log in case.logs.items():
        if log.size and not np.isfinite(log).any():
            raise ValueError(f"the log of {name} holds no finite number; leave it out, or log it")
    if isinstance(learner, ContinuingLearner):
        if case.logs:
            raise ValueError(f"{learner.name} has no episodes, and is checked on its actions; log no tables for it")
        return _verify_steps(case, learner)
    if trace.iterates is not None and not learner.has_iterates:
        raise ValueError(f"{learner.name} has no iterates; log its policies instead")
    return _verify_episodes(case, learner, diagnose)


def _verify_episodes(case: Case, learner: Any, diagnose: bool) -> Verdict:
    trace, follower, mutants, largest = case.trace, Follower(case, learner), Mutants(case, learner), 0.0
    place = learner.layout.place
    for episode, (states, actions, _) in enumerate(trace.trajectories, 1):
        tables = follower.expected()
        for name, expected in tables.items():
            errors = relative_errors(logged := follower.logged(name), expected)
            if (outside := case.excess(logged, expected) > 1).any():
                entry = divmod(int(np.where(outside, errors, -1).argmax()), errors.shape[1])
                message = (
                    f"episode {episode} disagrees: {name} is {logged[entry]:.9g} at {place(*entry)}, "
                    f"but should be {expected[entry]:.9g} (relative error {errors[entry]:.2g})"
                )
                verdict = Verdict(DISAGREES, message, learner, float(errors[entry]), episode, *entry)
                return _with_causes(verdict, case, episode - 1) if diagnose else verdict
            largest = max(largest, float(errors[expected > 0].max()))
        policy = learner.policy()
        try:
            follower.advance()
        except ValueError as error:
            return Verdict(DISAGREES, f"episode {episode} is impossible: {error}", learner, np.inf, episode)
        for state, action in zip(states.tolist(), actions.tolist(), strict=True):
            if policy[state, action] == 0:
                message = f"episode {episode} disagrees: {learner.label} never takes {place(state, action)}"
                return Verdict(DISAGREES, message, learner, np.inf, episode, state, action)
        mutants.follow(tables)
    count, surviving = len(trace.losses), mutants.surviving
    if not case.logs:
        wanted = "iterates or policies" if learner.has_iterates else "policies"
        message = (
            f"inconclusive: {count:,} episodes could have been played by {learner.label}, and by many a wrong learner; "
            f"log its {wanted} as well"
        )
        return Verdict(INCONCLUSIVE, message, learner)
    # An optimistic learner rightly ignores its losses for a long while, but FTRL does not.
    if unseen := [part for part in (ANY_UPDATE, LOSSES)[: 1 + learner.has_iterates] if part in surviving]:
        message = _advice(case, learner, unseen[0], mutants.gaps.get(unseen[0], 0.0))
        return Verdict(INCONCLUSIVE, message, learner, largest, untested=tuple(surviving))
    message = f"all {count:,} episodes agree with {learner.label}: largest relative error {largest:.2g}"
    return _agreement(message, learner, largest, tuple(surviving))


def _agreement(message: str, learner: Any, error: float, untested: tuple[str, ...]) -> Verdict:
    if untested:
        message += f"\nnot tested: {', '.join(untested)}. A learner that gets that wrong would agree with this log too."
    return Verdict(AGREES, message, learner, error, untested=untested)


def _advice(case: Case, learner: Any, part: str, gap: float) -> str:
    tables = "iterates" if "x" in case.logs else "policies"
    finding = f"the {tables} move" if part == ANY_UPDATE else f"the losses move the {tables}"
    wrong = "never updates" if part == ANY_UPDATE else "ignores them"
    remedies = ["log more episodes"]
    if gap > _NOISE:
        atol = " and atol to 0" * bool(case.atol)
        remedies.append(f"lower tol to under {gap / APART / 10:.0e}{atol}, with a solver that exact")
    if {"beta", "C"} <= learner.settings.keys():
        remedies.append("raise beta and C, to 1 for instance, in your code and in the learner that describes it")
    return (
        f"inconclusive: {finding} less than the tolerance can show (by a relative {gap * (gap > _NOISE):.2g} in "
        f"{len(case.trace.losses):,} episodes of {learner.label}), so a learner that {wrong} could pass too.\n"
        f"To decide, {'; or '.join(remedies)}."
    )


def _with_causes(verdict: Verdict, case: Case, first: int) -> Verdict:
    causes, count, lines = likely_causes(case, first), len(case.trace.losses), [verdict.message]
    for rank, cause in enumerate(causes):
        extent = f"{'all' if cause.episodes == count else 'the first'} {cause.episodes:,} episodes"
        if (cause.tol, cause.atol) != (case.tol, case.atol):
            extent += f", but only at tol={cause.tol:g}{f', atol={cause.atol:g}' * bool(cause.atol)}"
            extent += ", so the log's own solves are inexact too, or it has a second mistake"
        explains = f" That explains {extent}." * (cause.name != "regulariser missing")
        lines.append(f"{'also possible' if rank else 'likely cause'}: {cause}.{explains}")
    if not causes:
        lines.append("none of the usual mistakes explains the log")
        needed = needed_tolerances(Follower(case, case.build()), "tol", count)
        if len(needed) == count and needed.max() < _INEXACT:
            lines.append(f"No entry is off by more than tol={rounded_up(needed.max()):g}, as with an inexact solver.")
    return replace(verdict, message="\n".join(lines), causes=causes)


def _verify_steps(case: Case, learner: ContinuingLearner) -> Verdict:
    trace = case.trace
    states, actions, losses = (log[:, 0].tolist() for log in (trace.states, trace.actions, trace.losses))
    surviving = {ANY_UPDATE: case.build(), LOSSES: case.build()} | dict(other_settings(case, learner))
    for index, (state, action, loss) in enumerate(zip(states, actions, losses, strict=True)):
        successors = states[index + 1 : index + 2]
        try:
            if (expected := learner.act(state)) != action:
                message = f"step {index + 1} disagrees: in state {state} the action is {expected}, not {action}"
                return Verdict(DISAGREES, message, learner, np.inf, index + 1, state, action)
            for successor in successors:
                learner.update(state, action, loss, successor)
        except ValueError as error:
            return Verdict(DISAGREES, f"step {index + 1} is impossible: {error}", learner, np.inf, index + 1)
        for part, wrong in list(surviving.items()):
            try:
                if wrong.act(state) != action:
                    del surviving[part]
                elif successors and part != ANY_UPDATE:
                    wrong.update(state, action, 0.0 if part == LOSSES else loss, *successors)
            except BREAKDOWNS:
                del surviving[part]
    if ANY_UPDATE in surviving:
        message = f"inconclusive: a {learner.name} that never updates takes these {len(states):,} steps too; log more"
        return Verdict(INCONCLUSIVE, message, learner, untested=tuple(surviving))
    return _agreement(f"all {len(states):,} steps agree with {learner.label}", learner, 0.0, tuple(surviving))
