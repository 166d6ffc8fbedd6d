"""What the compiled code stands on: kernels, the structs they share with Python, and SIMD lanes."""

from occupancy.jit.arrays import Const, Counts, Flags, Indices, Links, Mask, Table, Vector, aligned
from occupancy.jit.kernels import inline, kernel
from occupancy.jit.structs import Padded, Struct, virtual

__all__ = [
    "Const",
    "Counts",
    "Flags",
    "Indices",
    "Links",
    "Mask",
    "Padded",
    "Struct",
    "Table",
    "Vector",
    "aligned",
    "inline",
    "kernel",
    "virtual",
]
