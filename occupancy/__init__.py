"""Fast, exact FTRL over occupancy measures for tabular MDPs with heavy-tailed losses."""

from occupancy.algorithms.ht_ftrl_om import HTFTRLOM
from occupancy.environments.catalogue import make
from occupancy.environments.environment import Environment
from occupancy.environments.gym import from_gymnasium
from occupancy.environments.noise import Gaussian, Noise, Pareto, RareLoss, Stable, StudentT, Weibull
from occupancy.environments.regimes import Adaptive, Chaser, Corrupted, MeanSequence, Phases, Stochastic
from occupancy.errors import SolverError, TooLargeError
from occupancy.experiments.result import Result
from occupancy.experiments.run import run
from occupancy.mdp.layered import LayeredMDP
from occupancy.mdp.layout import Layout
from occupancy.mdp.planning import evaluate, plan
from occupancy.mdp.stationary import StationaryMDP
from occupancy.polytope.polytope import Polytope
from occupancy.polytope.problem import Problem, Solution
from occupancy.polytope.regularisers import Tsallis
from occupancy.solvers.solve import solve
from occupancy.algorithms.ht_ftrl_uob import HTFTRLUOB
from occupancy.polytope.confidence import ConfidenceSet
from occupancy.solvers.occupancy_bounds import lower_occupancy, upper_occupancy
from occupancy.algorithms.means import EmpiricalMean, MeanEstimator, MedianOfMeans, TruncatedMean
from occupancy.algorithms.p_robust import PRobustMean, p_robust_mean
from occupancy.algorithms.psrl import PSRL, EpisodicPSRL
from occupancy.algorithms.q_learning import QLearning
from occupancy.algorithms.ucrl2 import UCRL2, EpisodicUCRL2
from occupancy.environments.changing import ChangingEnvironment
from occupancy.solvers.stationary_measures import diameter, optimal_gain
from occupancy.solvers.value_iteration import extended_value_iteration
from occupancy.experiments.plots import plot_policy, plot_regret
from occupancy.experiments.theory import gaps, omega, regret_bounds
from occupancy.algorithms.classics import OREPS, TsallisINF
from occupancy.algorithms.uob_reps import UOBREPS
from occupancy.algorithms.ftrl import FTRL
from occupancy.algorithms.parts import Bonus, Centring, FixedCentre, ImportanceWeighted, LearningRate, LossEstimator, PowerRate, Skipping, SkippingBonus
from occupancy.polytope.certificate import Certificate, certify
from occupancy.polytope.entropy import EntropyProblem
from occupancy.polytope.regularisers import LogBarrier, Regulariser, Shannon, Term
from occupancy.solvers.solve import CompiledSolver, solve_batch
from occupancy.jit import kernel
from occupancy.version import __version__
from occupancy.algorithms.adapters import CompiledLearner
from occupancy.environments.graphs import from_graph, to_graph
from occupancy.environments.gym import to_gymnasium
from occupancy.environments.noise import Proportional
from occupancy.environments.regimes import Adversary
from occupancy.environments.toolboxes import from_mdptoolbox, from_quantecon
from occupancy.experiments.conformance import check
from occupancy.experiments.gym_run import gymnasium_layout, run_gymnasium
from occupancy.experiments.run import run_batch
from occupancy.experiments.storage import load, save
from occupancy.experiments.trace import Trace, Verdict, verify
from occupancy.experiments.benchmarking.benchmark import benchmark
from occupancy.experiments.sweeps.sweep import load_sweep, sweep
