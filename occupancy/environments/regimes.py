"""Loss regimes: how the mean loss changes from episode to episode."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from occupancy.errors import real, whole
from occupancy.jit import Const, Counts, Indices, Struct, Table, Vector, kernel, virtual
from occupancy.mdp.inputs import as_array, numbers
from occupancy.mdp.layout import Layout
from occupancy.values import Value, frozen

FOREVER = 2**62
MAX_EPISODE_STEPS = 10_000_000
_TRAJECTORY = ("states", "actions", "losses")


class History(Struct):
    """What an adversary has seen: the number of `episodes`, the last trajectory, and the (S, A) `visits`.

    The trajectory is the first `steps` entries of `states`, `actions` and `losses`: all of them in a layered model.
    """

    episodes: int
    steps: int
    states: Indices
    actions: Indices
    losses: Vector
    visits: Counts

    def __init__(self, layout: Layout) -> None:
        self.steps, (self.states, self.actions) = layout.horizon, np.zeros((2, layout.horizon), np.int64)
        self.losses, self.visits = np.zeros(layout.horizon), np.zeros(layout.shape, np.int64)

    @virtual
    def lengthen(self, steps: int) -> None:
        """Make room for a trajectory of at least so many steps."""
        if steps > MAX_EPISODE_STEPS:
            raise ValueError(
                f"the policy has not reached the goal after {MAX_EPISODE_STEPS:,} steps, which is the limit"
            )
        for name in _TRAJECTORY:
            own = getattr(self, name)
            setattr(self, name, np.pad(own, (0, max(min(2 * steps, MAX_EPISODE_STEPS) - len(own), 0))))

    def trajectory(self) -> tuple[Indices, Indices, Vector]:
        """Views of the last episode's states, actions and losses."""
        states, actions, losses, steps = self.states, self.actions, self.losses, self.steps
        return (states, actions, losses) if steps == len(states) else (states[:steps], actions[:steps], losses[:steps])

    def progress(self) -> dict[str, Any]:
        """What a checkpoint holds."""
        return dict(zip(_TRAJECTORY, self.trajectory(), strict=True), episodes=self.episodes, visits=self.visits)

    def resume(self, progress: dict[str, Any], is_layered: bool) -> None:
        """The inverse of `progress`."""
        if not is_layered:
            self.states, self.actions = np.zeros((2, np.size(progress["states"])), np.int64)
            self.losses = np.zeros(len(self.states))
        self.restore({name: progress[name] for name in ("episodes", "visits", *_TRAJECTORY)})
        self.steps = len(self.states)


class _Unchanging(Value):
    how_to_change = "make a new regime, and an environment with it by env.with_regime(regime)"


class Adversary(_Unchanging, Struct):
    """Chooses each episode's means within [lowest, highest]. It keeps no state apart from the history."""

    lowest: float
    highest: float

    @virtual
    def choose(self, history: History, policy: Const[Table], mean: Table) -> bool:
        """Update `mean` for the coming episode, played with `policy`. Returns whether it changed."""
        raise NotImplementedError(f"{type(self).__name__} has no choose(history, policy, mean)")

    def bind(self, layout: Layout, mean: Table) -> "Adversary":
        """An adversary is its own regime."""
        return self

    def means_in(self, episode: int, mean: Table) -> Table:
        """The means from which it starts if it takes over at this episode, in an environment with that `mean`."""
        return mean


class Timetable(Adversary):
    """Means fixed in advance: table `which[i]` holds until episode `ends[i]`, and then all repeats."""

    tables: Table
    ends: Indices
    which: Indices

    def __init__(self, layout: Layout, tables: Sequence[Table], ends: ArrayLike, which: ArrayLike) -> None:
        self.tables = frozen(np.array(tables).reshape(len(tables), -1))
        self.ends, self.which = np.array(ends, np.int64), np.array(which, np.int64)
        used = self.tables[:, layout.available.ravel()]
        self.lowest, self.highest = used.min(), used.max()

    def means_in(self, episode: int, mean: Table) -> Table:
        return self.tables[self.which[self.ends.searchsorted(episode % self.ends[-1], "right")]].reshape(mean.shape)

    @kernel
    def choose(self, history: History, policy: Const[Table], mean: Table) -> bool:
        episode = history.episodes % self.ends[-1]
        part = np.searchsorted(self.ends, episode, side="right")
        if episode != (self.ends[part - 1] if part else 0):
            return False
        for state in range(mean.shape[0]):
            for action in range(mean.shape[1]):
                mean[state, action] = self.tables[self.which[part], state * mean.shape[1] + action]
        return True


def _extremes(layout: Layout, mean: Table) -> tuple[float, float]:
    used = mean[layout.available]
    return float(used.min()), float(used.max())


def _mirrored(layout: Layout, mean: Table) -> Table:
    """The means turned upside down within their range, so that the best policy becomes the worst."""
    return np.where(layout.available, sum(_extremes(layout, mean)) - mean, 0.0)


@dataclass(unsafe_hash=True)
class Stochastic(_Unchanging):
    """The same means in every episode."""

    def bind(self, layout: Layout, mean: Table) -> Adversary:
        """The adversary that plays this regime on a model with these means."""
        return Timetable(layout, [mean], [FOREVER], [0])


@dataclass(eq=False)
class Corrupted(_Unchanging):
    """The first episodes show `means` until `budget` is spent; by default, the true means mirrored.

    An episode costs the sum over layers of the largest change to a mean.
    """

    budget: float
    means: ArrayLike | None = None

    def __post_init__(self) -> None:
        self.means = None if self.means is None else _copied("means", self.means)

    def bind(self, layout: Layout, mean: Table) -> Adversary:
        """The adversary that plays this regime on a model with these means."""
        budget = real("budget", self.budget, least=0)
        false = _mirrored(layout, mean) if self.means is None else layout.table("means", self.means)
        cost = np.maximum.reduceat(np.abs(false - mean).max(axis=1), layout.offsets[:-1]).sum()
        share, full = math.modf(min(budget / cost, FOREVER / 2)) if cost else (0.0, 0.0)
        tables = [false, mean + share * (false - mean), mean]
        return Timetable(layout, tables, [int(full), int(full) + 1, FOREVER], [0, 1, 2])


@dataclass(eq=False)
class Phases(_Unchanging):
    """Cycles through `means` in phases: the `first` of so many episodes, and each `growth` times as long as the last.

    With `growth=1` all are equally long. By default the environment's means alternate with their mirror image.
    """

    first: int = 100
    growth: float = 1.6
    means: Sequence[ArrayLike] | None = None

    def __post_init__(self) -> None:
        self.means = None if self.means is None else _each_copied(self.means)

    def bind(self, layout: Layout, mean: Table) -> Adversary:
        """The adversary that plays this regime on a model with these means."""
        first, growth = whole("first", self.first, most=10**15), real("growth", self.growth, least=1, most=1e3)
        means = (mean, _mirrored(layout, mean)) if self.means is None else self.means
        tables = [layout.table(f"means[{index}]", table) for index, table in enumerate(means)]
        if growth == 1:
            return Timetable(layout, tables, first * np.arange(1, len(tables) + 1), np.arange(len(tables)))
        real("a growth other than 1", growth, least=1.001)  # or the list of all phases would be too long
        totals = itertools.accumulate(round(first * growth**phase) for phase in itertools.count())
        ends = [*itertools.takewhile(lambda end: end < FOREVER, totals), FOREVER]
        return Timetable(layout, tables, ends, np.arange(len(ends)) % len(tables))


@dataclass(eq=False)
class MeanSequence(_Unchanging):
    """Episode t has the means `means[t]`, an (S, A) table. The sequence repeats when it runs out."""

    means: Sequence[ArrayLike]

    def __post_init__(self) -> None:
        self.means = _each_copied(self.means)

    def bind(self, layout: Layout, mean: Table) -> Adversary:
        """The adversary that plays this regime on a model with these means."""
        return Phases(1, 1, self.means).bind(layout, mean)


def _copied(name: str, table: ArrayLike) -> Table:
    array = as_array(name, table)
    return frozen(numbers(name, array, array.shape))


def _each_copied(means: Sequence[ArrayLike]) -> tuple[Table, ...]:
    if not hasattr(means, "__len__") or len(means) == 0:
        raise ValueError("means must hold at least one table")
    return tuple(_copied(f"means[{index}]", table) for index, table in enumerate(means))


@dataclass(unsafe_hash=True)
class Chaser(_Unchanging):
    """An adaptive adversary that puts the highest mean on each state's likeliest action.

    All other actions get the lowest mean. A deterministic learner, however optimistic, pays the highest
    mean at every step while some fixed policy does not, so its regret is linear (Cover's argument).
    """

    def bind(self, layout: Layout, mean: Table) -> Adversary:
        """The adversary that plays this regime on a model with these means."""
        lowest, highest = _extremes(layout, mean)
        return _Chase(lowest=lowest, highest=highest)


class _Chase(Adversary):
    @kernel
    def choose(self, history: History, policy: Const[Table], mean: Table) -> bool:
        for state in range(len(mean)):
            favourite = 0
            for action in range(mean.shape[1]):
                mean[state, action] = self.lowest
                if policy[state, action] > policy[state, favourite]:
                    favourite = action
            mean[state, favourite] = self.highest
        return True


@dataclass(unsafe_hash=True)
class Adaptive(_Unchanging):
    """Before each episode, `function(history, policy)` returns its means, all within `bounds`."""

    function: Callable[[History, Table], ArrayLike]
    bounds: tuple[float, float]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ValueError(f"function must be callable, not {self.function!r}")
        if np.shape(self.bounds) != (2,):
            raise ValueError(f"bounds must be a pair (lowest, highest), not {self.bounds!r}")
        lowest = real("bounds[0]", self.bounds[0])
        self.bounds = lowest, real("bounds[1]", self.bounds[1], least=lowest)

    def bind(self, layout: Layout, mean: Table) -> Adversary:
        """The adversary that plays this regime on a model with these means."""
        return _Ask(self, layout)


class _Ask(Adversary):
    def __init__(self, regime: Adaptive, layout: Layout) -> None:
        (self.lowest, self.highest), self.function, self.layout = regime.bounds, regime.function, layout

    def choose(self: Any, history: History, policy: Const[Table], mean: Table) -> bool:
        name = f"the adversary's mean in episode {history.episodes + 1}"
        chosen = self.layout.table(name, self.function(history, policy.copy()))
        outside = self.layout.available & ((chosen < self.lowest) | (chosen > self.highest))
        if outside.any():
            state, action = np.argwhere(outside)[0]
            place = self.layout.place(state, action)
            raise ValueError(f"{name} is {chosen[state, action]} at {place}, which is outside its bounds")
        mean[:] = chosen
        return True


Regime = Stochastic | Corrupted | Phases | MeanSequence | Chaser | Adaptive | Adversary
