"""`run`: a learner against an environment, in a compiled loop."""

import platform
import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np
from numpy.typing import ArrayLike

from occupancy.algorithms.adapters import Adapter, as_learner, runs_on_its_core
from occupancy.algorithms.adaptivity import shares_layers
from occupancy.algorithms.episodic import EpisodicLearner
from occupancy.algorithms.learner import running
from occupancy.environments.changing import ChangingEnvironment
from occupancy.environments.environment import Environment
from occupancy.environments.simulators import comparator_for, simulator_of
from occupancy.errors import one_of, whole
from occupancy.progress import progress_bar
from occupancy.running.continuing import ContinuingMatch
from occupancy.running.episodic import EpisodicMatch
from occupancy.running.report import Report
from occupancy.solvers.solve import thread_count
from occupancy.storage.result import Result
from occupancy.storage.settings import encode_setting
from occupancy.storage.trace import Trace
from occupancy.storage.version_1_fingerprint import PREFIX, version_1_fingerprint
from occupancy.version import __version__

# Python sees Ctrl-C only between two calls of the compiled loop.
_CHUNK_SECONDS = 0.05
# Locks are not fair: without a pause, a thread that waits to look at the learner would never get its turn.
_PAUSE_SECONDS = 5e-5
_interruption = threading.local()


def run(
    learner: Any,
    env: Environment | ChangingEnvironment,
    episodes: int | None = None,
    seed: int = 0,
    *,
    steps: int | None = None,
    comparator: str | None = None,
    times: ArrayLike | None = None,
    record: bool | str = False,
    progress: bool = True,
) -> Result:
    """Advance `learner` in place by `episodes` episodes of `env`, or by `steps` if it has no episodes.

    In a stationary environment with a goal, an episode lasts until the goal. Regret is against the `comparator`:
    "static", the best fixed policy in hindsight, or "dynamic", each episode's own best policy. The default is static,
    except in a `ChangingEnvironment`.

    Draws depend on `seed` and the learner's episode count, so two runs of 50 equal one of 100. `times`
    are the counts at which to report regret. With `record=True`, `result.trace` holds the trajectories,
    and with `record="iterates"` also each episode's x, or its policy if the learner has no x.
    A progress bar appears after a second. Ctrl-C leaves the learner whole, at the end of an episode.
    Other threads may look at the learner meanwhile; one that runs or updates it gets a RuntimeError.
    """
    if not isinstance(env, Environment | ChangingEnvironment):
        raise ValueError(f"expected an Environment, not {type(env).__name__}")
    agent = learner.agent if isinstance(learner, Adapter) else learner
    with running(agent, is_stepped=not runs_on_its_core(agent)):
        player, comparator = as_learner(learner, env.mdp.layout), comparator_for(env, comparator)
        unit = "episode" if isinstance(player, EpisodicLearner) else "step"
        if (episodes is None) == (steps is None) or (steps is None) != (unit == "episode"):
            raise ValueError(f"{player.name} counts {unit}s, so pass {unit}s= and nothing else")
        count = whole(f"{unit}s", steps if episodes is None else episodes)
        return _run(player, env, unit, count, seed, comparator, times, record, progress)


def _run(
    learner: Any, env: Any, unit: str, count: int, seed: int, comparator: str, times: Any, record: Any, progress: bool
) -> Result:
    simulator = simulator_of(env, seed, getattr(learner, "information", "bandit"), comparator, unit)
    start = getattr(learner, f"{unit}s")
    if not isinstance(record, bool):
        one_of("thing to record", record, ("iterates",))
    if record and getattr(learner, "information", None) == "full":
        raise ValueError("a trace holds only the losses along each trajectory, so full information cannot be recorded")
    if record and unit == "episode" and not env.mdp.dynamics.is_layered:
        raise ValueError("a trace holds episodes of one length, so those that last until a goal cannot be recorded")
    pairs = learner.layout.available.size if record == "iterates" and unit == "episode" else 0
    report = Report(start, count, times, learner.layout.horizon if record else 0, pairs)
    for each in set(getattr(env, "environments", [env])):
        _check_fit(learner, each)
    with learner.lock:
        _open_accounts(learner, env, simulator, start)
        adopted = learner.adopt_seed(seed)
        match = EpisodicMatch(learner, simulator) if unit == "episode" else ContinuingMatch(learner, simulator)
        match.play(report, start)  # loads or compiles the loop, off the clock
        began = time.perf_counter()
        match.play(report, start + 1)
    with progress_bar(progress, initial=1, total=count, unit=unit, unit_scale=True, delay=1) as bar:
        _play_in_chunks(match, report, start + 1, start + count, bar)
    return Result(
        learner.label,
        learner.preset,
        int(seed),
        unit,
        start,
        report.times,
        report.regret,
        report.uniform_regret,
        time.perf_counter() - began,
        learner.diagnostics(),
        {"learner": {name: encode_setting(value) for name, value in learner.settings.items()}, "versions": versions()},
        _trace(learner, report, adopted) if record else None,
        report.violation if env.has_budgets else None,
        comparator,
    )


def _play_in_chunks(match: Any, report: Report, done: int, end: int, bar: Any) -> None:
    chunk = 4
    while done < end:
        if hasattr(_interruption, "stop") and _interruption.stop.is_set():
            raise KeyboardInterrupt
        chunk, before = min(chunk, end - done), time.perf_counter()
        done += chunk
        with match.learner.lock:
            match.play(report, done)
        bar.update(chunk)
        pace = _CHUNK_SECONDS / max(time.perf_counter() - before, 1e-9)
        if pace < 4:
            time.sleep(_PAUSE_SECONDS)
        chunk = max(1, int(chunk * min(pace, 4)))


def _trace(learner: Any, report: Report, adopted: dict[str, int]) -> Trace:
    tables = report.iterates.reshape(-1, *learner.layout.shape) if report.iterates.size else None
    iterates, policies = (tables, None) if learner.has_iterates else (None, tables)
    trace = Trace(learner, report.states, report.actions, report.losses, iterates, policies, report.start)
    trace.description["learner"]["settings"].update(adopted)
    return trace


def versions() -> dict[str, str]:
    """The versions on which a result's last bits depend."""
    return {
        "occupancy": __version__,
        "numba": numba.__version__,
        "numpy": np.__version__,
        "python": platform.python_version(),
    }


def run_batch(
    runs: Iterable[tuple[Any, Any, int]], episodes: int | None = None, *, threads: int | None = None, **options: Any
) -> list[Result]:
    """`run` each (learner, env, seed) of `runs` for `episodes`, with any other `options` of `run`.

    It uses `threads` threads, by default one a core. The loops release the GIL.
    """
    jobs, stop = list(runs), threading.Event()
    if len({id(learner) for learner, _, _ in jobs}) < len(jobs):
        raise ValueError("each run needs a learner of its own")

    def one(job: tuple[Any, Any, int]) -> Result:
        _interruption.stop = stop
        return run(job[0], job[1], episodes, job[2], **dict[str, Any](progress=False) | options)

    with ThreadPoolExecutor(thread_count(threads)) as pool:
        try:
            return list(pool.map(one, jobs))
        finally:
            stop.set()  # Ctrl-C reaches this thread only


def _check_fit(learner: Any, env: Environment) -> None:
    layout, mdp = learner.layout, env.mdp
    if isinstance(learner, EpisodicLearner) and not isinstance(learner, Adapter):
        if learner._goal is None and env.goal is not None:
            raise ValueError(f"{learner.name} plays episodes of one length; give it an environment by .unroll(horizon)")
        if learner._goal is not None and not np.array_equal(np.flatnonzero(learner._goal), env.goal):  # type: ignore[arg-type]
            raise ValueError("the learner was built for a goal that is not the environment's")
    if not layout.same_pairs(mdp.layout):
        raise ValueError(
            f"the learner was built for {layout}, and the environment's {mdp.layout} "
            "differs in its layers or its available actions"
        )
    pools = shares_layers(layout, learner.settings) and getattr(learner, "known_model", None) is None
    if pools and mdp.dynamics.is_layered and not mdp.layout.unrolled:
        tables = mdp.transitions
        if any((table != tables[0]).nnz for table in tables[1:]):
            raise ValueError(
                "the learner pools the layers of an unrolled model, and this environment's layers have different "
                "transitions; build it on env.mdp.layout"
            )


def _open_accounts(learner: Any, env: Environment | ChangingEnvironment, simulator: Any, start: int) -> None:
    """Let the simulator carry on from the learner's last run, if that ended here and in this environment."""
    simulator.start = start
    earlier = learner.accounts
    if earlier is not None and earlier.fingerprint == _fingerprint_like(earlier.fingerprint, env):
        progress = earlier.progress()
        if progress["start"] + progress["rounds"] == start:
            simulator.resume(progress)
    simulator.fingerprint, learner.accounts = env.fingerprint, simulator


def _fingerprint_like(stored: str, env: Environment | ChangingEnvironment) -> str:
    return version_1_fingerprint(env) if stored.startswith(PREFIX) else env.fingerprint
