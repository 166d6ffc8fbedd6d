"""A regulariser's summands, as kernels evaluate them."""

import functools
import math

import numpy as np

from occupancy.jit import Const, Indices, Struct, Table, Vector, inline, kernel, virtual
from occupancy.regularisers.separable import Piece, Regulariser

TARGETS = ("pairs", "complement", "policy", "transitions")
PAIRS, COMPLEMENT, POLICY, TRANSITIONS = range(4)
_POWER, _ENTROPY, _USERS = range(3)

# The slope, its derivative in ln x, and minus the derivative of that. The last over the bend is the "curve":
# 0 for the entropy, 1 - 1 / alpha for Tsallis's function, and 1 for the log-barrier.
Derivatives = tuple[float, float, float]


class _Functions(Struct):
    """The end of a chain of users' functions."""

    @virtual
    def slope(self, index: int, log_x: float) -> float:
        raise NotImplementedError

    @virtual
    def bend(self, index: int, log_x: float) -> float:
        raise NotImplementedError


class _Chain(_Functions):
    first: Regulariser
    rest: _Functions

    @kernel
    def slope(self, index: int, log_x: float) -> float:
        return self.rest.slope(index - 1, log_x) if index else self.first.slope(log_x)

    @kernel
    def bend(self, index: int, log_x: float) -> float:
        return self.rest.bend(index - 1, log_x) if index else self.first.bend(log_x)


class Pieces(Struct):
    """Sorted by target. A piece's factor at a pair is weight[piece, pair] * scale."""

    first: Indices  # of each target
    kind: Indices
    curve: Vector  # of a power
    functions: _Functions
    given_weight: Table
    weight: Table  # divided by each pair's rate
    has_rates: bool = True  # else the given weights serve
    is_homogeneous: bool  # `PolicyEntropy` is all that there is
    scale: float  # 1 / eta

    def __init__(self, pieces: list[Piece], shape: tuple[int, int]) -> None:
        pieces = sorted(pieces, key=lambda piece: TARGETS.index(piece.target))
        self.first = np.searchsorted([TARGETS.index(piece.target) for piece in pieces], range(len(TARGETS) + 1))
        self.kind, self.curve = np.full(len(pieces), _ENTROPY), np.zeros(len(pieces))
        self.given_weight, self.functions = np.empty((len(pieces), math.prod(shape))), _Functions()
        for index, (target, function, weight) in enumerate(pieces):
            self.given_weight[index] = np.ravel(weight)
            if target == "policy":
                continue
            if not (terms := function.built_in_terms()):
                self.kind[index], self.curve[index] = _USERS, _steepest_curve(function)
            elif terms[0].kind != "entropy":
                self.kind[index], self.curve[index] = _POWER, 1 / function.power_law
                self.given_weight[index] *= terms[0].power or 1.0
        for piece in reversed(pieces if _USERS in self.kind else []):
            self.functions = _Chain(first=piece.function, rest=self.functions)
        self.is_homogeneous = not any(map(self.has, (PAIRS, COMPLEMENT, TRANSITIONS)))
        self.weight = self.given_weight.copy()

    def has(self, target: int) -> bool:
        """Whether some piece has this target."""
        return bool(self.first[target + 1] > self.first[target])

    def are_entropies(self, first: int, last: int) -> bool:
        """Whether all the pieces with these targets are."""
        return bool((self.kind[self.first[first] : self.first[last + 1]] == _ENTROPY).all())


def _steepest_curve(function: Regulariser) -> float:
    bends = [function.bend(log_x) for log_x in (0.0, -10.0, -30.0)]
    if not all(0 < bend < math.inf for bend in bends) or not math.isfinite(function.slope(0.0)):
        raise ValueError(f"{function!r} must have a finite slope and a positive bend")
    return max(math.log(bends[1] / bends[0]) / 10, math.log(bends[2] / bends[1]) / 20, 0.0)


@inline
def derivatives(pieces: Pieces, target: int, pair: int, log_x: float) -> Derivatives:
    """Of the sum of the pieces with this target."""
    slope = bend = bend_decay = 0.0
    weights = pieces.weight if pieces.has_rates else pieces.given_weight
    for piece in range(np.uint64(pieces.first[target]), np.uint64(pieces.first[target + 1])):
        weight = weights[piece, np.uint64(pair)] * pieces.scale
        if weight > 0:
            own_slope, own_bend, curve = _of_piece(pieces, piece, log_x)
            slope = slope + weight * own_slope
            bend = bend + weight * own_bend
            bend_decay = bend_decay + weight * own_bend * curve
    return slope, bend, bend_decay


@inline
def _of_piece(pieces: Pieces, piece: int, log_x: float) -> tuple[float, float, float]:
    """Its slope, bend and curve, without its weight."""
    if pieces.kind[piece] == _ENTROPY:
        return log_x + 1, 1.0, 0.0
    if pieces.kind[piece] == _USERS:
        return _ask_user(pieces, piece, log_x)
    slope = -math.exp(-pieces.curve[piece] * log_x)
    return slope, -pieces.curve[piece] * slope, pieces.curve[piece]


@kernel
def chord_slope(pieces: Pieces, target: int, pair: int, log_x: float, log_y: float) -> float:
    """The mean slope of those pieces between two points.

    It is exact for a built-in function. A user's counts as a power, over stretches that double from the higher point.
    """
    top, depth, total = max(log_x, log_y), min(max(abs(log_x - log_y), 1e-100), 1e100), 0.0
    for piece in range(pieces.first[target], pieces.first[target + 1]):
        weight, done = pieces.weight[piece, pair] * pieces.scale, 0.0
        while weight > 0 and done < depth:
            stretch = min(depth - done, done + 1 if pieces.kind[piece] == _USERS else np.inf)
            slope, bend, curve = _of_piece(pieces, piece, top - done)
            span = _span(stretch, 1.0)
            bent = (span - _span(stretch, 1 - curve)) / curve if curve else stretch * math.exp(-stretch) - span
            total += weight * math.exp(-done) * (slope * span + bend * bent)
            done = done + stretch if math.exp(-done) and done + stretch < depth else np.inf
    return total / _span(depth, 1.0)


@inline
def _span(stretch: float, power: float) -> float:
    """The integral of exp(-power t) from 0 to `stretch`."""
    return -math.expm1(-power * stretch) / power if power else stretch


@kernel
def _ask_user(pieces: Pieces, piece: int, log_x: float) -> Derivatives:
    if log_x * pieces.curve[piece] < -690:  # where plain Python would raise OverflowError
        return -np.inf, np.inf, 0.0
    bend = pieces.functions.bend(piece, log_x)
    curve = math.log(bend / pieces.functions.bend(piece, log_x + 0.01)) / 0.01
    return pieces.functions.slope(piece, log_x), bend, curve if abs(curve) > 1e-6 else 0.0


@kernel
def divide_weights(pieces: Pieces, rates: Const[Table]) -> None:
    """Give each pair a rate of its own."""
    for piece in range(len(pieces.weight)):
        for pair in range(rates.size):
            pieces.weight[piece, pair] = pieces.given_weight[piece, pair] / rates.flat[pair]


@functools.lru_cache(maxsize=1)
def is_homogeneous(regulariser: Regulariser) -> bool:
    """Whether `PolicyEntropy` is all that there is, so that no value depends on a mass."""
    return all(piece.target == "policy" for piece in regulariser.pieces())
