"""What a composed learner knows of the transitions: the model, a fixed set, or a set that it learns."""

import itertools
import math
from typing import Any

import numpy as np

from occupancy.algorithms.ftrl.learned_model import LearnedModel
from occupancy.algorithms.state import State
from occupancy.jit import Const, Indices, Struct, Table, Vector, kernel, virtual
from occupancy.mdp.dynamics import row_span
from occupancy.mdp.layout import Layout
from occupancy.planning.occupancy_bounds import Reach, extreme_visits
from occupancy.planning.over_sets import sets_of
from occupancy.planning.row_sets import RowSets
from occupancy.polytope.confidence import TransitionSet
from occupancy.polytope.l1_set import L1Set
from occupancy.solvers.leader_core import LeaderCore


class Uncertainty(Struct):
    """This base class has none: the transitions are known."""

    @virtual
    @kernel
    def bound(self, leader: LeaderCore, states: Const[Indices], actions: Const[Indices], upper: Vector) -> None:
        """Set `upper` to u, the most that the probability of each of a trajectory's pairs can have been."""
        for step in range(len(states)):
            upper[step] = leader.x[states[step], actions[step]]

    @virtual
    @kernel
    def learn(self, leader: LeaderCore, states: Const[Indices], actions: Const[Indices]) -> None:
        """Count a trajectory, and give the leader the new set if there is one."""

    def state(self, leader: LeaderCore) -> State:
        """What a checkpoint holds."""
        yield from ()


class FixedSet(Uncertainty):
    """The transitions lie in a set, over which Comp-UOB finds u."""

    reach: Reach

    def __init__(self, given: TransitionSet) -> None:
        self.reach = Reach(given.layout, sets_of(given))

    @kernel
    def bound(self, leader: LeaderCore, states: Const[Indices], actions: Const[Indices], upper: Vector) -> None:
        extreme_visits(self.reach, leader.policy, states, -1.0, upper)
        for step in range(len(states)):
            upper[step] *= leader.policy[states[step], actions[step]]


class LearnedSet(FixedSet):
    """A set around the empirical model, renewed whenever some pair's visits have doubled."""

    model: LearnedModel
    used: Indices  # the model's entries that belong to available actions, which are the leader's

    def __init__(self, layout: Layout, log_term: float) -> None:
        self.model = model = LearnedModel(layout, log_term)
        lengths = np.diff(model.empirical.row_start)
        self.reach, self.used = model.reach, np.flatnonzero(layout.available.ravel()[: len(lengths)].repeat(lengths))

    def first_set(self) -> TransitionSet:
        """The set before anything is seen, which holds every model."""
        raise NotImplementedError

    @virtual
    def hand_over(self, leader: LeaderCore) -> None:
        """Give the leader this epoch's set."""
        raise NotImplementedError

    @kernel
    def learn(self, leader: LeaderCore, states: Const[Indices], actions: Const[Indices]) -> None:
        if self.model.count(states, actions):
            self.model.start_epoch()
            self.hand_over(leader)

    def state(self, leader: LeaderCore) -> State:
        yield from self.model.state()
        yield lambda: self.hand_over(leader)


class LearnedBox(LearnedSet):
    """Each probability lies within the Bernstein width of Eq. (9) in Chen et al. of its estimate."""

    places: Indices  # of the leader's entries in `reach.sets`, which stores them by columns
    lower: Vector
    upper: Vector

    def __init__(self, layout: Layout, log_term: float) -> None:
        super().__init__(layout, log_term)
        sets, places = self.reach.sets, [np.zeros(0, np.int64)]
        for width, (first, end) in zip(layout.widths, itertools.pairwise(sets.first_column), strict=False):
            places.append(np.add.outer(np.arange(width * layout.n_actions), sets.column_start[first:end]).ravel())
        self.places = np.concatenate(places)[self.used]
        self.lower, self.upper = np.zeros((2, len(self.used)))

    def first_set(self) -> TransitionSet:
        return self.model.confidence_set()

    @kernel
    def hand_over(self, leader: LeaderCore) -> None:
        sets = self.reach.sets  # the very box that u comes from
        for index, place in enumerate(self.places):
            self.lower[index], self.upper[index] = sets.lower[place], min(sets.lower[place] + sets.room[place], 1.0)
        leader.set_box(self.lower, self.upper)


class LearnedBalls(LearnedSet):
    """A row with n visits and w possible successors lies within sqrt(2 w log_term / n) of its estimate, in L1."""

    centre: Vector
    radius: Table

    def __init__(self, layout: Layout, log_term: float) -> None:
        super().__init__(layout, log_term)
        self.reach = Reach(layout, RowSets(layout.table_shapes()))
        self.centre, self.radius = np.zeros(len(self.used)), np.zeros(layout.shape)

    def first_set(self) -> TransitionSet:
        model, layout = self.model, self.model.layout
        return L1Set(model.tables(model.empirical.probability), 2.0, layout.initial, layout.n_actions, layout.available)

    @kernel
    def hand_over(self, leader: LeaderCore) -> None:
        model, sets, offsets = self.model, self.reach.sets, self.reach.offsets
        probability, n_actions = model.empirical.probability, self.radius.shape[1]
        for layer in range(len(offsets) - 2):
            for row in range((offsets[layer + 1] - offsets[layer]) * n_actions):
                state, action = offsets[layer] + row // n_actions, row % n_actions
                begin, end = row_span(model.empirical, layer, state, action)
                radius = min(math.sqrt(2 * (end - begin) * model.log_term / model.frozen_visits[state, action]), 2.0)
                self.radius[state, action] = radius * leader.available[state, action]
                place = sets.first_row[layer] + row
                sets.free[place], sets.spare[place] = radius / 2, 1 - radius / 2
                for column in range(end - begin):
                    sets.room[sets.column_start[sets.first_column[layer] + column] + row] = probability[begin + column]
        for index, entry in enumerate(self.used):
            self.centre[index] = probability[entry]
        leader.set_balls(self.centre, self.radius)


LEARNED_SETS: dict[str, Any] = {"box": LearnedBox, "l1": LearnedBalls}
