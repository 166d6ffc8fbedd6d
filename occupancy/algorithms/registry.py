"""The one list of built-in learners, by the names that files, sweeps and the command line give them."""

from typing import Any, NamedTuple

from occupancy.algorithms.ftrl.classics import OREPS, TsallisINF
from occupancy.algorithms.ftrl.composed import FTRL
from occupancy.algorithms.ftrl.ht_ftrl_om import HTFTRLOM
from occupancy.algorithms.ftrl.ht_ftrl_uob import HTFTRLUOB
from occupancy.algorithms.ftrl.uob_reps import UOBREPS
from occupancy.algorithms.optimistic.imed_rl import IMEDRL
from occupancy.algorithms.optimistic.q_learning import QLearning
from occupancy.algorithms.optimistic.ucbvi import UCBVI
from occupancy.algorithms.optimistic.ucrl2 import UCRL2, EpisodicUCRL2
from occupancy.algorithms.posterior.psrl import PSRL, EpisodicPSRL
from occupancy.errors import one_of
from occupancy.estimators.means import MedianOfMeans, TruncatedMean
from occupancy.estimators.p_robust import PRobustMean
from occupancy.mdp.layout import Layout


class Entry(NamedTuple):
    """The classes behind a name: for episodes, for steps without episodes, and of its mean estimator."""

    episodic: Any = None
    continuing: Any = None
    estimator: Any = None
    keeps_budgets: bool = False  # whether it takes a polytope in the place of a model

    def counting(self, unit: str) -> Any:
        """The class that counts "episodes" or "steps", or None."""
        return self.episodic if one_of("unit", unit, ("episodes", "steps")) == "episodes" else self.continuing


LEARNERS = {
    "ht-ftrl-om": Entry(HTFTRLOM, keeps_budgets=True),
    "ht-ftrl-uob": Entry(HTFTRLUOB),
    "ucrl2": Entry(EpisodicUCRL2, UCRL2),
    "heavy-ucrl2": Entry(EpisodicUCRL2, UCRL2, TruncatedMean),
    "p-heavy-ucrl2": Entry(EpisodicUCRL2, UCRL2, PRobustMean),
    "mom-ucrl2": Entry(EpisodicUCRL2, UCRL2, MedianOfMeans),
    "q-learning": Entry(QLearning),
    "heavy-q-learning": Entry(QLearning, estimator=TruncatedMean),
    "p-heavy-q-learning": Entry(QLearning, estimator=PRobustMean),
    "o-reps": Entry(OREPS, keeps_budgets=True),
    "tsallis-inf": Entry(TsallisINF, keeps_budgets=True),
    "uob-reps": Entry(UOBREPS),
    "psrl": Entry(EpisodicPSRL, PSRL),
    "ucbvi": Entry(UCBVI),
    "heavy-ucbvi": Entry(UCBVI, estimator=TruncatedMean),
    "p-heavy-ucbvi": Entry(UCBVI, estimator=PRobustMean),
    "imed-rl": Entry(continuing=IMEDRL),
}
# The only classes that a file can name. FTRL has no entry, since it is built from parts and not from options.
LEARNER_CLASSES: dict[str, Any] = {"FTRL": FTRL} | {
    kind.__name__: kind for entry in LEARNERS.values() for kind in (entry.episodic, entry.continuing) if kind
}


def shape_arguments(layout: Layout) -> dict[str, Any]:
    """The arguments through which a learner may be told a model's shape."""
    return {"layout": layout} | {name: getattr(layout, name) for name in ("n_states", "n_actions", "available")}


def names(unit: str) -> list[str]:
    """The names of the learners that can count "episodes", or "steps"."""
    return [name for name, entry in LEARNERS.items() if entry.counting(unit)]
