"""`run`: a learner against an environment, in a compiled loop."""

import time
from typing import Any

from numpy.typing import ArrayLike
from tqdm import tqdm

from occupancy.algorithms.learner import EpisodicLearner
from occupancy.environments.environment import Environment
from occupancy.errors import whole
from occupancy.experiments.episodic import EpisodicMatch
from occupancy.experiments.report import Report
from occupancy.experiments.result import Result, Trajectories

# Python sees Ctrl-C only between two calls of the compiled loop.
_CHUNK_SECONDS = 0.05


def run(
    learner: Any,
    env: Environment,
    episodes: int | None = None,
    seed: int = 0,
    *,
    times: ArrayLike | None = None,
    record: bool = False,
    progress: bool = True,
) -> Result:
    """Advance `learner` in place by `episodes` episodes of `env`.

    Draws depend on `seed` and the learner's episode count, so two runs of 50 equal one of 100. `times`
    are the counts at which to report regret. With `record`, the result also holds the trajectories.
    A progress bar appears after a second. Ctrl-C leaves the learner whole, at the end of an episode.
    """
    if not isinstance(env, Environment):
        raise ValueError(f"expected an Environment, not {type(env).__name__}")
    if not isinstance(learner, EpisodicLearner):
        raise ValueError(f"expected a learner, not {type(learner).__name__}")
    count, start, unit = whole("episodes", episodes), learner.episodes, "episode"
    report = Report(start, count, times, learner.layout.horizon if record else 0)
    match = EpisodicMatch(learner, env, seed)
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
