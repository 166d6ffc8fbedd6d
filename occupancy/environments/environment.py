"""An MDP together with the law of its losses."""

import functools
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from occupancy.environments import bounds
from occupancy.environments.noise import Noise
from occupancy.environments.outcomes import Listing, Outcomes, assemble, listed, restarting, staying
from occupancy.environments.regimes import Regime, Stochastic
from occupancy.environments.simulators import simulator_of
from occupancy.errors import real, whole
from occupancy.fingerprints import fingerprint
from occupancy.jit import Indices, Table, Vector
from occupancy.mdp.inputs import as_array, numbers
from occupancy.mdp.layered import LayeredMDP, layered
from occupancy.mdp.layout import Ids, Layout
from occupancy.mdp.stationary import StationaryMDP, pair_major, stationary
from occupancy.planning.stationary.plans import from_start
from occupancy.planning.stationary_measures import optimal_gains, uniform_gains
from occupancy.planning.within_budgets import BudgetedPlanner
from occupancy.polytope.polytope import Polytope
from occupancy.values import Value, frozen


class Environment(Value):
    """A model, an (S, A) table of mean losses, centred `noise`, and a `regime` that may move the means.

    For a stationary model, `mean_loss` may instead be a table over transitions, shaped like its P. The learner then
    sees the loss of the transition that was drawn. A stationary model may also have a `discount` and a `time_limit`,
    which `unroll` keeps to, and `goal` states, which end an episode: they become absorbing, at no loss.
    """

    how_to_change = "use env.with_regime(regime) or env.with_noise(noise), or make a new Environment(mdp, mean_loss)"

    def __init__(
        self,
        mdp: LayeredMDP | StationaryMDP,
        mean_loss: Any,
        noise: Noise | None = None,
        regime: Regime | None = None,
        *,
        discount: float | None = None,
        goal: Any = None,
        time_limit: int | None = None,
    ) -> None:
        if not isinstance(mdp, LayeredMDP | StationaryMDP):
            raise ValueError(f"expected a LayeredMDP or a StationaryMDP, not {type(mdp).__name__}")
        if any(part is not None for part in (discount, goal, time_limit)):
            stationary(mdp)
        self.discount = None if discount is None else real("discount", discount, least=0, most=1)
        self.time_limit = None if time_limit is None else whole("time_limit", time_limit)
        self.mdp: Any = mdp
        self.outcomes: Outcomes | None = None
        self._set_losses(mean_loss)
        self.goal: Indices | None = None
        self._limited: Polytope | None = None
        self.costs, self.budgets = np.zeros((0, *mdp.layout.shape)), np.zeros(0)
        self.cost_noise: Noise | None = None
        if goal is not None:
            self._end_at(np.flatnonzero(mdp.layout.flags("goal", goal)))
        self._set_law(noise, regime)

    def _set_losses(self, losses: Any) -> None:
        mdp, layout = self.mdp, self.mdp.layout
        if isinstance(mdp, StationaryMDP) and not isinstance(losses, Outcomes) and _is_by_transition(mdp, losses):
            losses = _by_transition(mdp, losses)
        self.outcomes = None
        if isinstance(losses, Outcomes):
            if not np.array_equal(*losses.extremes()):
                self.outcomes = losses
            losses = losses.means()
        self.mean_loss: Table = frozen(layout.table("mean_loss", losses))

    def _end_at(self, goal: Indices) -> None:
        self.goal, listing, n_actions = goal if len(goal) else None, self.listing(), self.mdp.n_actions
        at_goal = np.isin(listing.pair // n_actions, goal)
        old = listing.where(at_goal)
        if old.loss.any() or (old.successor != old.pair // n_actions).any():
            ended = listing.where(~at_goal).joined(staying(np.unique(old.pair), n_actions))
            self.mdp, outcomes = assemble(ended, self.mdp.layout.shape, self.mdp.initial, self.mdp.layout.ids)
            self._set_losses(outcomes)

    def _set_law(self, noise: Noise | None, regime: Regime | None) -> None:
        if isinstance(regime, type) or not (regime is None or hasattr(regime, "bind")):
            raise ValueError(f"regime must be None or a regime such as Phases(), not {regime!r}")
        self.noise, self.regime, layout = _checked_noise(noise), regime or Stochastic(), self.mdp.layout
        if not isinstance(self.regime, Stochastic):
            self._require_episodes()
            layout = layout if self.goal is None else _before_goal(layout, self.goal)
        self.adversary = self.regime.bind(layout, self.mean_loss)

    def _require_episodes(self) -> None:
        if self.goal is None:
            layered(self.mdp)
        elif self.discount is not None and self.discount < 1:
            raise ValueError(
                f"episodes until a goal count the plain total, but the environment has a discount of {self.discount}; "
                "unroll it, or make it without one"
            )

    @property
    def _is_plain(self) -> bool:
        return not self.has_budgets and isinstance(self.regime, Stochastic)

    def _require_plain(self, use: str) -> None:
        if not self._is_plain:
            raise ValueError(f"{use} cannot keep this environment's budgets or regime, which hold until its goal")

    def _draft(self) -> Self:
        """A copy that may be changed until it is sealed."""
        draft, kind = object.__new__(type(self)), type(self)
        for name, item in vars(self).items():
            if name != "_is_sealed" and not isinstance(getattr(kind, name, None), functools.cached_property):
                setattr(draft, name, item)
        return draft

    def with_regime(self, regime: Regime | None) -> Self:
        """The same environment under another regime."""
        draft = self._draft()
        draft._set_law(self.noise, regime)
        return draft.seal()

    def with_noise(self, noise: Noise | None) -> Self:
        """The same environment with another noise."""
        draft = self._draft()
        draft._set_law(noise, self.regime)
        return draft.seal()

    def subject_to(self, costs: ArrayLike, budgets: ArrayLike, noise: Noise | None = None) -> Self:
        """The same environment, in which a policy should keep <costs[k], x> <= budgets[k]. `costs` is (K, S, A).

        Regret is then against the best policy that does, and a run also reports the violation. With a `noise`, the
        learner's `update` gets a fourth argument: the (K, H) noisy costs along the trajectory.
        """
        self._require_episodes()
        if self.has_budgets and fingerprint(noise) != fingerprint(self.cost_noise):
            raise ValueError(f"all budgets share one noise, and that of the earlier ones is {self.cost_noise}")
        draft, polytope, layout = self._draft(), self.polytope.subject_to(costs, budgets), self.mdp.layout
        if len(polytope.budgets):
            BudgetedPlanner(polytope)  # refuses budgets that no policy keeps
            draft._limited, draft.cost_noise = polytope, _checked_noise(noise)
            # As they were given: a polytope does not keep the costs of a budget of inf.
            tables = [layout.table("costs", table) for table in as_array("costs", costs).reshape(-1, *layout.shape)]
            draft.costs = np.array([*self.costs, *tables])
            draft.budgets = np.append(self.budgets, as_array("budgets", budgets))
        return draft.seal()

    @property
    def has_budgets(self) -> bool:
        """Whether it came from `subject_to`."""
        return self._limited is not None

    @functools.cached_property
    def polytope(self) -> Polytope:
        """The occupancies of its policies: within its budgets, or with its discount, or until its goal."""
        if self.discount is not None and self.discount < 1:
            return Polytope(self.mdp, discount=self.discount)
        return self._limited or Polytope(self.mdp, goal=self.goal)

    def unroll(
        self, horizon: int, *, discount: float | None = None, terminal: ArrayLike | None = None, goal: Any = None
    ) -> "Environment":
        """The episodic environment that runs this stationary one for `horizon` steps.

        Step h, counted from 0, has its loss multiplied by discount ** h; by default the discount is the environment's
        own. `terminal` holds a loss for each state, which is paid, discounted too, at the state after the last step.
        The states in `goal` end the episode, as the environment's own do. The noise is not discounted.
        """
        if not isinstance(self.mdp, StationaryMDP):
            raise ValueError(f"this environment already has a horizon, of {self.mdp.horizon}")
        self._require_plain("unroll")
        if self.time_limit is not None and whole("horizon", horizon) > self.time_limit:
            raise ValueError(
                f"the environment ends its episodes after {self.time_limit} steps, so it has no horizon of {horizon}; "
                f"to lift the limit, make it with max_episode_steps={horizon}, or pass env.unwrapped"
            )
        source = self if goal is None else Environment(self.mdp, self.outcomes or self.mean_loss, goal=goal)
        mdp, shape = source.mdp.unroll(horizon), self.mdp.layout.shape
        discount = self.discount if discount is None else real("discount", discount, least=0, most=1)
        weights = (1.0 if discount is None else discount) ** np.arange(mdp.horizon + 1.0)
        means, outcomes = weights[:-1, None, None] * source.mean_loss, source.outcomes
        if terminal is not None or outcomes is not None:
            final = np.zeros(shape[0]) if terminal is None else self._terminal_losses(terminal)
            outcomes = (outcomes or Outcomes.of(source.listing(), shape)).unrolled(weights[:-1], weights[-1] * final)
            means[-1] = outcomes.means(mdp.horizon - 1)
        draft = Environment(mdp, means.reshape(mdp.layout.shape), self.noise)._draft()
        draft.outcomes = outcomes
        return draft.seal()

    def _terminal_losses(self, terminal: ArrayLike) -> Any:
        losses = numbers("terminal", terminal, (self.mdp.n_states,))
        if not np.isfinite(losses).all():
            state = np.isfinite(losses).argmin()
            raise ValueError(f"terminal is {losses[state]} at {self.mdp.layout.place(state)}")
        return losses

    def listing(self) -> Listing:
        """Each outcome of a stationary environment: its pair, successor, probability, and loss before noise."""
        mdp = stationary(self.mdp)
        return listed(mdp, self.mean_loss) if self.outcomes is None else self.outcomes.listing()

    @property
    def ids(self) -> Ids:
        """What the source calls each of `.states` (of one layer, if it was unrolled) and of `.actions`."""
        layout = self.mdp.layout
        n_states = layout.widths[0] if layout.unrolled else layout.n_states
        return layout.ids or Ids(np.arange(n_states), np.arange(layout.n_actions))

    def sigma(self, alpha: float) -> float:
        """An upper bound on (E|loss| ** alpha) ** (1 / alpha), over all pairs and episodes."""
        alpha = real("alpha", alpha, above=1, most=2)
        return float(bounds.largest_moment(self, alpha) ** (1 / alpha))

    @functools.cached_property
    def loss_range(self) -> tuple[float, float]:
        """The lowest and the highest loss before noise, over all transitions and episodes."""
        return bounds.loss_range(self)

    @property
    def continuing(self) -> "Environment":
        """What a run without episodes plays: this environment, starting again wherever it would reach its goal."""
        return self if self.goal is None else self._restarting

    @functools.cached_property
    def _restarting(self) -> "Environment":
        layout = self.mdp.layout
        listing = restarting(self.listing(), layout.flags("goal", self.goal), layout.initial)
        return Environment(*assemble(listing, layout.shape, layout.initial, layout.ids), self.noise)

    @functools.cached_property
    def state_gains(self) -> tuple[Vector, Vector]:
        """The best policy's and the uniform policy's average loss from each state, in a run without episodes."""
        mdp, loss = stationary(self.continuing.mdp), self.continuing.mean_loss
        return frozen(optimal_gains(mdp, loss)), frozen(uniform_gains(mdp, loss))

    @property
    def gains(self) -> tuple[float, float]:
        """The same from the initial distribution."""
        return from_start(self.mdp, self.state_gains[0]), from_start(self.mdp, self.state_gains[1])

    def simulator(self, seed: int = 0, *, information: str = "bandit", comparator: str | None = None) -> Any:
        """A source of episodes, by `play(policy)`, or of steps, by `step(action)`. It draws what `run` would.

        `information` is what `play` shows of the losses, and `comparator` what its `regret` is against, as in `run`.
        """
        return simulator_of(self, seed, information, comparator)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Equal for environments with equal contents, in any process."""
        layout, outcomes = self.mdp.layout, self.outcomes
        if isinstance(self.mdp, LayeredMDP):
            rows = self.mdp.dynamics
            model = [rows.offsets, rows.first_row, rows.row_start, rows.successor, rows.probability]
        else:
            model = [*self.mdp.rows, self.discount, self.goal, self.time_limit]
        if outcomes is not None:
            model += [outcomes.start, outcomes.successor, outcomes.probability, outcomes.loss]
            model += [outcomes.weight, outcomes.terminal]
        if self.has_budgets:
            model += ["budgets", self.costs, self.budgets] + [self.cost_noise] * (self.cost_noise is not None)
        return fingerprint(layout.initial, layout.available, self.mean_loss, self.noise, self.adversary, *model)

    def __repr__(self) -> str:
        notes = {"discount": self.discount, "goal": None if self.goal is None else self.goal.tolist()}
        notes |= {"budgets": self.budgets.tolist(), "cost_noise": self.cost_noise} if self.has_budgets else {}
        more = "".join(f", {name}={value}" for name, value in notes.items() if value is not None)
        return f"Environment({self.mdp}, noise={self.noise}, regime={type(self.regime).__name__}{more})"


def _checked_noise(noise: Noise | None) -> Noise | None:
    if not isinstance(noise, Noise | None):
        raise ValueError(f"noise must be None or a law such as Pareto(1.7, 0.2), not {noise!r}")
    return noise


def _before_goal(layout: Layout, goal: Indices) -> Layout:
    """The layout without the goal's pairs, whose losses of 0 are no part of the range in which a regime moves."""
    others = object.__new__(Layout)
    vars(others).update(vars(layout), available=layout.available & ~layout.flags("goal", goal)[:, None])
    return others


def _is_by_transition(mdp: StationaryMDP, losses: Any) -> bool:
    if isinstance(losses, list | tuple) and any(sparse.issparse(part) for part in losses):
        return True
    array = as_array("mean_loss", losses)
    like_rows = sparse.issparse(array) and array.shape == (mdp.available.size, mdp.n_states) != mdp.layout.shape
    return array.ndim == 3 or like_rows


def _by_transition(mdp: StationaryMDP, losses: Any) -> Outcomes:
    table, listing = pair_major("mean_loss", losses, mdp.axis_order), listed(mdp, np.zeros(mdp.layout.shape))
    if table.shape != (mdp.available.size, mdp.n_states):
        raise ValueError(f"mean_loss has shape {np.shape(losses)}, which is not the shape of P")
    reached = (sparse.csr_array(table) if sparse.issparse(table) else table)[listing.pair, listing.successor]
    return Outcomes.of(listing._replace(loss=np.asarray(reached, np.float64)), mdp.layout.shape)
