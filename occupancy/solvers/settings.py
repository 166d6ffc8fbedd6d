"""The tolerances and limits of the solvers, each with its reason."""

import math

# ---- Every engine
TOLERANCE = 1e-10  # the estimated relative error of x at which a solve stops; the promise is 1e-9
GRADIENT_TOLERANCE = 1e-8  # the same for a derivative
MAX_ITERATIONS = 5000  # of one solve, unless the user sets a limit
WORK_BETWEEN_SIGNALS = 1e8  # multiplications, about a tenth of a second, after which Python can answer Ctrl-C
LONGEST_REST = 256  # the most solves for which a leader passes over a quick engine that keeps failing
SUM_ROUNDING = 1e-13  # of a long sum, beside the sum of its terms' sizes
MOST_ROUNDS = 400  # of a small inner iteration, which takes a few unless its numbers overflow

# ---- Derivatives
CANCELLED_GRADIENT = 1e-3  # a change of x that cancels further is judged against this share of its terms
ON_BOUND = 1e-9  # a probability so near to its bound is on it, as far as a solution can tell
MOST_DENSE = 50_000_000  # entries of the dense tables of a derivative

# ---- Forcing terms: the share of its imbalance that an iterative linear solve may leave
LOOSEST_FORCING, TIGHTEST_FORCING = 0.1, 1e-4  # in a Newton step, which gains no more than its own square
TRUE_FORCING = 1e-3  # where a step or a price's effect must count as an exact one
EFFECT_FORCING, GRADIENT_FORCING, EXACT_FORCING = (
    1e-6,
    1e-11,
    1e-12,
)  # of prices; of derivatives, refined or not
FRESH_DRIFT = 1e-3  # a factor counts as new until some ln x has moved so far

# ---- Newton on the dual
DUAL_PATIENCE = 150  # iterations; long horizons take some tens
DUAL_ROUNDING = 5e4  # roundings of the slack, times their effect on x, before it is rebuilt; that is 1e-11 in x
DUAL_WEIGHT_BITS = 1800.0  # the range of the Hessian's weights, which sets the source of mass
HANDOVER, HANDOVER_FALL = 0.5, 8  # the mismatch in bits at which polishing begins, and its fall if that fails
# The factors by which a state's least slack may change in a step. Over a long horizon the first mismatches are
# hundreds of bits, and a step that answered them in full would turn the whole policy around.
LEVEL_FLOOR, LEVEL_CEILING = 0.6, 4.0
HEAVY_FLOOR = 0.9  # for states that are too heavy already; on rainy Taxi at H = 1,000 it halves the steps
SHORTEST_STEP, SEARCH_FORCING = 1e-4, 0.15  # in the search, where the next method is quicker than a shorter step
LOCAL_GAIN = 0.125  # the share of the merit that a step without a factor must reach to be repeated
LOCAL_RANGE = 8.0  # the mismatch in bits past which it must reach that share even to be kept
POLISH_FORCING = 1e-6  # the tightest; a looser one would often leave a last step to take
POLISH_RANGE, SWEEP_RANGE = 1.2, 8.0  # relative imbalances, past which the flows are too far from linear
LONGEST_POLISH, MOST_SLACK_SHARE = 2.5, 0.75  # a step that moves an ln x or a slack further is taken back
SLOWEST_CONTRACTION = 0.25  # that is still worth an old factor
SERIES_STEP = 1e-3  # its fifth power is below rounding, so x follows by a series
SLACK_ROUNDING, LOG_X_RANGE = 8 * 2.0**-52, 500  # an imbalance inherits that rounding, times the size of an ln x

# ---- Primal-dual Newton
PRIMAL_DUAL_PATIENCE = 40  # iterations; it converges in under twenty or not at all
PRIMAL_DUAL_ROUNDING = 1e5  # like `DUAL_ROUNDING`
PRIMAL_DUAL_SOURCE, PRIMAL_DUAL_LEAST_MASS = 1e-60, 1e-120  # the first in units; a lighter state ends its try
MOST_MAGNIFIED = 3e4  # past that, the rounding of a flow, a slope or a budget could show in the ninth digit
FIRST_DEPTH, DEPTH_STEP, DEPTH_FORCING = (
    10.0,
    1e-2,
    0.3,
)  # that is guessed, then measured roughly
DRIFT_PER_COST = 0.015  # of ln x, for each iteration that a new factor would cost
SERIES_GROWTH = 0.02  # below it, a power's logarithm is taken from its series
PRIMAL_DUAL_RISE = 0.2  # like `STEEPEST_RISE`, but without a line search to catch it
MOST_GAIN = 1.0  # bits by which an x may pass its state's mass
FAR_STEP = 0.05  # after a longer step, the policy is a better guide to the masses than the step is

# ---- The pool. Building an engine costs more than a small solve, but idle engines hold memory.
MOST_SHAPES = 16  # of small problems
MOST_KINDS = 2  # of engines, for one large model
SMALL_PAIRS, WIDEST_SHARED = 2000, 24  # up to these, a packed engine serves every dense model of its shape
MOST_SHARED = 20_000  # pairs and entries, for a general engine

# ---- Linear algebra
MAX_FACTOR_ENTRIES = 250_000_000  # 2 GB
MOST_FACTOR_WORK = 3e11  # multiplications; about a minute
DENSE_ADVANTAGE = 8  # dense blocks win until they hold so many times the entries of compressed rows
NARROW, NARROW_WITH_CYCLES = 12, 64  # in a small model, up to these widths they always win
GATHER_COST = 3  # in loads of consecutive numbers
CACHED_PAIRS = 200_000  # above so many, memory sets the pace, and a sweep works out again what it would have kept
TYPICAL_ITERATIONS = 20  # of conjugate gradients, to judge how long a step takes
FACTOR_ADVANTAGE = 1500  # a factor beats conjugate gradients until its work is so many times the model's entries
FEW_NODES = 1000  # up to here, finding an order is quick even if the factor then proves to be full
PATIENCE_BEFORE_FACTOR, PATIENCE_WITHOUT_FACTOR = 500, 20_000  # iterations in one linear solve
ROUGH_PATIENCE = 200  # far from the solution, a step is not worth more
LEAST_PIVOT = 1e-15  # as a share of its diagonal; anything less is rounding
CANCELLED_PIVOT = 1e-6  # below this share, the row's sum may know the pivot better
ROW_SUM_SIZE, ROW_SUM_DIGITS = 1e-3, 1e-12  # it does if its terms are so small, and have cancelled no further
WEAK_LINK = 1e-13  # a plain solve's rounding, which the weakest pivot magnifies
MASS_TOLERANCE, KRYLOV_TOLERANCE = 1e-13, 1e-12  # of masses that are found by iterating, a little above rounding

# ---- The range of the general engines
LOG_SOURCE = -335 * math.log(10)  # the last source of mass, too small to show in an entry above 1e-300
LOG_SOURCE_OVER_SETS = math.log(1e-307)  # there a row's probabilities must be able to match it
LOG_WEIGHT_RANGE = 1700 * math.log(2)  # of the Hessian's weights; under a steep regulariser this raises the source
SOURCE_MARGIN = 1e15  # a mass must then be so many times the source, or the solve is refused
UNDERFLOW = 1e-303  # a mass below this is reported as 0
LOG_NEGLIGIBLE = -10.0  # a flow so far below the source changes no mass
MOST_MASS = 1e305  # in units; a policy that never arrives stops here, short of inf
LONGEST_WALK = 1e13  # steps to the goal; past this, twice the precision no longer resolves one step's loss

# ---- The general engines' test for stopping
STAGE_TOLERANCE = 0.05  # a stage only has to start the next one
NEAR_ROUNDING = 1e-4  # below this error, steps that gain nothing may have reached the rounding of the input
ROUNDING_MARGIN = 20  # the error may then be so many times that rounding's effect; the promise allows 100
PLAIN_RANGE = 200.0  # a sum of values needs twice the precision once its terms are so many temperatures
WIDE_RANGE = 1e10  # temperatures; the effect of a coarser rounding is lost in noise, which would excuse any error
REFINEMENTS = 12  # of a linear solve; each gains at least a few digits, or the system is hopeless
FAR_VALUES = 1e4  # a step is refined if the values moved so many times as far as x, or by its square
RESPONSE_TOLERANCE = 1e-7  # of a state's policy; one more Newton step then squares that
ROUGH_RESPONSE, ROUGH_STEPS = 1e-3, 6  # the same at most, in a stage's first steps
NOISY_MERIT = 1e-6  # below it, and near rounding, a merit that does not fall may be noise

# ---- Ties over a set
ROW_ROUNDING = 2.0**-50  # what is left of a row's mass after rounding
FOLLOWING_STIFFNESS = 1e6  # a tied state so much stiffer than its group takes its value, though the merit then jumps
TIE_BREAK = 3e-8  # the relative change of x that parts accidental ties, far above the tolerance and far below 1e-5

# ---- Line searches
ARMIJO = 1e-4  # the share of the predicted fall that a step must achieve
HALVINGS, MERIT_HALVINGS = 30, 12  # on the objective, where some step always works, and on the merit, which has jumps
UPHILL_HALVINGS, MOST_UPHILL_STEPS = 5, 4  # after so many halvings a step may go uphill, so many times in a stage
MOST_RISE = 10.0  # of the merit, in such a step
SAFE_MOVE = 0.2  # if no ln x moves further, the quadratic model holds and the objective need not be evaluated
SETTLED_MOVE = 1e-3  # a pair that moves less is left out of the objective, where its rounding would hide lighter ones
STEEPEST_RISE = 0.4  # the share of its value that a rising mass sheds before its logarithm goes on in a line

# ---- Continuation
FIRST_STRIDE, LEAST_STRIDE = 2.0, 1e-3  # in the logarithm of the parameter
EASY_STAGE, HARD_STAGE = 5, 12  # iterations, up to which the stride doubles, and past which it halves
WARM_PATIENCE, STAGE_PATIENCE = 20, 60  # iterations, before a warm start is given up, and before a stride is shortened
CREEPING = 0.2  # a step of soft policy iteration whose size is so near to 1 costs no patience
FIRST_STAGE_PATIENCE = 300  # since that stage has none to go back to
PATH_PATIENCE = 1000  # iterations on the first of two paths
PLANNED_STATES = 100  # above so many, soft policy iteration starts from a plan; below, that is not worth compiling
MERIT_PATIENCE = 40  # the same, for Newton's method on the masses
LONGEST_DIRECT_STEP, LONGEST_STAGE_STEP = 1e4, 100.0  # in ln x; there a shorter stride is quicker than a line search
FIRST_SOURCE = 0.3  # of each layer in the first stage, and with cycles the chance of a restart; none is light or far
MOST_CLASS_MOVES = 300  # each at most squares a closed class's share, so the range of floats takes far fewer

# ---- Budgets
PRICE_WARM_PATIENCE, PRICE_PATIENCE = 12, 40  # Newton steps on the prices
PRICE_TRIALS, FAILED_TRIALS = 60, 8  # in one line search
WOLFE = 0.4  # the share of its first slope that the dual function may keep at the end of a step
PRICE_STAGE_TOLERANCE = 0.3  # in ln x, as a stage only has to start the next one
STAGE_MISS = 0.01  # of a budget, at the end of a stage; a damped step is short however far off the prices are
SHORT_STRIDE = 1.2  # a stage that raises eta by less is tried, however long its first step
ROUGH_TOLERANCE, ROUGH_LOG_SOURCE = 1e-6, -28.0  # the stages see only what is spent, so they leave light states aside
MILD_SHARE = 0.03  # if so much of eta is easy, a cold solve first tries without stages
PRICE_ROUNDING = 2.0**-50  # of a price, and of what is spent
LEAST_PRICE_PIVOT = 1e-14  # lets two budgets have the same costs
LEAST_RADIUS = 10.0  # over eta: the change of a loss that a price without effect may always make
NEAR_MISS = 1e-3  # below it the inner solves are tightened, and a step that gains nothing may be rounding
LIGHT_ENTRY = 100.0  # how much further a light q may move than its x
LEAST_MISS = 1e-13  # Levenberg's term stays above the rounding of an effect that should be 0
MET, NEARLY_MET = 5e-14, 1e-9  # a budget's relative miss: that is rounding, and whose dual slope is lost in rounding
SUSPICIOUS_SENSITIVITY = 1e6  # of ln x to ln budget; past it, a linear program checks for an interior
THINNEST_INTERIOR = 1e-11  # of a budget's own size; a linear program cannot tell a thinner one from none
PATIENCE_BEFORE_PROXIMAL = 200  # steps on the prices; a path that takes more is following a kink
FIRST_PROXIMAL_WEIGHT, LEAST_PROXIMAL_WEIGHT = 1e-2, 1e-5  # of the policy's temperature; a lower one drifts faster
PROXIMAL_TOLERANCE, PROXIMAL_STEPS = 2e-12, 3000  # the weight times the last move, which is the error in the slopes
LEAST_CENTRE = -700.0  # of a proximal term: an x that wants to rise from there must show it
