"""`benchmark`: solvers against families of problems."""

import concurrent.futures
import math
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

from occupancy.benchmarking.contenders import CONTENDERS
from occupancy.benchmarking.families import FAMILIES, Family, family_named
from occupancy.benchmarking.measure import Sample, measure_bounds, measure_solver
from occupancy.benchmarking.table import BenchmarkResult, Row
from occupancy.benchmarking.variants import Variant
from occupancy.errors import one_of, real, whole
from occupancy.planning.occupancy_bounds import check_bound_solver, upper_occupancy
from occupancy.progress import progress_bar

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"), "1")
_MIB = 2**20


class _Worker:
    """A single-threaded process for one solver. It is replaced if the solver hangs or crashes."""

    def __init__(self, timeout: float, *first_call: Any) -> None:
        self.timeout, self.first_call, self.first_seconds = timeout, first_call, 0.0
        self.pool: Any = None

    def measure(self, *task: Any) -> tuple[list[Sample], float]:
        """The samples, and how far the process's memory rose while it took them."""
        import loky
        import psutil

        began = time.perf_counter()
        try:
            if self.pool is None:
                self.pool = loky.ProcessPoolExecutor(1, env=ONE_THREAD)
                self.process = psutil.Process(self.pool.submit(_process_id).result())
                # Compiling may take a minute, whatever the limit on a solve.
                first = self.pool.submit(*self.first_call).result(self.timeout + 120 * isinstance(task[1], str))
                self.first_seconds = self.first_seconds or sum(each.seconds + each.setup_seconds for each in first)
            self.pool.submit(_hold, task).result()
            base = peak = self.process.memory_info().rss
            future, began = self.pool.submit(_work), time.perf_counter()
            while not concurrent.futures.wait([future], 0.01).done:
                peak = max(peak, self.process.memory_info().rss)
                if time.perf_counter() - began > self.timeout:
                    raise TimeoutError
            return future.result(), (max(peak, self.process.memory_info().rss) - base) / _MIB
        except (TimeoutError, loky.BrokenProcessPool, psutil.NoSuchProcess) as error:
            self.close()
            reason = f"timed out after {self.timeout:g} s" if isinstance(error, TimeoutError) else "its process died"
            return [Sample(time.perf_counter() - began, 0.0, math.inf, reason)], math.nan

    def close(self) -> None:
        if self.pool is not None:
            self.pool.shutdown(kill_workers=True)
            self.pool = None


_held: list[Any] = []


def _process_id() -> int:
    """Unlike `os.getpid` itself, this makes the process import the package, before any clock starts."""
    return os.getpid()


def _hold(task: tuple[Any, ...]) -> None:
    """Receive the problems first, so that they do not count as the solver's memory."""
    _held[:] = task


def _work() -> list[Sample]:
    return _held[0](*_held[1:])


def _named(items: Any) -> dict[str, Any]:
    if isinstance(items, Mapping):
        return dict(items)
    listed = [items] if isinstance(items, str) or callable(items) else list(items)
    named = {item if isinstance(item, str) else getattr(item, "__name__", type(item).__name__): item for item in listed}
    if len(named) < len(listed):
        raise ValueError("two entries have the same name; pass a dict from names to entries")
    return named


def _bound_cases(family: Any, seeds: range) -> list[Any]:
    boxes = [family(seed, 1)[0].box for seed in seeds]
    policies = [box.layout.uniform_policy() for box in boxes]
    return [(box, policy, upper_occupancy(box, policy, "cvxpy")) for box, policy in zip(boxes, policies, strict=True)]


def benchmark(
    solvers: Sequence[Any] | Mapping[str, Any] = ("newton", "clarabel", "cvxpy", "scs"),
    families: Sequence[Any] | Mapping[str, Any] = tuple(FAMILIES),
    bound_solvers: Sequence[Any] | Mapping[str, Any] = (),
    *,
    problems: int = 10,
    seconds: float = 2.0,
    timeout: float = 60.0,
    seed: int = 0,
    progress: bool = True,
) -> BenchmarkResult:
    """Time each solver on each family, cold on new models and warm along a run, on one thread.

    A solver is a built-in's name, a callable as in `solve`, or an object whose `prepare(problem)` returns such
    a callable for problems on that polytope. A family is a name, a size such as "10x20x4" or "box-10x20x4", or a
    function of (seed, count) that returns consecutive problems. `bound_solvers` are timed on `upper_occupancy`.

    A peer is charged for its own call alone, and "newton" for all of `solve`. A callable is charged for all of its
    call, unless it sets its attribute `own_seconds`.

    Each row takes up to `problems` solves, and starts no more after `seconds`. A solver that raises, crashes
    or needs more than `timeout` seconds for a row gets that as its result.
    """
    named, bounders = _named(solvers), _named(bound_solvers)
    for solver in named.values():
        if not (callable(solver) or hasattr(solver, "prepare")):
            one_of("solver", solver, tuple(CONTENDERS))
    for solver in bounders.values():
        check_bound_solver(solver)
    makers = {name: item if callable(item) else family_named(str(item)) for name, item in _named(families).items()}
    count, first = whole("problems", problems), whole("seed", seed, least=0)
    seeds = range(first, first + count)
    seconds, timeout = real("seconds", seconds, least=0), real("timeout", timeout, above=0)
    cases: dict[tuple[str, str], list[Any]] = {}
    for name, maker in makers.items() if named else ():
        cases[name, "cold"], cases[name, "warm"] = ([maker(each, 1)[0] for each in seeds], maker(first, count + 1))
    # One problem for each path that a solver may have to load: dense, sparse, over a set, and each variant's.
    small = (Family(2, 2, 2), Family(3, 100, 1, {"successors": 1}, episodes=1), Family(2, 2, 2, confidence=True))
    tiny = [family(first, 1)[0] for family in small]
    in_use = {maker.name for maker in makers.values() if isinstance(maker, Variant)}
    tiny += [Variant(name, 2, 2, 2).first(first) for name in sorted(in_use)]
    plans: list[Any] = [(name, measure_solver, solver, tiny, cases) for name, solver in named.items()]
    if bounders:
        tables = {("upper-occupancy", "cold"): _bound_cases(FAMILIES["confidence"], seeds)}
        tiny = _bound_cases(Family(2, 2, 2, confidence=True), seeds[:1])
        plans += [(name, measure_bounds, solver, tiny, tables) for name, solver in bounders.items()]
    rows = []
    with progress_bar(progress, total=sum(len(plan[-1]) for plan in plans), unit="row") as bar:
        for name, measure, solver, warm_up, its_cases in plans:
            worker = _Worker(timeout, measure, solver, warm_up, False, math.inf)
            try:
                for (family, mode), items in its_cases.items():
                    samples, memory = worker.measure(measure, solver, items, mode == "warm", seconds)
                    pairs = (getattr(items[0], "polytope", None) or items[0][0]).layout.available.size
                    rows.append(Row(name, family, mode, pairs, samples, worker.first_seconds, memory))
                    bar.update()
                    if solver == "fatrop":  # in a process that has solved other sizes, it can be four times slower
                        worker.close()
            finally:
                worker.close()
    return BenchmarkResult(rows)
