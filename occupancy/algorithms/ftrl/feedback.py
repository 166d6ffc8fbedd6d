"""What a composed learner sees of each episode, and when."""

import numpy as np
from numpy.typing import ArrayLike

from occupancy.algorithms.state import Field, State
from occupancy.errors import TooLargeError, whole
from occupancy.jit import Counts, Indices, Struct, Table, inline, virtual
from occupancy.mdp.layout import Layout

WITHHELD = -1  # in the place of the episode in which losses are due, until the user hands them in
MAX_WAITING = 20_000_000


class Feedback(Struct):
    """A ring with a row for each episode whose losses may still be on their way, and a column for each loss.

    A row keeps what the estimator needs of the episode in which it was played.
    """

    delays: Indices  # of episodes 1, 2, ..., over and over
    is_withheld: bool  # the coming episode's losses will be handed in later
    count: int  # of the columns in use, which varies only if episodes last until a goal
    played: Indices
    due: Indices
    pairs: Counts  # s * A + a
    losses: Table
    x: Table
    upper: Table
    centre: Table

    def __init__(self, layout: Layout, delay: ArrayLike, is_full: bool) -> None:
        self.layout, delays = layout, [whole("each delay", each, least=0) for each in np.ravel(delay).tolist()]
        if not delays:
            raise ValueError("delay must be a number of episodes, or a list with one for each episode")
        shape = (max(delays) + 1, int(layout.available.sum()) if is_full else layout.horizon)
        if shape[0] > 1 and shape[0] * shape[1] > MAX_WAITING:
            raise TooLargeError(f"{shape[0] * shape[1]:,} losses could be on their way; the limit is {MAX_WAITING:,}")
        self.delays, self.pairs = np.array(delays, np.int64), np.zeros(shape, np.int64)
        self.played, self.due = np.zeros((2, shape[0]), np.int64)
        self.losses, self.x, self.upper, self.centre = np.zeros((4, *shape))
        self.count = shape[1]
        if is_full:
            self.pairs[:], self.x[:], self.upper[:] = np.flatnonzero(layout.available), 1.0, 1.0

    @virtual
    def widen(self, count: int) -> None:
        """Make room for so many losses, in a ring where none is waiting."""
        self.pairs = np.zeros((1, 2 * count), np.int64)
        self.losses, self.x, self.upper, self.centre = np.zeros((4, 1, 2 * count))

    def state(self) -> State:
        """What a checkpoint holds. Without delays nothing waits."""
        if len(self.due) > 1:
            yield Field("waiting_pairs", self, "pairs", below=self.layout.available.size)
            for name in ("played", "due", "losses", "x", "upper", "centre"):
                yield Field(f"waiting_{name}", self, name)

    def row_awaiting(self, episode: int, episodes: int) -> int:
        """The row of an episode whose losses were withheld."""
        row = whole("episode", episode) % len(self.due)
        if episode > episodes or self.played[row] != episode or self.due[row] != WITHHELD:
            raise ValueError(f"the learner is not waiting for the losses of episode {episode}, counted from 1")
        return row


@inline
def open_row(feedback: Feedback, t: int) -> int:
    """The row for episode t, with the time at which its losses are due."""
    rows = len(feedback.due)
    row = t % rows
    feedback.played[row] = t
    feedback.due[row] = WITHHELD if feedback.is_withheld else t + feedback.delays[(t - 1) % len(feedback.delays)]
    if feedback.due[(t + 1) % rows] == WITHHELD:
        raise ValueError("an episode's losses are later than delay= allows; pass them to receive() first")
    return row
