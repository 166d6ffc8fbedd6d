"""What holds for every learner."""

import os
import pickle
import signal
import threading
import tracemalloc

import joblib
import numpy as np
import pytest
from support import NOISE, random_model, step_through

import occupancy as oc
from occupancy.algorithms.registry import names
from occupancy.running.named_learners import build_learner

EPISODIC = [(name, "episodes") for name in names("episodes")]
CONTINUING = [(name, "steps") for name in names("steps")]
every_learner = pytest.mark.parametrize(("name", "unit"), EPISODIC + CONTINUING)


def setting(name, unit, noise=NOISE, **options):
    env = oc.make("riverswim", 5 if unit == "episodes" else None, noise)
    return build_learner(name, env, 1000, {"alpha": 1.4, **options}), env


@every_learner
@pytest.mark.parametrize("preset", ["practical", "paper"])
def test_stepping_and_run_agree(name, unit, preset):
    if preset == "paper" and name.endswith(("ucbvi", "imed-rl")):
        pytest.skip("it has no paper preset")
    (whole, env), (stepped, _) = setting(name, unit, preset=preset), setting(name, unit, preset=preset)
    result, simulator = oc.run(whole, env, **{unit: 400}), env.simulator()
    if unit == "episodes":
        step_through(stepped, simulator, 400)
    else:
        for _ in range(400):
            state = simulator.state
            action = stepped.act(state)
            stepped.update(state, action, *simulator.step(action))
    assert np.array_equal(stepped.policy(), whole.policy())
    assert simulator.regret == pytest.approx(result.regret[-1], rel=1e-9)
    assert result.preset == preset
    assert preset in result.label


@every_learner
def test_two_halves_are_the_whole(name, unit):
    (whole, env), (halved, _) = setting(name, unit), setting(name, unit)
    expected = oc.run(whole, env, seed=3, **{unit: 100})
    oc.run(halved, env, seed=3, **{unit: 50})
    halved = pickle.loads(pickle.dumps(halved))
    second = oc.run(halved, setting(name, unit)[1], seed=3, **{unit: 50})
    assert (second.times[0], second.times[-1], second.regret[-1]) == (51, 100, expected.regret[-1])
    assert np.array_equal(halved.policy(), whole.policy())


@every_learner
def test_every_learner_learns_under_student_t_noise(name, unit):
    env = oc.make("random" if unit == "episodes" else "riverswim", noise=oc.StudentT(1.5, 0.02))
    result = oc.run(build_learner(name, env, 30_000, {"alpha": 1.4}), env, **{unit: 30_000}, progress=False)
    assert result.regret[-1] < 0.5 * result.uniform_regret[-1]


@pytest.mark.parametrize("name", names("episodes"))
@pytest.mark.parametrize("seed", range(5))
def test_unavailable_actions_are_never_played(name, seed):
    env = oc.Environment(*random_model(seed), NOISE)
    learner = build_learner(name, env, 300, {})
    trace = oc.run(learner, env, 300, record=True).trace
    assert env.mdp.available[trace.states, trace.actions].all()
    assert (learner.policy()[~env.mdp.available] == 0).all()


@pytest.mark.parametrize("name", names("episodes"))
@pytest.mark.parametrize(
    ("states", "actions", "losses", "message"),
    [
        ([0, 3, 6], [0, 0, 0], [0, np.nan, 0], "step 1: the loss is nan"),
        ([0, 6, 7], [0, 0, 0], [0, 0, 0], "step 1: state 6 is not in layer 1"),
        ([0, 3, -1], [0, 0, 0], [0, 0, 0], "step 2: state -1"),
        ([0, 3, 6], [0, 3, 0], [0, 0, 0], "step 1: action 3"),
        ([0, 6], [0, 0], [0, 0], "3 entries"),
        ([0, 3.5, 6], [0, 0, 0], [0, 0, 0], "whole numbers"),
    ],
)
def test_a_bad_trajectory_changes_nothing(name, states, actions, losses, message):
    env = oc.make("random", 3, NOISE)
    learner, twin = (build_learner(name, env, 100, {}) for _ in range(2))
    with pytest.raises(ValueError, match=message):
        learner.update(states, actions, losses)
    assert oc.run(learner, env, 40).regret[-1] == oc.run(twin, env, 40).regret[-1]


@pytest.mark.parametrize("step", [(6, 0, 0, 0), (0, 2, 0, 0), (0, 0, np.inf, 0), (0, 0, 0, -1)])
def test_a_bad_step_changes_nothing(step):
    learner = oc.UCRL2(6, 2, (0, 1))
    with pytest.raises(ValueError, match="must be"):
        learner.update(*step)
    assert learner.steps == 0


@pytest.mark.parametrize("kind", [oc.HTFTRLUOB, oc.EpisodicUCRL2])
def test_layers_are_pooled_only_where_they_are_alike(kind):
    env = oc.make("riverswim", 3)
    first = env.mdp.transitions[0]
    alike, unlike = (
        oc.Environment(oc.LayeredMDP([first, second], env.mdp.initial), env.mean_loss)
        for second in (first, first[::-1])
    )
    assert oc.run(kind(env.mdp.layout), alike, 5).times[-1] == 5
    with pytest.raises(ValueError, match="pools the layers"):
        oc.run(kind(env.mdp.layout), unlike, 5)


def test_seeds_differ():
    assert len({oc.run(*setting("ht-ftrl-om", "episodes"), 50, seed).regret[-1] for seed in range(4)}) == 4


def test_a_new_environment_opens_new_accounts():
    learner, env = setting("ht-ftrl-om", "episodes")
    oc.run(learner, env, 50)
    assert oc.run(learner, oc.Environment(env.mdp, 0 * env.mean_loss), 50).regret[-1] == 0


def test_mismatches_are_explained():
    learner, env = setting("ht-ftrl-om", "episodes")
    for arguments, message in [
        ((oc.make("riverswim"), 10), "unroll"),
        ((oc.make("riverswim", 4), 10), "built for"),
        ((env,), "episodes="),
        ((env, 0), "at least 1"),
        ((env, 5, -1), "seed"),
    ]:
        with pytest.raises(ValueError, match=message):
            oc.run(learner, *arguments)
    assert learner.episodes == 0


@pytest.mark.parametrize(
    ("name", "unit", "rounds"), [("ht-ftrl-om", "episodes", 200_000), ("p-heavy-ucrl2", "steps", 10**7)]
)
def test_memory_is_flat(name, unit, rounds):
    learner, env = setting(name, unit)
    oc.run(learner, env, **{unit: 10})
    tracemalloc.start()
    oc.run(learner, env, **{unit: rounds}, progress=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300_000


def test_ctrl_c_stops_a_run_that_can_then_go_on():
    (learner, env), (twin, _) = setting("ht-ftrl-om", "episodes"), setting("ht-ftrl-om", "episodes")
    oc.run(learner, env, 10)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        oc.run(learner, env, 10**12)
    assert oc.run(learner, env, 10).regret[-1] == oc.run(twin, env, learner.episodes).regret[-1]


def test_a_solve_that_pauses_for_signals_gives_the_same_bits():
    (learner, env), (twin, _) = setting("ht-ftrl-om", "episodes"), setting("ht-ftrl-om", "episodes")
    learner.core.leader.engine.pause_after = 1
    assert oc.run(learner, env, 200).regret[-1] == oc.run(twin, env, 200).regret[-1]


def regret_of(learner, env):
    return oc.run(learner, env, 200).regret[-1]


def test_arrays_that_reach_a_worker_as_read_only_maps():
    cases = [setting(name, "episodes") for name in ("ht-ftrl-om", "ht-ftrl-uob", "p-heavy-ucrl2", "q-learning")]
    remote = joblib.Parallel(2, max_nbytes=1, mmap_mode="r")(joblib.delayed(regret_of)(*case) for case in cases)
    assert remote == [regret_of(*case) for case in cases]
