"""Solve one FTRL step, and see how far a conic solver is from it."""

import occupancy as oc

env = oc.make("random", horizon=5, width=8, actions=4)
problem = oc.Problem(oc.Polytope(env.mdp), env.mean_loss, oc.Tsallis(alpha=1.5), eta=10.0)

for solver in ("newton", "clarabel"):
    solution = oc.solve(problem, solver)
    print(f"{solver}: {oc.certify(problem, solution.x, tol=1e-9)}")
