"""Episodes drawn from environments, and the exact pseudo-regret of the policies that played them."""

import bisect
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from occupancy.environments.outcomes import draw_outcome
from occupancy.environments.regimes import FOREVER, History
from occupancy.environments.stages import Stage, stage_of
from occupancy.errors import one_of
from occupancy.jit import Const, Indices, Struct, Table, Vector, inline, kernel, virtual
from occupancy.jit.direct import call_unchecked
from occupancy.jit.exact import two_sum
from occupancy.jit.lanes import LANES, fma, load, splat, total
from occupancy.jit.stream import Stream, pick, restart
from occupancy.mdp.dynamics import row_span
from occupancy.mdp.layered import checked_policy

_STATE = ("start", "mean", "cost", "cost_age", "past_cost", "paid", "paid_error")
_OF_BUDGETS, _OF_DYNAMIC = ("violation", "excess"), ("best", "uniform_cost", "uniform_paid")


class Simulator(Struct):
    """Plays episodes and keeps the accounts, in the costs that `Stage` defines. Made by `Environment.simulator`.

    Under budgets, `violation` sums over episodes and budgets what the policies' expected costs were above them.
    `excess` holds each budget's own sum, in which an episode below the budget makes up for one above it.
    """

    stage: Stage
    stage_end: int
    history: History
    stream: Stream
    start: int  # the learner's count when the accounts were opened
    mean: Table
    cost: Table
    cost_age: int  # episodes played at `cost`
    past_cost: Table  # the sum over the episodes before those
    scratch_cost: Table
    episode_cost: float
    paid: float
    paid_error: float
    # The dynamic comparator is paid off in each episode. Under the static one these stay 0.
    is_dynamic: bool
    best: float
    uniform_cost: float
    uniform_paid: float
    over: Vector  # for each budget, by how much the coming episode's expected cost exceeds it
    violation: float
    excess: Vector

    def __init__(
        self, environments: Sequence[Any], changes: Sequence[int], seed: int, information: str, comparator: str
    ) -> None:
        first = environments[0]
        self.environments, self.ends, self.stages = environments, (*changes, FOREVER), dict[Any, Stage]()
        self.information = one_of("information", information, ("bandit", "full", "aggregate"))
        self.layout, self.is_dynamic = first.mdp.layout, comparator == "dynamic"
        self.history, self.stream = History(self.layout), Stream(seed)
        self.mean, self.cost, self.past_cost, self.scratch_cost = np.zeros((4, *self.layout.shape))
        self.over, self.excess = np.zeros((2, len(first.budgets)))
        self.shows_costs = first.cost_noise is not None
        self.enter_stage()
        self.stage_end = 0  # so that the first episode opens the accounts

    def _load_stage(self, episode: int) -> None:
        index = bisect.bisect_right(self.ends, episode)
        if (env := self.environments[index]) not in self.stages:
            self.stages[env] = stage_of(env)
        self.stage, self.stage_end = self.stages[env], self.ends[index]

    @virtual
    def enter_stage(self) -> None:
        """Load the environment that the coming episode belongs to."""
        self._load_stage(self.history.episodes)
        self.mean[:] = self.stage.adversary.means_in(self.history.episodes, self.stage.base_mean)

    def play(self, policy: ArrayLike) -> tuple[Any, ...]:
        """Play one episode with an (S, A) policy. Returns the arguments of `learner.update`."""
        call_unchecked(_play, self, checked_policy(self.layout, policy))
        return self._feedback(*self.history.trajectory())

    def _feedback(self, states: Indices, actions: Indices, losses: Vector) -> tuple[Any, ...]:
        """What a learner is shown of the episode that was just drawn."""
        seen: Any = float(losses.sum()) if self.information == "aggregate" else losses.copy()
        if self.information == "full":
            draw_all_losses(self, seen := np.empty(self.layout.shape))
        if not self.shows_costs:
            return states.copy(), actions.copy(), seen
        draw_costs(self, costs := np.empty((len(self.over), len(states))))
        return states.copy(), actions.copy(), seen, costs

    def progress(self) -> dict[str, Any]:
        """All that depends on the episodes played so far."""
        own = {name: getattr(self, name) for name in self._state()}
        return own | self.history.progress() | {"rounds": self.history.episodes}

    def resume(self, progress: dict[str, Any]) -> None:
        """Carry on from the `progress` of another simulator of the same environment."""
        if (was_dynamic := "best" in progress) != self.is_dynamic:
            earlier = "dynamic" if was_dynamic else "static"
            raise ValueError(
                f'the regret so far in this environment is {earlier}; carry on with comparator="{earlier}", '
                "or start a new learner"
            )
        self.restore({name: progress[name] for name in self._state()})
        self.history.resume(progress, self.stage.dynamics.is_layered)
        if self.history.episodes:
            self._load_stage(self.history.episodes - 1)

    def _state(self) -> tuple[str, ...]:
        return _STATE + _OF_BUDGETS * bool(len(self.over)) + _OF_DYNAMIC * self.is_dynamic

    @property
    def regret(self) -> float:
        """The pseudo-regret so far, against the comparator, which keeps any budgets."""
        return regrets(self)[0]


@inline
def _least(stage: Stage, cost: Const[Table], episodes: int) -> float:
    """The least that one policy pays of a `cost` that is summed over so many episodes."""
    return episodes * stage.least_base_cost if stage.is_stochastic else stage.least(cost)


@inline
def set_means(simulator: Simulator, policy: Const[Table]) -> bool:
    """Open an episode, and let the adversary move. Returns whether the means or the transitions changed."""
    is_new_stage = simulator.history.episodes == simulator.stage_end
    if is_new_stage:
        simulator.enter_stage()
    has_changed = simulator.stage.adversary.choose(simulator.history, policy, simulator.mean) | is_new_stage
    if has_changed:
        _take_means(simulator)
    return has_changed


@inline
def measure_budgets(simulator: Simulator, policy: Const[Table]) -> None:
    """Set `over` for the coming episode."""
    if len(simulator.over):
        simulator.stage.measure(policy, simulator.over)


@kernel
def _take_means(simulator: Simulator) -> None:
    stage, cost, past_cost, age = simulator.stage, simulator.cost, simulator.past_cost, simulator.cost_age
    mean, base_mean, base_cost = simulator.mean, stage.base_mean, stage.base_cost
    for pair in range(np.uint64(cost.size)):
        past_cost.flat[pair] += age * cost.flat[pair]
        cost.flat[pair] = base_cost.flat[pair] + (mean.flat[pair] - base_mean.flat[pair])
    simulator.cost_age = 0
    if simulator.is_dynamic:
        simulator.best, simulator.uniform_cost = _least(stage, cost, 1), cost_of_occupancy(stage.uniform_x, cost)


@inline
def _draw_loss(stage: Stage, stream: Stream, mean: Table, layer: int, state: int, action: int) -> tuple[float, int]:
    """A pair's loss. If that depends on the transition, also the successor within its layer, and otherwise -1."""
    loss, successor = mean[state, action], -1
    if len(stage.outcomes.start):
        row = (state - stage.dynamics.offsets[layer]) * mean.shape[1] + action
        drawn, successor = draw_outcome(stage.outcomes, stream, layer, row)
        loss = drawn + (loss - stage.base_mean[state, action])
    return stage.noise.around(stream, loss), successor


@inline
def _draw_trajectory(simulator: Simulator, policy: Const[Table], is_layered: bool) -> None:
    stage, history, stream, mean = simulator.stage, simulator.history, simulator.stream, simulator.mean
    dynamics, horizon = stage.dynamics, len(history.states)
    restart(stream, simulator.start + history.episodes)
    state, step = pick(stream, dynamics.initial), 0
    while step < horizon if is_layered else not stage.is_goal[state]:
        if not is_layered and step == len(history.states):
            history.lengthen(step + 1)
        layer, action = step * is_layered, pick(stream, policy[state])
        history.states[step], history.actions[step] = state, action
        history.losses[step], successor = _draw_loss(stage, stream, mean, layer, state, action)
        if successor < 0:
            begin, end = row_span(dynamics, layer, state, action)
            if end > begin:
                successor = dynamics.successor[begin + pick(stream, dynamics.probability[begin:end])]
        state, step = dynamics.offsets[layer + is_layered] + successor, step + 1
    history.steps = step


@kernel
def roll_out(simulator: Simulator, policy: Const[Table]) -> None:
    """Draw the coming episode's trajectory into the history."""
    if simulator.stage.dynamics.is_layered:  # a constant, so that neither loop has the other's tests
        _draw_trajectory(simulator, policy, True)
    else:
        _draw_trajectory(simulator, policy, False)


@kernel
def draw_all_losses(simulator: Simulator, table: Table) -> None:
    """A loss for every pair that can be played: the trajectory's own, or else a new draw."""
    stage, history, offsets = simulator.stage, simulator.history, simulator.stage.dynamics.offsets
    for layer in range(len(offsets) - 1):
        for state in range(offsets[layer], offsets[layer + 1]):
            for action in range(table.shape[1]):
                loss = 0.0
                if stage.dynamics.available[state, action] and not stage.is_goal[state]:
                    loss = _draw_loss(stage, simulator.stream, simulator.mean, layer, state, action)[0]
                if not np.isfinite(loss):
                    raise ValueError("the environment drew a loss that is not finite")
                table[state, action] = loss
    # A pair's first visit: which visit is the last can depend on its outcome.
    for step in range(history.steps - 1, -1, -1):
        table[history.states[step], history.actions[step]] = history.losses[step]


@kernel
def draw_costs(simulator: Simulator, costs: Table) -> None:
    """Each budget's noisy cost at each step of the trajectory."""
    stage, history = simulator.stage, simulator.history
    for budget in range(len(costs)):
        for step in range(history.steps):
            mean = stage.costs[budget * len(simulator.mean) + history.states[step], history.actions[step]]
            costs[budget, step] = stage.cost_noise.around(simulator.stream, mean)
            if not np.isfinite(costs[budget, step]):
                raise ValueError("the environment drew a cost that is not finite")


@inline
def cost_of_occupancy(x: Const[Table], cost: Table) -> float:
    """<x, cost>"""
    partial, whole_lanes = splat(0.0), cost.size - cost.size % LANES
    for pair in range(0, whole_lanes, LANES):
        partial = fma(load(x, pair), load(cost, pair), partial)
    value = total(partial)
    for pair in range(whole_lanes, cost.size):
        value += x.flat[pair] * cost.flat[pair]
    return value


@inline
def close_episode(simulator: Simulator) -> None:
    """Enter the episode in the history, and `episode_cost` in the accounts."""
    history = simulator.history
    for step in range(history.steps):
        history.visits[history.states[step], history.actions[step]] += 1
    history.episodes += 1
    simulator.cost_age += 1
    simulator.paid, error = two_sum(simulator.paid, simulator.episode_cost - simulator.best)
    simulator.paid_error += error
    simulator.uniform_paid += simulator.uniform_cost - simulator.best
    for budget, over in enumerate(simulator.over):
        simulator.excess[budget] += over
        simulator.violation += max(over, 0.0)


@kernel
def _play(simulator: Simulator, policy: Const[Table]) -> None:
    set_means(simulator, policy)
    simulator.episode_cost = simulator.stage.expected(policy, simulator.cost)
    measure_budgets(simulator, policy)
    roll_out(simulator, policy)
    close_episode(simulator)


@kernel
def regrets(simulator: Simulator) -> tuple[float, float]:
    """The regret so far, and the uniform policy's regret on the same means."""
    if simulator.is_dynamic:
        return simulator.paid + simulator.paid_error, simulator.uniform_paid
    stage, summed, past_cost, cost = simulator.stage, simulator.scratch_cost, simulator.past_cost, simulator.cost
    for pair in range(np.uint64(cost.size)):
        summed.flat[pair] = past_cost.flat[pair] + simulator.cost_age * cost.flat[pair]
    best = _least(stage, summed, simulator.history.episodes)
    return simulator.paid - best + simulator.paid_error, cost_of_occupancy(stage.uniform_x, summed) - best
