"""Feedback, comparators, noisy costs, goals and changing transitions, each against a plain count."""

import pickle
import sys

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog
from support import NOISE, dense_tables, random_model, step_through

import occupancy as oc
from occupancy.cli.main import main

ENV = oc.make("random", noise=NOISE)
COSTS = np.random.default_rng(0).random((2, 12, 3))
BUDGETS = np.tensordot(COSTS, ENV.mdp.occupancy(ENV.mdp.layout.uniform_policy())) + 0.02


def maze(seed=0, **law):
    """Five states and a goal, which every policy reaches."""
    rng = np.random.default_rng(seed)
    chain = oc.StationaryMDP(rng.dirichlet(np.ones(6), (6, 2)), initial=[0.5, 0.4, 0, 0, 0, 0.1])
    return oc.Environment(chain, rng.uniform(0.2, 1, (6, 2)), goal=[5], **{"noise": NOISE} | law)


def changing(regime=None, budgets=False):
    other = oc.make("random", noise=NOISE, seed=5)
    stages = [each.with_regime(regime) for each in (ENV, other)]
    if budgets:
        stages = [each.subject_to(COSTS, BUDGETS + 0.1, oc.Gaussian(0.1)) for each in stages]
    return oc.ChangingEnvironment([*stages, *stages], [4, 10, 11])


class Hedge:
    """Exponential weights at each state, on whatever it is shown."""

    def __init__(self, layout, information="bandit"):
        self.information, self.summed, self.seen, self.played = information, np.zeros(layout.shape), [], []

    def policy(self):
        weights = np.exp(-0.2 * (self.summed - self.summed.min(axis=1, keepdims=True)).clip(0, 10))
        return weights / weights.sum(axis=1, keepdims=True)

    def update(self, states, actions, losses, *costs):
        self.played.append(self.policy())
        self.seen.append((states, actions, losses, *costs))
        if self.information == "full":
            self.summed += losses
        else:
            np.add.at(self.summed, (states, actions), losses + sum(each.sum(axis=0) for each in costs))

    def state(self):
        return {"summed": self.summed}

    def restore(self, state):
        self.summed = state["summed"]


SETTINGS = {
    "full": (ENV, "full", None),
    "aggregate": (ENV, "aggregate", None),
    "dynamic": (ENV.with_regime(oc.Phases(3, 1)), "bandit", "dynamic"),
    "dynamic, chased": (ENV.with_regime(oc.Chaser()), "full", "dynamic"),
    "noisy costs": (ENV.subject_to(COSTS, BUDGETS, oc.Gaussian(0.1)), "bandit", None),
    "dynamic, budgets": (ENV.with_regime(oc.Phases(2)).subject_to(COSTS, BUDGETS), "aggregate", "dynamic"),
    "goal": (maze(), "bandit", None),
    "goal, phases": (maze(regime=oc.Phases(4)), "full", None),
    "goal, dynamic": (maze(regime=oc.Phases(4)), "aggregate", "dynamic"),
    "goal, budgets": (maze().subject_to(COSTS[0, :6, :2], 2.2, oc.Gaussian(0.1)), "bandit", None),
    "changing": (changing(), "bandit", None),
    "changing, phases": (changing(oc.Phases(3, 1)), "full", "dynamic"),
    "changing, budgets": (changing(budgets=True), "bandit", None),
    "changing, goal": (oc.ChangingEnvironment([maze(), maze(1)], [7]), "bandit", None),
}


def flows(env):
    """F and d, for which the occupancies are the x >= 0 with F x = d."""
    layout = env.mdp.layout
    moves, (S, A) = np.zeros((*layout.shape, layout.n_states)), layout.shape
    if env.goal is None:
        for table, first, ahead in zip(dense_tables(env.mdp), layout.offsets, layout.offsets[1:], strict=False):
            moves[first:ahead, :, ahead : ahead + table.shape[2]] = table
    else:
        moves[:] = env.mdp.transitions.toarray().reshape(S, A, S)
    starts = np.pad(layout.initial, (0, S - len(layout.initial)))
    if env.goal is not None:
        moves[:, :, env.goal], starts[env.goal] = 0, 0
    return np.kron(np.eye(S), np.ones(A)) - moves.reshape(S * A, S).T, starts


def occupancy(env, policy):
    balance, starts = flows(env)
    spread = np.kron(np.eye(len(policy)), np.ones((policy.shape[1], 1))) * policy.reshape(-1, 1)
    return (spread @ np.linalg.solve(balance @ spread, starts)).reshape(policy.shape)


def least(env, loss):
    return linprog(loss.ravel(), env.costs.reshape(-1, loss.size), env.budgets, *flows(env)).fun


def mean_in(env, episode, policy):
    mean, regime, played = env.mean_loss, env.regime, np.arange(len(policy)) != (-1 if env.goal is None else 5)
    lowest, highest = mean[played].min(), mean[played].max()
    if isinstance(regime, oc.Chaser):
        return np.where(policy.argmax(axis=1)[:, None] == np.arange(policy.shape[1]), highest, lowest)
    if isinstance(regime, oc.Phases):
        ends = np.cumsum([round(regime.first * regime.growth**phase) for phase in range(30)])
        return lowest + highest - mean if (ends <= episode).sum() % 2 else mean
    return mean


@pytest.mark.parametrize("name", SETTINGS)
def test_regret_and_violation_are_those_of_a_plain_count(name):
    whole, information, comparator = SETTINGS[name]
    learner, is_changing = Hedge(whole.mdp.layout, information), isinstance(whole, oc.ChangingEnvironment)
    result = oc.run(learner, whole, 20, comparator=comparator, times=range(1, 21))
    assert result.comparator == ("dynamic" if is_changing else comparator or "static")
    paid, summed, best, violation = np.zeros(2), 0, 0, 0
    for episode, policy in enumerate(learner.played):
        env = whole.environments[np.searchsorted(whole.changes, episode, "right")] if is_changing else whole
        mean, x = mean_in(env, episode, policy), occupancy(env, policy)
        paid += np.vdot(x, mean), np.vdot(occupancy(env, env.mdp.layout.uniform_policy()), mean)
        summed, violation = summed + mean, violation + (np.tensordot(env.costs, x) - env.budgets).clip(0).sum()
        best = best + least(env, mean) if result.comparator == "dynamic" else least(env, summed)
        assert (result.regret[episode], result.uniform_regret[episode]) == pytest.approx(paid - best, abs=1e-9)
        assert not env.has_budgets or result.violation[episode] == pytest.approx(violation, abs=1e-12)


@pytest.mark.parametrize("name", SETTINGS)
def test_stepping_and_a_resumed_run_agree_with_one_run_bit_for_bit(name, tmp_path):
    env, information, comparator = SETTINGS[name]
    whole, stepped, resumed, fresh = (Hedge(env.mdp.layout, information) for _ in range(4))
    expected = oc.run(whole, env, 20, 3, comparator=comparator)
    step_through(stepped, simulator := env.simulator(3, information=information, comparator=comparator), 20)
    assert simulator.regret == pytest.approx(expected.regret[-1], rel=1e-13)
    for count in (4, 1, 5):
        oc.run(resumed, env, count, 3, comparator=comparator)
        resumed = pickle.loads(pickle.dumps(resumed))
    oc.save(resumed, tmp_path / "learner.json")
    oc.save(
        oc.run(oc.load(tmp_path / "learner.json", learner=fresh), env, 10, 3, comparator=comparator), tmp_path / "r.npz"
    )
    result = oc.load(tmp_path / "r.npz")
    assert (result.comparator, result.regret[-1]) == (expected.comparator, expected.regret[-1])
    assert result.uniform_regret[-1] == expected.uniform_regret[-1]
    np.testing.assert_equal(stepped.seen, whole.seen)
    np.testing.assert_equal(resumed.seen + fresh.seen, whole.seen)


def shown(env, information, episodes):
    simulator, policy = env.simulator(information=information), env.mdp.layout.uniform_policy()
    return [simulator.play(policy) for _ in range(episodes)]


def test_all_kinds_of_feedback_show_the_same_episode():
    env = oc.Environment(*random_model(3), NOISE)
    assert not env.mdp.available.all()
    for (states, actions, losses), full, aggregate in zip(
        *(shown(env, kind, 5) for kind in ("bandit", "full", "aggregate")), strict=True
    ):
        assert np.array_equal(full[2][states, actions], losses)
        assert np.array_equal(full[2] != 0, env.mdp.available)
        assert aggregate[2] == losses.sum()
        assert type(aggregate[2]) is float


def test_full_information_follows_each_pairs_law_where_the_loss_depends_on_the_transition():
    coin = oc.StationaryMDP([[[0.7, 0.3], [0.7, 0.3]], [[0, 1], [0, 1]]], initial=[1, 0])
    env = oc.Environment(coin, [[[1.0, 5.0]] * 2, [[0, 0]] * 2], goal=[1])
    tables = np.array([table for _, _, table in shown(env, "full", 3000)])
    assert set(tables[:, 0].ravel()) == {1, 5}
    np.testing.assert_allclose(tables.mean(axis=0), env.mean_loss, atol=0.12)


def test_noisy_costs_are_centred_on_the_visited_pairs_costs():
    env = ENV.subject_to(COSTS, [np.inf, BUDGETS[1]], oc.Gaussian(0.1))
    errors = np.array([costs - COSTS[:, states, actions] for states, actions, _, costs in shown(env, "bandit", 500)])
    assert errors.shape == (500, 2, 4)
    np.testing.assert_allclose(np.cov(errors.reshape(500, 8).T), 0.01 * np.eye(8), atol=0.002)
    assert abs(errors.mean()) < 0.005
    step_through(stepped := oc.HTFTRLOM(env.polytope), env.simulator(), 5)
    oc.run(learner := oc.HTFTRLOM(env.polytope), env, 5)
    assert np.array_equal(stepped.x, learner.x)


def test_episodes_until_a_goal_visit_what_the_policy_does():
    env, visits = maze(), np.zeros((6, 2))
    for states, actions, _ in shown(env, "bandit", 20_000):
        np.add.at(visits, (states, actions), 1 / 20_000)
    np.testing.assert_allclose(visits, occupancy(env, env.mdp.layout.uniform_policy()), atol=0.03)
    simulator = env.simulator()
    assert simulator.step(0)[1] == simulator.state


class Summing(oc.CompiledLearner):
    total: float

    def observe(self, states, actions, losses):
        self.total += (self.all_losses if self.information == "full" else losses).sum() + self.seen_costs[1].sum()


@pytest.mark.parametrize("information", ["full", "aggregate"])
def test_a_learner_on_the_compiled_base_is_shown_the_same(information):
    env, learner = SETTINGS["noisy costs"][0], Summing(ENV.mdp.layout)
    learner.information, learner.seen_costs = information, np.zeros((2, 4))
    oc.run(learner, env, 5)
    assert learner.total == pytest.approx(
        sum(np.sum(seen[2]) + seen[3][1].sum() for seen in shown(env, information, 5))
    )


@pytest.mark.parametrize("information", ["bandit", "full"])
def test_ftrl_until_a_goal_minimises_the_sum_of_its_estimates(information, tmp_path):
    env = maze(regime=oc.Phases(6))
    stepped, halved, whole = (
        oc.FTRL(env.polytope, oc.Tsallis(2), oc.PowerRate(0.5, 0.5), information=information) for _ in range(3)
    )
    simulator, summed = env.simulator(information=information), np.zeros((6, 2))
    for _ in range(20):
        x, (states, actions, losses) = stepped.x, simulator.play(stepped.policy())
        if information == "full":
            summed += losses
        else:
            np.add.at(summed, (states, actions), losses / x[states, actions])
        stepped.update(states, actions, losses)
    assert oc.certify(oc.Problem(env.polytope, summed, oc.Tsallis(2), 0.5 / 21**0.5), stepped.x)
    expected = oc.run(whole, env, 20)
    assert simulator.regret == pytest.approx(expected.regret[-1], rel=1e-9)
    oc.run(halved, env, 9)
    oc.save(halved, tmp_path / "learner.npz")
    result = oc.run(oc.load(tmp_path / "learner.npz"), env, 11)
    assert result.regret[-1] == expected.regret[-1]
    with pytest.raises(ValueError, match="step 1: state 5 is a goal"):
        stepped.update([0, 5], [0, 0], np.zeros((6, 2) if information == "full" else 2))


@pytest.mark.parametrize("confidence", ["box", "l1"])
def test_ftrl_keeps_budgets_over_a_learned_set(confidence, tmp_path):
    env = ENV.subject_to(COSTS, BUDGETS)
    options = {"confidence": confidence, "log_scale": 0.05, "costs": COSTS, "budgets": BUDGETS}
    learner = oc.FTRL(ENV.mdp.layout, oc.OnTransitions(oc.Shannon()), 0.5, mirror=True, **options)
    oc.run(learner, env, 60)
    assert oc.certify(learner.problem, learner.solution)
    assert (np.tensordot(COSTS, learner.x) - BUDGETS).max() == pytest.approx(0, abs=1e-9)
    oc.save(learner, tmp_path / "learner.npz")
    assert oc.run(oc.load(tmp_path / "learner.npz"), env, 9).regret[-1] == oc.run(learner, env, 9).regret[-1]


@pytest.mark.parametrize("confidence", ["box", "l1"])
def test_a_learners_solution_has_the_q_that_its_certificate_needs(confidence):
    learner = oc.FTRL(ENV.mdp.layout, oc.OnTransitions(oc.Shannon()), 0.5, confidence=confidence, log_scale=0.05)
    oc.run(learner, ENV, 60)
    assert np.array_equal(learner.solution.x, learner.x)
    assert oc.certify(learner.problem, learner.solution)


def test_a_learner_that_was_told_the_first_model_pays_in_the_true_one():
    env = changing()
    step_through(oc.HTFTRLOM(env.mdp), simulator := env.simulator(), 20)
    assert oc.run(oc.HTFTRLOM(env.mdp), env, 20).regret[-1] == pytest.approx(simulator.regret, rel=1e-12)


class Fixed:
    def __init__(self, policy):
        self.policy = lambda: policy

    def update(self, states, actions, losses):
        pass


def river_to_its_end(states):
    river = oc.make("riverswim", states=states)
    return oc.Environment(river.mdp, np.ones((states, 2)), goal=[states - 1])


def test_a_policy_that_does_not_arrive_is_an_error():
    with pytest.raises(ValueError, match="may never reach the goal: it can come to state 0"):
        oc.run(Fixed(np.eye(2)[[0] * 6]), river_to_its_end(6), 1)
    with pytest.raises(ValueError, match=r"takes \S+e\+\d+ steps"):
        river_to_its_end(60).simulator().play(np.full((60, 2), 0.5))
    result = oc.run(Fixed(np.eye(2)[[1] * 900]), river_to_its_end(900), 2)
    assert result.regret[-1] == pytest.approx(0, abs=1e-8)
    assert np.isnan(result.uniform_regret[-1])


@pytest.mark.parametrize(("leaving", "message"), [(0, "may never reach"), (1e-30, "steps or more")])
def test_a_policy_that_does_not_arrive_is_an_error_in_a_model_too_large_to_factorise(leaving, message):
    successors = np.random.default_rng(0).integers(4999, size=(5000, 2, 4))
    successors[:, 1] = 4999
    moves = sparse.coo_array((np.full(40_000, 0.25), (np.arange(10_000).repeat(4), successors.ravel())))
    env = oc.Environment(oc.StationaryMDP(moves), np.ones((5000, 2)), goal=[4999])
    with pytest.raises(ValueError, match=message):
        env.simulator().play(np.tile([1, leaving], (5000, 1)))


def test_tsallis_needs_a_bound_on_the_steps_where_a_policy_can_loop():
    env = river_to_its_end(6)
    with pytest.raises(ValueError, match=r"no lower bound.*subject_to"):
        oc.run(oc.FTRL(env.polytope, oc.Tsallis(2), 0.3), env, 1)
    result = oc.run(oc.FTRL(env.polytope.subject_to(np.ones((6, 2)), 100), oc.Tsallis(2), 0.3), env, 200)
    assert 0 < result.regret[-1] < 0.02 * result.uniform_regret[-1]


class FullHT(oc.HTFTRLOM):
    information = "full"


def test_what_cannot_be_done_is_refused_with_its_cause():
    layout, goal_env = ENV.mdp.layout, maze()
    oc.run(begun := Hedge(layout), ENV, 2)
    for call, message in [
        (lambda: oc.run(FullHT(ENV.mdp), ENV, 2), "cannot learn from 'full'"),
        (lambda: oc.FTRL(ENV.mdp, oc.Shannon(), 0.1, information="aggregate"), "episode's total"),
        (lambda: oc.run(Hedge(layout, "ful"), ENV, 2), "did you mean 'full'"),
        (lambda: oc.run(Hedge(layout), changing(), 2, comparator="static"), "no static regret"),
        (lambda: oc.run(begun, ENV, 2, comparator="dynamic"), 'comparator="static"'),
        (lambda: oc.run(Fixed(layout.uniform_policy()), SETTINGS["noisy costs"][0], 2), "losses, costs"),
        (lambda: oc.run(oc.QLearning(goal_env.mdp.layout, (0, 1)), goal_env, 2), "unroll"),
        (lambda: oc.run(Hedge(goal_env.mdp.layout), goal_env, 2, record=True), "cannot be recorded"),
        (lambda: oc.run(oc.UCRL2(6, 2), maze(regime=oc.Chaser()), steps=2), "budgets or regime"),
        (lambda: oc.run(Hedge(goal_env.mdp.layout), maze(discount=0.9), 2), "discount"),
        (lambda: maze(regime=oc.Chaser()).unroll(3), "budgets or regime"),
        (lambda: oc.ChangingEnvironment([ENV, goal_env], [3]), "other layers"),
        (lambda: oc.ChangingEnvironment([ENV, SETTINGS["noisy costs"][0]], [3]), "as many budgets"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def named(key):
    return list(SETTINGS.values())[key][0]


@pytest.mark.parametrize(("key", "name"), list(enumerate(SETTINGS)))
def test_the_command_line_gives_the_result_of_run(key, name, tmp_path, monkeypatch, capsys):
    env, information, comparator = SETTINGS[name]
    words = f"run {__name__}:named --env-set key={key} --learner {__name__}:Hedge --set information={information}"
    words += " --horizon goal" * ("goal" in name) + f" --comparator {comparator}" * bool(comparator)
    monkeypatch.setattr(sys, "argv", ["occupancy", *words.split(), "--episodes=20", f"--csv={tmp_path / 'out.csv'}"])
    with pytest.raises(SystemExit) as ending:
        main()
    assert not ending.value.code
    expected = oc.run(Hedge(env.mdp.layout, information), env, 20, comparator=comparator)
    assert np.loadtxt(tmp_path / "out.csv", delimiter=",", skiprows=1, usecols=1)[-1] == expected.regret[-1]
    assert ("dynamic regret" in capsys.readouterr().out) == (expected.comparator == "dynamic")
