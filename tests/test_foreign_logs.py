"""`verify` on logs as other people's code writes them: in other shapes, with inexact solves, or with no regulariser."""

import json
import re

import numpy as np
import planted_bugs
import pytest
from support import NOISE

import occupancy as oc

SIZE = (3, 3, 3)


def paper(mdp):
    return oc.HTFTRLOM(mdp, 1.5, 1.0, preset="paper", C=1.5, beta=0.3)


def blurred(trace, error, table="iterates"):
    noise = np.random.default_rng(0).uniform(-error, error, trace.iterates.shape)
    x, trace.iterates = trace.iterates * (1 + noise), None
    setattr(trace, table, x if table == "iterates" else x / x.sum(axis=2, keepdims=True))
    return trace


@pytest.mark.parametrize("tol", [1e-6, 2e-3])
@pytest.mark.parametrize("table", ["iterates", "policies"])
@pytest.mark.parametrize("constants", [{}, {"C": None, "beta": None}], ids=["large", "paper"])
def test_a_state_by_state_learner_with_inexact_solves_is_named_with_its_tolerance(tol, table, constants):
    trace = blurred(planted_bugs.logged_run("each state is a bandit", 1, 25, SIZE, **constants), 1e-2, table)
    verdict = oc.verify(trace, tol)
    cause = verdict.causes[0]
    assert (cause.name, cause.episodes) == ("state-by-state backup", 25)
    assert 0.009 < cause.tol < 0.04  # the errors reach the importance weights too
    assert f"only at tol={cause.tol:g}" in str(verdict)
    assert oc.verify(trace, cause.tol).causes[0].name == cause.name


@pytest.mark.parametrize("bug", ["eta lacks sigma", "losses are negated", "there is no bonus"])
def test_other_mistakes_are_named_through_inexact_solves(bug):
    trace = blurred(planted_bugs.logged_run(bug, 0, 30, SIZE, alpha=1.5, sigma=2.0, C=1.0), 1e-3)
    assert oc.verify(trace).causes[0].name == planted_bugs.BUGS[bug]


def test_a_mistake_is_named_through_iterates_that_were_printed_to_three_decimals():
    trace = planted_bugs.logged_run("losses are negated", 0, 30, SIZE)
    trace.iterates = trace.iterates.round(3)
    assert oc.verify(trace).causes[0].name == "rewards for losses"


def test_a_right_learner_with_inexact_solves_is_told_its_tolerance_and_no_cause():
    verdict = oc.verify(blurred(planted_bugs.logged_run("none", 2, 25, SIZE), 1e-2))
    assert verdict.causes == ()
    assert 0.01 <= float(re.search(r"more than tol=([\d.]+)", str(verdict))[1]) < 0.015


@pytest.mark.parametrize("logged", ["occupancy", "policy as x", "policy"])
def test_following_the_leader_lacks_the_regulariser(logged):
    env = oc.make("random", 3, NOISE)
    simulator, total, log = env.simulator(0), np.zeros(env.mean_loss.shape), []
    for episode in range(20):
        policy = oc.plan(env.mdp, total).policy if episode else env.mdp.layout.uniform_policy()
        states, actions, losses = simulator.play(policy)
        total[states, actions] += losses / (x := env.mdp.occupancy(policy))[states, actions]
        log.append((states, actions, losses, x if logged == "occupancy" else policy))
    *trajectories, tables = map(np.array, zip(*log, strict=True))
    name = "policies" if logged == "policy" else "iterates"
    verdict = oc.verify(oc.Trace(paper(env.mdp), *trajectories, **{name: tables}))
    assert [cause.name for cause in verdict.causes] == ["regulariser missing"]
    assert "the regulariser is missing" in str(verdict)


@pytest.mark.parametrize("widths", [(3, 3, 3), (1, 4, 2), (1, 1, 1)])
def test_a_log_by_layer_is_read(widths, tmp_path):
    rng = np.random.default_rng(0)
    mdp = oc.LayeredMDP([rng.dirichlet(np.ones(widths[h + 1]), (widths[h], 2)) for h in range(2)])
    log = oc.run(paper(mdp), oc.Environment(mdp, rng.random(mdp.layout.shape), NOISE), 20, record="iterates").trace
    within, x = log.states - mdp.layout.offsets[:-1], np.full((20, 3, max(widths), 2), np.nan)
    for h, layer in enumerate(np.split(log.iterates, mdp.layout.offsets[1:-1], axis=1)):
        x[:, h, : widths[h]] = layer
    oc.save(log, path := tmp_path / "trace.json")
    by_layer = {"states": within.tolist(), "iterates": np.nan_to_num(x).tolist()}
    path.write_text(json.dumps(json.loads(path.read_text()) | by_layer))
    logs = ((within, x), (log.states, x), (within, log.iterates))
    for trace in (oc.load(path), *(oc.Trace(paper(mdp), s, log.actions, log.losses, own) for s, own in logs)):
        assert np.array_equal(trace.states, log.states)
        assert np.array_equal(trace.iterates, log.iterates)
        assert oc.verify(trace).ok
    within[7, 2] = 9
    assert "episode 8 is impossible" in str(oc.verify(oc.Trace(paper(mdp), within, log.actions, log.losses, x)))


def test_a_log_of_a_rule_that_has_changed_is_not_replayed():
    env = oc.make("random", 3, NOISE)
    trace = oc.run(oc.HTFTRLOM(env.mdp), env, 20, record="iterates").trace
    trace.earlier_rule = True
    verdict = oc.verify(trace)
    assert verdict.status == "inconclusive"
    assert "has changed" in str(verdict)
