import re

import numpy as np
import planted_bugs
import pytest
from support import NOISE

import occupancy as oc
from occupancy.algorithms.registry import names
from occupancy.running.named_learners import build_learner

ENV = oc.make("random", 3, NOISE)
SETTINGS = {"alpha": 1.5, "sigma": 1.0, "preset": "paper", "C": 1.5, "beta": 0.3}


def om(**changes):
    return oc.HTFTRLOM(ENV.mdp, **SETTINGS | changes)


def uob(**changes):
    return oc.HTFTRLUOB(ENV.mdp.layout, episodes=100, **SETTINGS | changes)


def claimed_as(meant, actual, episodes=100, seed=0):
    log = oc.run(actual, ENV, episodes, seed, record="iterates").trace
    return oc.Trace(meant, log.states, log.actions, log.losses, log.iterates)


@pytest.mark.parametrize("name", names("episodes"))
def test_honest_traces_pass(name):
    trace = oc.run(build_learner(name, ENV, 100, {}), ENV, 100, seed=4, record="iterates").trace
    assert oc.verify(trace, tol=1e-9)


@pytest.mark.parametrize("build", [om, uob])
def test_an_honest_conic_solver_is_not_blamed_for_drift(build):
    trace = oc.run(build(solver="cvxpy"), ENV, 150, record="iterates").trace
    assert oc.verify(trace, tol=2e-3)
    verdict = oc.verify(trace)
    assert (verdict.episode, verdict.causes) == (1, ())


def per_state_backup(problem):
    values = oc.plan(ENV.mdp, problem.loss).action_values
    bandit = oc.Polytope(oc.LayeredMDP([], np.full(9, 1 / 9), 3))
    return ENV.mdp.occupancy(oc.solve(oc.Problem(bandit, values, problem.regulariser, problem.eta)).policy)


def composed(estimator, bonus):
    return oc.FTRL(ENV.mdp, oc.Tsallis(1.5), oc.PowerRate(0.3, 1 / 1.5), estimator, bonus)


def test_planted_bugs_in_algorithm_1_are_found_where_they_first_matter():
    skipping, bonus = oc.Skipping(1.5, 1.0, 1.5), oc.SkippingBonus(1.5, 1.0, 1.5)
    assert oc.verify(claimed_as(om(), composed(skipping, bonus)))
    # A bonus moves x only if its episode's iterate already rests on some loss.
    trace = claimed_as(om(), composed(skipping, None))
    t = np.arange(1, 101)[:, None]
    kept = np.abs(trace.losses) <= 1.5 * (t * trace.iterates[t - 1, trace.states, trace.actions]) ** (2 / 3)
    assert oc.verify(trace).episode == kept.any(axis=1).argmax() + 3
    assert oc.verify(claimed_as(om(), om(solver=per_state_backup), 3)).episode == 1
    clipped = []

    def clipping(t, loss, x, u):
        limit = 4 * (t * x) ** (2 / 3)
        if abs(loss) > limit:
            clipped.append(t)
        return np.clip(loss, -limit, limit) / u

    verdict = oc.verify(claimed_as(om(C=4), composed(clipping, oc.SkippingBonus(1.5, 1.0, 4)), 300, seed=2))
    assert verdict.episode == clipped[0] + 1 > 2
    assert f"episode {verdict.episode} disagrees" in str(verdict)
    assert verdict.error > 1e-6


def test_planted_bugs_in_algorithm_2_are_found_where_they_first_matter():
    assert oc.verify(claimed_as(uob(), uob(keep_loss=True))).episode == 2
    careless = uob(bound_solver=lambda box, policy: careless.x)
    trace, honest = claimed_as(uob(), careless), uob()
    clock = 1
    # An estimate is used only if its episode does not end the epoch. In layer 0, u is x anyway.
    for episode, (states, actions, losses) in enumerate(trace.trajectories, 1):  # noqa: B007
        epoch, kept = (
            honest.epoch,
            np.abs(losses) <= 1.5 * ((clock) * honest.x[states, actions]) ** (2 / 3),
        )
        honest.update(states, actions, losses)
        if honest.epoch == epoch and kept[1:].any():
            break
        clock = clock + 1 if honest.epoch == epoch else 1
    assert oc.verify(trace).episode == episode + 1 > 2


def test_a_log_without_iterates_is_still_checked():
    learner = oc.QLearning(ENV.mdp.layout, (0, 1))
    trace = oc.run(learner, ENV, 50, record=True).trace
    verdict = oc.verify(trace)
    assert np.array_equal(verdict.learner.Q, learner.Q)
    assert not verdict.ok
    assert verdict.status == "inconclusive"
    assert "log its policies" in str(verdict)
    trace.actions[30, 1] = (trace.actions[30, 1] + 1) % 3
    assert oc.verify(trace).episode == 31
    trace.states[7, 2] = 0
    assert "episode 8 is impossible" in str(oc.verify(trace))
    with pytest.raises(ValueError, match="begins after 50"):
        oc.verify(oc.run(learner, ENV, 5, record=True).trace)


def test_a_log_without_episodes():
    trace = oc.run(oc.UCRL2(6, 2, (-1, 0)), oc.make("riverswim", noise=NOISE), steps=500, record=True).trace
    assert oc.verify(trace)
    trace.actions[99] = 1 - trace.actions[99]
    assert oc.verify(trace).episode == 100


def test_a_learner_that_never_updates_does_not_pass_for_the_papers():
    env = oc.make("random", 5, NOISE, width=8, actions=4)
    meant, simulator = oc.HTFTRLOM(env.mdp, 1.5, env.sigma(1.5), preset="paper"), env.simulator(0)
    log = [simulator.play(meant.policy()) for _ in range(1000)]
    trace = oc.Trace(meant, *zip(*log, strict=True), [meant.x] * len(log))
    verdict = oc.verify(trace, tol=2e-3)
    assert not verdict.ok
    assert verdict.status == "inconclusive"
    assert "iterates move less than the tolerance" in str(verdict)
    advised = float(re.search(r"lower tol to under ([\de-]+)", str(verdict))[1])
    assert oc.verify(trace, tol=advised, diagnose=False).status == "disagrees"


def test_a_log_whose_losses_were_all_skipped_is_inconclusive_though_the_model_moves_it():
    trace = claimed_as(uob(C=1e-6, D=0), uob(C=1e-6, D=0))
    assert np.ptp(trace.iterates, axis=0).max() > 0.1
    assert oc.verify(trace).status == "inconclusive"
    assert "raise beta and C" in str(oc.verify(trace))


def test_the_verdict_lists_what_the_log_never_exercised():
    assert oc.verify(claimed_as(om(), om())).untested == ()
    verdict = oc.verify(claimed_as(om(C=1e4), om(C=1e4)))
    assert (verdict.ok, verdict.untested) == (True, ("skipping",))
    assert "not tested: skipping" in str(verdict)
    assert "the bonus" in oc.verify(claimed_as(om(C=8), om(C=8), 2)).untested


@pytest.mark.parametrize("learner", ["om", "uob"])
def test_a_log_of_policies_is_judged_a_step_at_a_time(learner):
    env = oc.make("random", noise=NOISE)
    kind, model = (oc.HTFTRLOM, env.mdp) if learner == "om" else (oc.HTFTRLUOB, env.mdp.layout)
    theirs, simulator, log = kind(model, 1.5, np.nextafter(env.sigma(1.5), 9)), env.simulator(0), []
    for _ in range(1500):
        log.append((*simulator.play(policy := theirs.policy()), policy))
        theirs.update(*log[-1][:3])
    states, actions, losses, policies = map(np.array, zip(*log, strict=True))
    meant = kind(model, 1.5, env.sigma(1.5))
    assert oc.verify(oc.Trace(meant, states, actions, losses, policies=policies))
    policies[1200, 0] = policies[1200, 0, ::-1].copy()
    assert oc.verify(oc.Trace(meant, states, actions, losses, policies=policies), diagnose=False).episode == 1201


def test_tables_that_say_nothing_are_an_error():
    learner = oc.UCRL2(6, 2, (-1, 0))
    log = oc.run(learner, oc.make("riverswim", noise=NOISE), steps=50, record=True).trace
    for value, cause in ((np.nan, "no finite number"), (0.5, "log no tables")):
        with pytest.raises(ValueError, match=cause):
            oc.verify(oc.Trace(learner, log.states, log.actions, log.losses, policies=np.full((50, 6, 2), value)))
    assert oc.verify(oc.Trace(learner, log.states[:1], log.actions[:1], log.losses[:1])).status == "inconclusive"


def test_a_trace_copies_what_it_is_given():
    log = oc.run(om(), ENV, 20, record="iterates").trace
    trace = oc.Trace(om(), *(given := (log.states, log.actions, log.losses, log.iterates)))
    for array in given:
        array[:] = 0
    assert oc.verify(trace)


@pytest.mark.parametrize("bug", planted_bugs.BUGS)
def test_a_planted_bug_is_named(bug):
    verdict = oc.verify(planted_bugs.logged_run(bug, 0, 40, (3, 3, 3), alpha=1.5, sigma=2.0, C=1.0))
    cause = verdict.causes[0]
    assert cause.name == planted_bugs.BUGS[bug]
    assert f"likely cause: {cause}" in str(verdict)
    fitted = {"rate exponent": 0.5, "rate constant": 2.0}.get(cause.name)
    assert cause.value == (pytest.approx(0.5, rel=0.1) if cause.name == "threshold" else pytest.approx(fitted))


def test_no_cause_is_named_without_one():
    trace = planted_bugs.logged_run("none", 0, 40, (3, 3, 3))
    assert (oc.verify(trace).ok, oc.verify(trace).causes) == (True, ())
    trace.iterates[20] = trace.iterates[19]
    verdict = oc.verify(trace)
    assert (verdict.episode, verdict.causes) == (21, ())
    assert "none of the usual mistakes" in str(verdict)


@pytest.mark.parametrize(
    ("build", "change", "name", "value"),
    [
        (om, {"C": 0.6}, "threshold", 0.6),
        (uob, {"beta": 0.9}, "rate constant", 3.0),
        (uob, {"keep_loss": True}, "epochs", None),
    ],
)
def test_a_wrong_constant_is_fitted_from_policies(build, change, name, value):
    log = claimed_as(build(), build(**change))
    policies = [ENV.mdp.layout.policy_of(x) for x in log.iterates]
    (cause,) = oc.verify(oc.Trace(build(), log.states, log.actions, log.losses, policies=policies)).causes
    assert (cause.name, cause.value, cause.episodes) == (name, pytest.approx(value), 100)


@pytest.mark.parametrize(
    "options",
    [
        {"mdp": oc.Polytope(ENV.mdp).subject_to([1 - ENV.mean_loss], [1.6])},
        {"mdp": ENV.mdp.layout, "confidence": "l1"},
        {"hint": "mean", "delay": 2},
        {"rate": np.linspace(0.1, 0.3, 27).reshape(9, 3), "mirror": True},
    ],
    ids=lambda options: "-".join(options),
)
def test_any_ftrl_is_verified_and_its_mistakes_are_named(options):
    def build():
        return oc.FTRL(**{"mdp": ENV.mdp, "regulariser": oc.Tsallis(2), "rate": 0.1} | options)

    log = claimed_as(build(), build(), 15)
    assert oc.verify(log)
    negated = oc.Trace(build(), log.states, log.actions, -log.losses, log.iterates)
    assert oc.verify(negated).causes[0].name == "rewards for losses"


def test_check_looks_inside_coupled_regularisers():
    class Flat(oc.Shannon):
        def bend(self, log_x):
            return 2.0

    assert oc.check(oc.PolicyEntropy() + oc.Complement(oc.Tsallis(2))) == []
    (finding,) = oc.check(oc.Tsallis(2) + oc.Complement(Flat()))
    assert "bend(-0.1) is 2" in finding
