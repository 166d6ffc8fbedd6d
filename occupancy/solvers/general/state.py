"""What the general solver carries from one iteration to the next, so that it can pause for Ctrl-C."""

from occupancy.jit import Indices, Struct, Table, Vector, kernel, virtual
from occupancy.jit.wide import put, wide_at
from occupancy.solvers.general.classes import Classes
from occupancy.solvers.general.network import Network
from occupancy.solvers.general.response import Response
from occupancy.solvers.general.rows import Rows
from occupancy.solvers.general.step import Step
from occupancy.solvers.pieces import Pieces

MAX_ITERATIONS = 5000


class Point(Struct):
    """A copy of the unknowns."""

    log_mass: Vector
    log_policy: Vector
    value: Table
    gain: Table
    log_scale: Vector
    follows: Indices
    discount: float

    def __init__(self, network: Network) -> None:
        self.allocate({name: getattr(network, name).shape for name in ("value", "gain")})
        self.allocate({name: len(getattr(network, name)) for name in ("log_mass", "log_policy", "log_scale")})
        self.follows = network.follows.copy()


class Driver(Struct):
    """Newton's method with a line search. If that stalls, it starts hot, where all is smooth, and cools in stages."""

    network: Network
    rows: Rows
    pieces: Pieces
    response: Response
    step: Step
    discount: float
    has_goal: bool
    is_hazy: bool  # the stages add an entropy, and do not change the heat
    is_last_path: bool
    path_start: int  # the iterations before this sequence of stages
    eta: float
    tolerance: float
    max_iterations: int
    budget: int  # iterations between two chances for Python to answer Ctrl-C

    base: Point  # where the step starts
    last_stage: Point
    value_trend: Vector  # between the last two stages, per unit of 1 / stage
    gain_trend: Vector
    unit: Vector  # of each state's residue, in the merit
    curve: Vector
    mass_step: Vector
    policy_step: Vector
    value_step: Vector
    gain_step: Vector
    classes: Classes
    has_classes: bool
    factored_node: Indices
    is_evaluated: bool
    is_cold: bool
    is_warm: bool  # this attempt began at an earlier solution
    merit: float
    residual: float
    mass_tolerance: float
    size: float  # of the last step
    factor_drift: float  # the steps taken since the factorisation
    stage: float  # the share of eta that has been taken on
    first_stage: float  # of this sequence
    solved_stage: float  # 0 if there is none
    growth: float
    attempt_iterations: int
    short_steps: int
    least_error: float
    idle_steps: int  # since that last fell by half
    jumps: int  # of the classes' masses, in this stage
    last_jump: float
    iterations: int
    total_iterations: int
    factorisations: int

    def __init__(self, response: Response, step: Step) -> None:
        self.network = network = response.network
        self.rows, self.pieces, self.response, self.step = response.rows, response.pieces, response, step
        self.base, self.last_stage, self.factored_node = Point(network), Point(network), network.node.copy()
        on_states = dict.fromkeys(("unit", "curve", "mass_step", "value_step", "value_trend"), len(network.live))
        on_classes = dict.fromkeys(("gain_step", "gain_trend"), len(network.gain))
        self.allocate(on_states | on_classes | {"policy_step": len(network.used)})
        if len(network.gain) > 1:
            self.has_classes, self.classes = True, Classes(network)
        self.discount = network.discount
        self.max_iterations, self.is_cold = MAX_ITERATIONS, True

    @virtual
    def eliminate_instead(self) -> bool:
        """Replace the iterative linear solver by a direct one, if there is room. Returns whether there was."""
        raise NotImplementedError


@kernel
def copy_point(network: Network, point: Point, is_saving: bool) -> None:
    """Save the unknowns, or restore them."""
    for own, kept in (
        (network.log_mass, point.log_mass),
        (network.log_policy, point.log_policy),
        (network.log_scale, point.log_scale),
    ):
        for at in range(len(own)):
            kept[at] = own[at] = own[at] if is_saving else kept[at]
    for at in range(len(point.follows)):
        point.follows[at] = network.follows[at] = network.follows[at] if is_saving else point.follows[at]
    point.discount = network.discount = network.discount if is_saving else point.discount
    for table, copy in ((network.value, point.value), (network.gain, point.gain)):
        for at in range(len(table)):
            put(copy if is_saving else table, at, wide_at(table if is_saving else copy, at))
