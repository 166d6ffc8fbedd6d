"""Newton's method on x and its multipliers together, in lanes: the quick way on any known model.

It needs no inverse of the slopes and no line search, so it takes coupled regularisers, cycles and budgets alike.
It is not sure to converge, and gives up wherever float64 could not vouch for nine digits. The next engine goes on.
"""
