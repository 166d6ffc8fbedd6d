"""Fast, exact FTRL over occupancy measures for tabular MDPs with heavy-tailed losses."""

from numba import config as _numba_config

from occupancy.algorithms.adapters import CompiledLearner
from occupancy.algorithms.ftrl.classics import OREPS, TsallisINF
from occupancy.algorithms.ftrl.composed import FTRL
from occupancy.algorithms.ftrl.foresight import Hint, PairRates
from occupancy.algorithms.ftrl.ht_ftrl_om import HTFTRLOM
from occupancy.algorithms.ftrl.ht_ftrl_uob import HTFTRLUOB
from occupancy.algorithms.ftrl.parts import LearningRate, PowerRate
from occupancy.algorithms.ftrl.uob_reps import UOBREPS
from occupancy.algorithms.optimistic.imed_rl import IMEDRL
from occupancy.algorithms.optimistic.q_learning import QLearning
from occupancy.algorithms.optimistic.ucbvi import UCBVI
from occupancy.algorithms.optimistic.ucrl2 import UCRL2, EpisodicUCRL2
from occupancy.algorithms.posterior.psrl import PSRL, EpisodicPSRL
from occupancy.benchmarking.benchmark import benchmark
from occupancy.benchmarking.table import BenchmarkResult
from occupancy.environments.catalogue import make
from occupancy.environments.changing import ChangingEnvironment
from occupancy.environments.environment import Environment
from occupancy.environments.importers.graphs import from_graph, to_graph
from occupancy.environments.importers.gym import from_gymnasium, to_gymnasium
from occupancy.environments.importers.model_files import read_model, write_model
from occupancy.environments.importers.toolboxes import from_mdptoolbox, from_quantecon
from occupancy.environments.noise import Gaussian, Noise, Pareto, Proportional, RareLoss, Stable, StudentT, Weibull
from occupancy.environments.regimes import (
    Adaptive,
    Adversary,
    Chaser,
    Corrupted,
    History,
    MeanSequence,
    Phases,
    Stochastic,
)
from occupancy.errors import SolverError, TooLargeError
from occupancy.estimators.centring import Centring, FixedCentre
from occupancy.estimators.losses import Bonus, ImportanceWeighted, LossEstimator, Skipping, SkippingBonus
from occupancy.estimators.means import EmpiricalMean, MeanEstimator, MedianOfMeans, TruncatedMean
from occupancy.estimators.p_robust import PRobustMean, p_robust_mean
from occupancy.jit import kernel
from occupancy.mdp.layered import LayeredMDP
from occupancy.mdp.layout import Layout
from occupancy.mdp.planning import Plan
from occupancy.mdp.stationary import StationaryMDP
from occupancy.planning.occupancy_bounds import lower_occupancy, upper_occupancy
from occupancy.planning.plan import evaluate, plan, policy_values
from occupancy.planning.stationary_measures import diameter, optimal_gain
from occupancy.planning.value_iteration import OptimisticPlan, extended_value_iteration
from occupancy.plots.policy import plot_policy
from occupancy.plots.regret import plot_regret
from occupancy.polytope.confidence import ConfidenceSet
from occupancy.polytope.entropy import EntropyProblem
from occupancy.polytope.l1_set import L1Set
from occupancy.polytope.polytope import Polytope
from occupancy.polytope.problem import Problem, Solution
from occupancy.regularisers.complement import Complement
from occupancy.regularisers.on_transitions import OnTransitions
from occupancy.regularisers.policy_entropy import PolicyEntropy
from occupancy.regularisers.separable import LogBarrier, Regulariser, Shannon, Term, Tsallis
from occupancy.running.gym_run import gymnasium_layout, run_gymnasium
from occupancy.running.run import run, run_batch
from occupancy.running.theory import gaps, omega, regret_bounds
from occupancy.solvers.gradients import Gradients, gradients
from occupancy.solvers.leader import Leader
from occupancy.solvers.solve import CompiledSolver, solve, solve_batch
from occupancy.storage.result import Result
from occupancy.storage.save_load import load, save
from occupancy.storage.trace import Trace
from occupancy.sweeps.sweep import SweepResult, load_sweep, sweep
from occupancy.verifying.certificate import Certificate, certify
from occupancy.verifying.conformance import check
from occupancy.verifying.replay import Verdict, verify
from occupancy.version import __version__ as __version__

if _numba_config.DISABLE_JIT:
    raise ImportError("NUMBA_DISABLE_JIT is set, but occupancy's kernels run only as compiled code; unset it")

__all__ = [
    "FTRL",
    "HTFTRLOM",
    "HTFTRLUOB",
    "IMEDRL",
    "OREPS",
    "PSRL",
    "UCBVI",
    "UCRL2",
    "UOBREPS",
    "Adaptive",
    "Adversary",
    "BenchmarkResult",
    "Bonus",
    "Centring",
    "Certificate",
    "ChangingEnvironment",
    "Chaser",
    "CompiledLearner",
    "CompiledSolver",
    "Complement",
    "ConfidenceSet",
    "Corrupted",
    "EmpiricalMean",
    "EntropyProblem",
    "Environment",
    "EpisodicPSRL",
    "EpisodicUCRL2",
    "FixedCentre",
    "Gaussian",
    "Gradients",
    "Hint",
    "History",
    "ImportanceWeighted",
    "L1Set",
    "LayeredMDP",
    "Layout",
    "Leader",
    "LearningRate",
    "LogBarrier",
    "LossEstimator",
    "MeanEstimator",
    "MeanSequence",
    "MedianOfMeans",
    "Noise",
    "OnTransitions",
    "OptimisticPlan",
    "PRobustMean",
    "PairRates",
    "Pareto",
    "Phases",
    "Plan",
    "PolicyEntropy",
    "Polytope",
    "PowerRate",
    "Problem",
    "Proportional",
    "QLearning",
    "RareLoss",
    "Regulariser",
    "Result",
    "Shannon",
    "Skipping",
    "SkippingBonus",
    "Solution",
    "SolverError",
    "Stable",
    "StationaryMDP",
    "Stochastic",
    "StudentT",
    "SweepResult",
    "Term",
    "TooLargeError",
    "Trace",
    "TruncatedMean",
    "Tsallis",
    "TsallisINF",
    "Verdict",
    "Weibull",
    "benchmark",
    "certify",
    "check",
    "diameter",
    "evaluate",
    "extended_value_iteration",
    "from_graph",
    "from_gymnasium",
    "from_mdptoolbox",
    "from_quantecon",
    "gaps",
    "gradients",
    "gymnasium_layout",
    "kernel",
    "load",
    "load_sweep",
    "lower_occupancy",
    "make",
    "omega",
    "optimal_gain",
    "p_robust_mean",
    "plan",
    "plot_policy",
    "plot_regret",
    "policy_values",
    "read_model",
    "regret_bounds",
    "run",
    "run_batch",
    "run_gymnasium",
    "save",
    "solve",
    "solve_batch",
    "sweep",
    "to_graph",
    "to_gymnasium",
    "upper_occupancy",
    "verify",
    "write_model",
]
