"""`run`: a learner against an environment, in a compiled loop."""

import time
from typing import Any

from numpy.typing import ArrayLike
from tqdm import tqdm

from occupancy.algorithms.continuing import ContinuingLearner
from occupancy.algorithms.episodic import EpisodicLearner
from occupancy.environments.changing import ChangingEnvironment
from occupancy.experiments.continuing import ContinuingMatch
from occupancy.mdp.layered import layered
from occupancy.mdp.stationary import stationary
from occupancy.environments.environment import Environment
from occupancy.errors import whole
from occupancy.experiments.episodic import EpisodicMatch
from occupancy.experiments.report import Report
from occupancy.experiments.result import Result, Trajectories

# Python sees Ctrl-C only between two calls of the compiled loop.
_CHUNK_SECONDS = 0.05


def run(
    learner: Any,
    env: Environment | ChangingEnvironment,
    episodes: int | None = None,
    seed: int = 0,
    *,
    steps: int | None = None,
    times: ArrayLike | None = None,
    record: bool = False,
    progress: bool = True,
) -> Result:
    """Advance `learner` in place by `episodes` episodes of `env`, or by `steps` if it has no episodes.

    Draws depend on `seed` and the learner's episode count, so two runs of 50 equal one of 100. `times`
    are the counts at which to report regret. With `record`, the result also holds the trajectories.
    A progress bar appears after a second. Ctrl-C leaves the learner whole, at the end of an episode.
    """
    if not isinstance(env, Environment | ChangingEnvironment):
        raise ValueError(f"expected an Environment, not {type(env).__name__}")
    unit = unit_of(learner)
    if (episodes is None) == (steps is None) or (steps is None) != (unit == "episode"):
        raise ValueError(f"{learner.name} counts {unit}s, so pass {unit}s= and nothing else")
    (layered if unit == "episode" else stationary)(env.mdp)
    count, start = whole(f"{unit}s", steps if episodes is None else episodes), getattr(learner, f"{unit}s")
    report = Report(start, count, times, learner.layout.horizon if record else 0)
    simulator = _open_accounts(learner, env, seed, start)
    learner.adopt_seed(seed)
    match = (
        EpisodicMatch(learner, env.mdp, simulator)
        if unit == "episode"
        else ContinuingMatch(learner, simulator)
    )
    match.play(report, start)  # loads or compiles the loop, off the clock
    began, done, chunk = time.perf_counter(), 0, 1
    with tqdm(total=count, unit=unit, unit_scale=True, delay=1, leave=False, disable=not progress) as bar:
        while done < count:
            chunk, before = min(chunk, count - done), time.perf_counter()
            done += chunk
            match.play(report, start + done)
            bar.update(chunk)
            pace = _CHUNK_SECONDS / max(time.perf_counter() - before, 1e-9)
            chunk = max(1, int(chunk * min(pace, 4)))
    return Result(
        learner.label,
        learner.preset,
        seed,
        unit,
        start,
        report.times,
        report.regret,
        report.uniform_regret,
        time.perf_counter() - began,
        learner.diagnostics(),
        Trajectories(report.states, report.actions, report.losses) if record else None,
    )


def unit_of(learner: object) -> str:
    """What a learner counts: "episode" or "step"."""
    if not isinstance(learner, EpisodicLearner | ContinuingLearner):
        raise ValueError(f"expected an EpisodicLearner or a ContinuingLearner, not {type(learner).__name__}")
    return "episode" if isinstance(learner, EpisodicLearner) else "step"


def _open_accounts(learner: Any, env: Environment | ChangingEnvironment, seed: int, start: int) -> Any:
    """A simulator that carries on from the learner's last run, if that ended here and in this environment."""
    if not learner.layout.same_pairs(env.mdp.layout):
        raise ValueError(
            f"the learner was built for {learner.layout}, and the environment's {env.mdp.layout} "
            "differs in its layers or its available actions"
        )
    simulator = env.simulator(seed)
    simulator.start = start
    earlier = learner.accounts
    if earlier is not None and earlier.fingerprint == env.fingerprint:
        progress = earlier.progress()
        if progress["start"] + progress["rounds"] == start:
            simulator.resume(progress)
    simulator.fingerprint, learner.accounts = env.fingerprint, simulator
    return simulator
