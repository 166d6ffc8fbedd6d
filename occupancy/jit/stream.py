"""Random numbers for kernels. Each (seed, key) has its own stream, so no run depends on how it is split."""

import math

import numpy as np

from occupancy.errors import whole
from occupancy.jit.arrays import Const, Vector
from occupancy.jit.kernels import inline
from occupancy.jit.structs import Struct


class Stream(Struct):
    """SplitMix64 (Steele, Lea and Flood), restarted from a hash of the seed and a key."""

    seed: int
    counter: int

    def __init__(self, seed: int, purpose: int = 0) -> None:
        """Streams with the same seed and different purposes are independent."""
        entropy = np.random.SeedSequence(whole("seed", seed, least=0, most=2**128), spawn_key=(purpose,))
        self.seed = int(entropy.generate_state(1, np.uint64).view(np.int64)[0])


@inline
def _mix(number: int) -> int:
    bits = np.uint64(number)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(bits ^ (bits >> np.uint64(31)))  # type: ignore[return-value]


@inline
def restart(stream: Stream, key: int) -> None:
    """Move to the start of the stream for `key`, such as an episode's number."""
    stream.counter = _mix(stream.seed ^ _mix(key))


@inline
def uniform(stream: Stream) -> float:
    """A draw from (0, 1), never either end."""
    counter = np.uint64(stream.counter) + np.uint64(0x9E3779B97F4A7C15)
    stream.counter = np.int64(counter)  # type: ignore[assignment]
    return (((_mix(stream.counter) >> 12) & (2**52 - 1)) + 0.5) * 2.0**-52


@inline
def normal(stream: Stream) -> float:
    """A standard normal draw."""
    return math.sqrt(-2 * math.log(uniform(stream))) * math.cos(2 * math.pi * uniform(stream))


@inline
def index_at(probabilities: Const[Vector], draw: float) -> int:
    """The index in whose share of (0, 1) `draw` falls. Its probability is positive even if they sum short."""
    chosen = 0
    for index in range(len(probabilities)):
        if probabilities[index] > 0:
            chosen = index
            draw -= probabilities[index]
            if draw < 0:
                break
    return chosen


@inline
def pick(stream: Stream, probabilities: Const[Vector]) -> int:
    """An index drawn with the given probabilities."""
    return index_at(probabilities, uniform(stream))


@inline
def log_gamma_draw(stream: Stream, shape: float) -> float:
    """The logarithm of a Gamma(shape, 1) draw, finite where the draw itself would underflow."""
    boost = 0.0
    if shape < 1:
        boost = math.log(uniform(stream)) / shape
        shape += 1
    base = shape - 1 / 3
    while True:  # Marsaglia and Tsang's rejection method
        deviate = normal(stream)
        cube = (1 + deviate / math.sqrt(9 * base)) ** 3
        if cube > 0 and math.log(uniform(stream)) < deviate**2 / 2 + base * (1 - cube + math.log(cube)):
            return math.log(base * cube) + boost
