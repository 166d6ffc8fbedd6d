"""Kernels work in four lanes or in eight. This processor's tests see one width; these see the other."""

import os
import pickle
import subprocess
import sys

from support import relative_error

import occupancy as oc
from occupancy.jit.lanes import LANES

PROGRAM = """
import pickle, sys
import occupancy as oc
from occupancy.jit.lanes import LANES

problems, state, pickled = pickle.load(sys.stdin.buffer)
leader = oc.Leader(problems[0].polytope, problems[0].regulariser)
leader.restore(state)
try:
    refusal = pickle.loads(pickled)
except ValueError as error:
    refusal = str(error)
pickle.dump((LANES, [oc.solve(problem).x for problem in problems], leader.x, refusal), sys.stdout.buffer)
"""


def test_the_other_width_gives_the_same_answers_and_takes_a_state_but_no_pickle():
    envs = [oc.make("random", 4, width=width, actions=3) for width in (3, 8, 11, 21)]
    envs += [oc.make("random", 4, width=130, actions=2, successors=2), oc.make("riverswim", 40, states=90)]
    problems = [oc.Problem(oc.Polytope(env.mdp), env.mean_loss, oc.Tsallis(1.5), 20.0) for env in envs]
    leader = oc.Leader(problems[0].polytope, problems[0].regulariser)
    leader.add(problems[0].loss)
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        input=pickle.dumps((problems, leader.state(), pickle.dumps(leader))),
        env=os.environ | {"OCCUPANCY_LANES": str(12 - LANES)},
        stdout=subprocess.PIPE,
        check=True,
    )
    lanes, answers, restored, refusal = pickle.loads(done.stdout)
    assert lanes == 12 - LANES
    assert all(oc.certify(problem, x, 1e-9) for problem, x in zip(problems, answers, strict=True))
    assert relative_error(restored, leader.x) < 1e-9
    assert "save and load" in refusal
