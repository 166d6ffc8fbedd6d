"""The fast path: Newton's method on the dual of a known, layered model with one separable function and one rate."""
