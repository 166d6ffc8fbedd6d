"""The tolerances and limits of the solvers, each with its reason."""

import math

# ---- Every engine
TOLERANCE = 1e-10  # the estimated relative error of x at which a solve stops; the promise is 1e-9
GRADIENT_TOLERANCE = 1e-8  # the same for a derivative
MAX_ITERATIONS = 5000  # of one solve, unless the user sets a limit
WORK_BETWEEN_SIGNALS = 1e8  # multiplications, about a tenth of a second, after which Python can answer Ctrl-C
LONGEST_REST = 256  # the most solves for which a leader passes over a quick engine that keeps failing

# ---- The pool. Building an engine costs more than a small solve, but idle engines hold memory.
MOST_SHAPES = 16  # of small problems
MOST_KINDS = 2  # of engines, for one large model
SMALL_PAIRS, WIDEST_SHARED = 2000, 24  # up to these, a packed engine serves every dense model of its shape
MOST_SHARED = 20_000  # pairs and entries, for a general engine

# ---- Linear algebra
MAX_FACTOR_ENTRIES = 250_000_000  # 2 GB
MOST_FACTOR_WORK = 3e11  # multiplications; about a minute
FACTOR_ADVANTAGE = 1500  # a factor beats conjugate gradients until its work is so many times the model's entries
FEW_NODES = 1000  # up to here, finding an order is quick even if the factor then proves to be full
PATIENCE_BEFORE_FACTOR, PATIENCE_WITHOUT_FACTOR = 500, 20_000  # iterations in one linear solve
ROUGH_PATIENCE = 200  # far from the solution, a step is not worth more
LEAST_PIVOT = 1e-15  # as a share of its diagonal; anything less is rounding
CANCELLED_PIVOT = 1e-6  # below this share, the row's sum may know the pivot better
ROW_SUM_SIZE, ROW_SUM_DIGITS = (
    1e-3,
    1e-12,
)  # it does if its terms are so small, and have not cancelled further than this
WEAK_LINK = 1e-13  # a plain solve's rounding, which the weakest pivot magnifies
MASS_TOLERANCE, KRYLOV_TOLERANCE = 1e-13, 1e-12  # of iterative solves with a chain, a little above rounding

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
BACKWARD_ERROR = 8  # or the point is optimal for losses that differ by so many roundings
PLAIN_RANGE = 200.0  # a sum of values needs twice the precision once its terms are so many temperatures
REFINEMENTS = 12  # of a linear solve; each gains at least a few digits, or the system is hopeless
TIE_BREAK = 3e-8  # the relative change of x that parts accidental ties, far above the tolerance and far below 1e-5

# ---- Line searches
ARMIJO = 1e-4  # the share of the predicted fall that a step must achieve
HALVINGS, MERIT_HALVINGS = 30, 12  # on the objective, where some step always works, and on the merit, which has jumps
SHORT_STEP, MOST_SHORT_STEPS = 5, 4  # after so many halvings a step may double the merit, so many times in a stage
SAFE_MOVE = 0.2  # if no ln x moves further, the quadratic model holds and the objective need not be evaluated
SETTLED_MOVE = 1e-3  # a state that moves less is left out of the objective, where its rounding would hide lighter ones
STEEPEST_RISE = 0.4  # the share of its value that a rising mass sheds before its logarithm goes on in a line

# ---- Continuation
FIRST_STRIDE, LEAST_STRIDE = 2.0, 1e-3  # in the logarithm of the parameter
EASY_STAGE, HARD_STAGE = 5, 12  # iterations, up to which the stride doubles, and past which it halves
WARM_PATIENCE, STAGE_PATIENCE = 20, 60  # iterations, before a warm start is given up, and before a stride is shortened
FIRST_STAGE_PATIENCE = 300  # since that stage has none to go back to
PATH_PATIENCE = 1000  # iterations on the first of two paths
PLANNED_STATES = 100  # above so many, soft policy iteration starts from a plan; below, that is not worth compiling
MERIT_PATIENCE = 40  # the same, for Newton's method on the masses
FIRST_RESTART = 0.3  # the chance of a restart in the first stage, under which every state is heavy and near
MOST_CLASS_MOVES = 300  # each at most squares a closed class's share, so the range of floats takes far fewer

# ---- Budgets
PRICE_WARM_PATIENCE, PRICE_PATIENCE = 12, 40  # Newton steps on the prices
PRICE_TRIALS, FAILED_TRIALS = 60, 8  # in one line search
WOLFE = 0.4  # the share of its first slope that the dual function may keep at the end of a step
PRICE_STAGE_TOLERANCE = 0.3
ROUGH_TOLERANCE, ROUGH_LOG_SOURCE = 1e-6, -28.0  # the stages see only what is spent, so they leave light states aside
MILD_SHARE = 0.03  # if so much of eta is easy, a cold solve first tries without stages
PRICE_ROUNDING = 2.0**-50  # of a price, and of what is spent
LEAST_MISS = 1e-13  # Levenberg's term stays above the rounding of an effect that should be 0
MET, NEARLY_MET = 5e-14, 1e-9  # a budget's relative miss: that is rounding, and whose dual slope is lost in rounding
SUSPICIOUS_SENSITIVITY = 1e6  # of ln x to ln budget; past it, a linear program checks for an interior
THINNEST_INTERIOR = 1e-11  # of a budget's own size; a linear program cannot tell a thinner one from none
FIRST_PROXIMAL_WEIGHT, LEAST_PROXIMAL_WEIGHT = 1e-2, 1e-5  # of the policy's temperature; a lower one drifts faster
PROXIMAL_TOLERANCE, PROXIMAL_STEPS = 2e-12, 3000  # the weight times the last move, which is the error in the slopes
LEAST_CENTRE = -700.0  # of a proximal term: an x that wants to rise from there must show it
