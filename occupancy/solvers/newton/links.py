"""From all the slacks to x at once, for regularisers that are not a single power."""

import functools
import math

import numpy as np

from occupancy.jit import Vector, kernel
from occupancy.jit.lanes import LANES, exp2, fma, if_less, larger, largest, load, log2, magnitude, splat, store, total
from occupancy.regularisers.link import NO_MASS, Link, elasticity_at, log_x_at
from occupancy.regularisers.separable import Regulariser

_BITS = 1 / math.log(2)


class OwnLink(Link):
    """For a user's regulariser, which is asked one pair at a time."""

    @kernel
    def invert(self, slack: Vector, log_x: Vector, bits: Vector, elasticity: Vector) -> None:
        for pair in range(len(slack)):
            own = log_x_at(self, slack[pair])
            bits[pair] = max(own * _BITS, NO_MASS)
            elasticity[pair] = elasticity_at(self, own, slack[pair]) if own > -np.inf else 0.0


class SumLink(Link):
    """slack - 1 = the sum of coefficient * (x ** -curve - 1), less entropy * ln x. That is convex in ln x."""

    coefficient: Vector
    curve: Vector
    entropy: float

    def __init__(self, regulariser: Regulariser) -> None:
        super().__init__(regulariser)
        terms = regulariser.terms()
        powers = [term for term in terms if term.kind != "entropy"]
        self.entropy = self.gain * sum(term.weight for term in terms if term.kind == "entropy")
        self.coefficient = self.gain * np.array([term.weight * (term.power or 1.0) for term in powers], float)
        self.curve = 1 - np.array([term.power for term in powers], float)

    @kernel
    def invert(self, slack: Vector, log_x: Vector, bits: Vector, elasticity: Vector) -> None:
        coefficients, curves, entropy, total_coefficient = self.coefficient, self.curve, self.entropy, 0.0
        for coefficient in coefficients:
            total_coefficient += coefficient
        for pair in range(0, len(slack), LANES):
            own = load(slack, pair)
            excess = if_less(own, np.inf, larger(own - 1.0, 0.0), 0.0)
            point, bend = load(log_x, pair), splat(1.0)
            for _ in range(100):
                surplus, bend, bend_decay = point * -entropy - excess - total_coefficient, splat(entropy), splat(0.0)
                for term in range(len(coefficients)):
                    power = exp2(point * (-curves[term] * _BITS), 0.0) * coefficients[term]
                    surplus, bend = surplus + power, fma(power, curves[term], bend)
                    bend_decay = fma(power, curves[term] * curves[term], bend_decay)
                inverse = 1.0 / bend
                step, curve = surplus * inverse, bend_decay * inverse
                size = largest(magnitude(step))
                if size < 0.3:
                    point += fma(step * step, curve * 0.5, step)
                    if size < 2e-5:
                        bend -= bend_decay * step
                        break
                    continue
                # Newton's step lands below the root, and so does the root of any one term. Take the highest.
                point = if_less(bend, np.inf, point + step, -1e300)
                if entropy > 0:
                    point = larger(excess / -entropy, point)
                for term in range(len(coefficients)):
                    point = larger(log2(excess / coefficients[term] + 1.0) / (-curves[term] * _BITS), point)
                if largest(magnitude(step) / (1.0 - point)) < 1e-15:
                    break
            store(log_x, pair, point)
            point, ratio = point * _BITS, own / bend
            if largest(1.0 - own) > 0:  # above x = 1, where no optimum lies
                point, ratio = if_less(own, 1.0, 0.0 - log2(own), point), if_less(own, 1.0, 1.0, ratio)
            store(bits, pair, if_less(own, np.inf, point, NO_MASS))
            store(elasticity, pair, if_less(own, np.inf, ratio, 0.0))


@kernel
def sum_penalty(link: SumLink, slack: Vector, log_x: Vector) -> float:
    """The regulariser's value at the `log_x` that `invert` left."""
    sums = splat(0.0)
    for pair in range(0, len(slack), LANES):
        point = load(log_x, pair)
        value = exp2(point * _BITS, 0.0) * point * link.entropy
        for term in range(len(link.coefficient)):
            power = 1 - link.curve[term]
            value -= (exp2(point * (power * _BITS), 0.0) / power if power else point) * link.coefficient[term]
        sums += if_less(load(slack, pair), np.inf, value, 0.0)
    return total(sums) / link.gain


@functools.lru_cache(maxsize=32)
def link_of(regulariser: Regulariser) -> Link:
    """Links hold no state, so solvers can share one."""
    if regulariser.power_law:
        return Link(regulariser)
    return SumLink(regulariser) if regulariser.built_in_terms() else OwnLink(regulariser)
