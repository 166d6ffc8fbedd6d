"""fatrop and Ipopt, through CasADi, each given the form of the problem that it solves fastest.

Over a known layered model with one built-in term, that is the dual. It is an optimal control problem without
inequalities, whose state is a layer's values and whose control is the next layer's. Its derivatives are written out,
the whole solver is generated as C, and each solve starts from the last one's masses. Ipopt takes any other problem in
its primal form, and starts from the last one's multipliers too.
"""

import functools
import os
import shutil
import subprocess
import tempfile
import time
from typing import Any

import numpy as np
from scipy import sparse

from occupancy.errors import SolverError
from occupancy.polytope.problem import Problem
from occupancy.solvers.conic_form import formulate, linear_cost, solution_from

_TOLERANCE, _MOST_ITERATIONS = 1e-11, 300
# A C compiler needs about a minute for this many operations.
_MOST_COMPILED = 200_000
_IPOPT = {"print_level": 0, "sb": "yes", "tol": _TOLERANCE, "max_iter": _MOST_ITERATIONS, "jac_c_constant": "yes"}
_QUIET = {"print_time": False, "show_eval_warnings": False, "calc_lam_p": False}
# Generated code reports no status, so an answer counts as solved if its flows balance this well.
_BALANCED = 1e-6


def _casadi() -> Any:
    try:
        import casadi
    except ImportError:
        raise ValueError("CasADi is not installed; install this package with the extra [bench]") from None
    return casadi


def _dual_terms(kind: str, slack: Any, k: Any, library: Any) -> tuple[Any, Any, Any]:
    """A pair's term of the negated dual, its x, and how fast x falls with its slack."""
    if kind == "entropy":
        x = library.exp(-slack)
        return x, x, x
    x = slack**-k if kind == "power" else 1 / slack
    return (x * slack / (k - 1) if kind == "power" else -library.log(slack)), x, k * x / slack


@functools.cache
def _stage(kind: str, width: int, n_actions: int, following: int, pattern: bytes) -> list[Any]:
    """One layer's objective, gradient and Hessian in its values and the next layer's. Like layers share them."""
    ca = _casadi()
    rows, columns = np.frombuffer(pattern, np.int64).reshape(2, -1).tolist()
    shape = ca.Sparsity.triplet(width * n_actions, following, rows, columns)
    values, first, k = ca.SX.sym("values", width + following), ca.SX.sym("slack", width * n_actions), ca.SX.sym("k")
    probabilities = ca.SX.sym("P", shape.nnz())
    moves = ca.horzcat(-ca.sparsify(ca.DM(np.eye(width).repeat(n_actions, axis=0))), ca.SX(shape, probabilities))
    terms, x, inverse_curvature = _dual_terms(kind, first + moves @ values, k, ca)
    hessian = ca.triu2symm(ca.triu(moves.T @ (ca.diag(inverse_curvature) @ moves)))
    outputs = {
        "objective": [ca.sum1(terms)],
        "gradient": [ca.sum1(terms), -moves.T @ x],
        "hessian": [-moves.T @ x, hessian],
    }
    return [ca.Function(name, [values, first, k, probabilities], own, {"cse": True}) for name, own in outputs.items()]


def _compiled(solver: Any, plugin: str) -> Any:
    """The whole solver as C. With only its stages compiled, CasADi's interpreter takes half of a small solve."""
    ca = _casadi()
    if shutil.which("gcc") is None:
        raise SolverError("it needs gcc; without one, use fatrop-interpreted")
    home, generator = os.path.dirname(ca.__file__), ca.CodeGenerator("dual.c")
    generator.add(solver)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        source, library = generator.generate(folder + os.sep), os.path.join(folder, "dual.so")
        paths = [f"-I{home}/include", f"-I{home}/include/blasfeo/include", f"-L{home}", f"-Wl,-rpath,{home}"]
        linked = ["-lfatrop", "-lblasfeo"] if plugin == "fatrop" else ["-lipopt"]
        command = ["gcc", "-O1", "-march=native", "-fPIC", "-shared", source, "-o", library, *paths, *linked, "-lm"]
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            raise SolverError(f"gcc failed: {done.stderr}")
        return ca.external(solver.name(), library)


def has_staged_dual(problem: Problem) -> bool:
    """Whether `Dual` takes this problem."""
    polytope, regulariser = problem.polytope, problem.regulariser
    is_plain = polytope.is_known and polytope.is_layered and not len(polytope.budgets) and not np.ndim(problem.eta)
    return is_plain and regulariser.is_separable and len(regulariser.built_in_terms() or ()) == 1


class Dual:
    """Solves problems on one polytope. `own_seconds` is the time of the last call to the solver alone."""

    def __init__(self, first: Problem, plugin: str = "fatrop", compiled: bool = True) -> None:
        if not has_staged_dual(first):
            raise SolverError("it needs a known layered model, one rate, one built-in term and no budgets")
        polytope, ca = first.polytope, _casadi()
        self.term, offsets, n_actions = first.regulariser.terms()[0], polytope.layout.offsets, polytope.shape[1]
        self.k, self.flows = 1 / (1 - self.term.power), polytope.matrices()
        by_layer = np.split(polytope.reachable, offsets[1:-1])
        self.states = [np.flatnonzero(own) + at for own, at in zip(by_layer, offsets, strict=False)]
        self.tables = [sparse.csr_array((len(self.states[-1]) * n_actions, 0))]
        for layer, table in reversed(list(enumerate(polytope.mdp.transitions))):
            here, following = (self.states[each] - offsets[each] for each in (layer, layer + 1))
            self.tables.insert(0, table[(here[:, None] * n_actions + np.arange(n_actions)).ravel()][:, following])
        self.levels = levels = np.full(polytope.shape[0], 1 + np.log(polytope.layout.widths[0] * n_actions))
        self.solver = self._build(ca, plugin, compiled, polytope.layout.initial[self.states[0]], n_actions)
        self.slack, self.found = np.zeros(self.solver.nnz_in("p")), np.zeros(self.solver.nnz_out("x"))
        self.buffer, self.call = self.solver.buffer()  # spares the solver Python's conversions
        zeros, inf = np.zeros(len(self.found)), np.full(len(self.found), np.inf)
        self.inputs = {"p": self.slack, "x0": zeros, "lbg": zeros, "ubg": zeros, "lbx": -inf, "ubx": inf}
        for name, array in self.inputs.items():
            self.buffer.set_arg(self.solver.index_in(name), array.data)
        self.buffer.set_res(self.solver.index_out("x"), self.found.data)
        self(first)  # loading its code is part of the set-up, and nothing of this solve is kept
        self.levels = levels

    def _build(self, ca: Any, plugin: str, compiled: bool, initial: Any, n_actions: int) -> Any:
        widths = [*map(len, self.states), 0]
        sizes, pairs = np.add(widths[:-1], widths[1:]), n_actions * np.array(widths[:-1])
        z, slack = ca.MX.sym("z", int(sizes.sum())), ca.MX.sym("slack", int(pairs.sum()))
        own = ca.vertsplit(z, [0, *sizes.cumsum().tolist()])
        slacks = ca.vertsplit(slack, [0, *pairs.cumsum().tolist()])
        stages = []
        for layer, table in enumerate(self.tables):
            entries = table.tocsc().tocoo()
            pattern = np.array([entries.row, entries.col], np.int64).tobytes()
            functions = _stage(self.term.kind, widths[layer], n_actions, widths[layer + 1], pattern)
            compiled &= functions[-1].n_instructions() <= _MOST_COMPILED
            stages.append([function.call([own[layer], slacks[layer], self.k, entries.data]) for function in functions])
        # A stage's state is the control of the stage before it.
        ends, source = sizes.cumsum(), np.pad(initial, (0, z.numel() - len(initial)))
        self.controls = np.concatenate(
            [np.arange(end - width, end) for end, width in zip(ends, widths[1:], strict=True)]
        )
        states, each = self.controls + np.repeat(widths[1:], widths[1:]), sparse.eye_array(z.numel(), format="csr")
        self.places = np.append(np.arange(widths[0]), states)
        links = ca.DM(sparse.csc_matrix(each[states] - each[self.controls]))
        gaps = z[states.tolist()] - z[self.controls.tolist()]
        weight, multipliers = ca.MX.sym("weight"), ca.MX.sym("l", len(states))
        objective, with_gradient = (sum(stage[which][0] for stage in stages) - ca.dot(source, z) for which in (0, 1))
        gradient = ca.vertcat(*(stage[1][1] for stage in stages)) - source
        with_hessian = ca.vertcat(*(stage[2][0] for stage in stages)) - source
        hessian = weight * ca.diagcat(*(stage[2][1] for stage in stages))
        if plugin == "fatrop":
            first, second = [gradient], [weight * with_hessian + links.T @ multipliers, hessian]
            structure = {"N": len(stages) - 1, "nx": widths[:-1], "nu": widths[1:], "ng": [0] * len(stages)}
            settings = {"print_level": 0, "tol": _TOLERANCE, "mu_init": _TOLERANCE / 10, "max_iter": _MOST_ITERATIONS}
            options = structure | {"structure_detection": "manual", "fatrop": settings}
        else:
            first, second, options = [with_gradient, gradient], [ca.triu(hessian)], {"ipopt": _IPOPT}
        written_out = {
            "nlp_grad_f": ca.Function("nlp_grad_f", [z, slack], first),
            "nlp_grad": ca.Function("nlp_grad", [z, slack, weight, multipliers], [objective, gaps, 0 * z, 0 * slack]),
            "nlp_jac_g": ca.Function("nlp_jac_g", [z, slack], [gaps, ca.MX(links)]),
            "nlp_hess_l": ca.Function("nlp_hess_l", [z, slack, weight, multipliers], second),
        }
        program = {"x": z, "p": slack, "f": objective, "g": gaps}
        options |= _QUIET | {"cache": written_out, "equality": [True] * len(states)}
        solver = ca.nlpsol("dual", plugin, program, options)
        return _compiled(solver, plugin) if compiled else solver

    def __call__(self, problem: Problem) -> Any:
        support, kind = problem.polytope.support, self.term.kind
        loss = problem.loss * problem.eta / (self.term.weight * (self.term.power or 1))
        slack, values = np.zeros(loss.shape), np.zeros(0)
        for states, table in zip(reversed(self.states), reversed(self.tables), strict=True):
            costs = np.where(support[states], loss[states] + (table @ values).reshape(len(states), -1), np.inf)
            values = costs.min(axis=1) - self.levels[states]
            slack[states] = np.minimum(costs - values[:, None], 1e100)
        self.slack[:] = slack[problem.polytope.reachable].ravel()
        began = time.perf_counter()
        self.call()
        self.own_seconds = time.perf_counter() - began
        changes = np.split(self.found[self.places], np.cumsum([*map(len, self.states)]))
        for layer, (states, table) in enumerate(zip(self.states, self.tables, strict=True)):
            slack[states] += (table @ changes[layer + 1]).reshape(len(states), -1) - changes[layer][:, None]
        x = np.where(support, _dual_terms(kind, np.where(support, slack, 1.0), self.k, np)[1], 0.0)
        if not np.abs(self.flows.equalities @ x.ravel() - self.flows.totals).max() < _BALANCED:
            raise SolverError("it stopped before the flows balanced")
        self.levels = slack.min(axis=1)
        return x


class Primal:
    """Ipopt on the constraints of the conic form, with the regulariser as a smooth function. It starts warm."""

    def __init__(self, first: Problem) -> None:
        ca, self.program = _casadi(), formulate(first)
        program, size = self.program, len(self.program.cost)
        z, cost = ca.SX.sym("z", size), ca.SX.sym("cost", size)

        def times(matrix: Any) -> Any:
            return ca.DM(sparse.csc_matrix(matrix).sorted_indices()) @ z

        objective = ca.dot(cost, z)
        for kind, power, weights, argument, reference in program.curves:
            at, base = times(argument), 1 if reference is None else times(reference)
            terms = -(at**power) if kind == "power" else at * ca.log(at / base) if kind == "entropy" else -ca.log(at)
            objective += ca.dot(ca.DM(weights), terms)
        rows = times(sparse.vstack([program.equalities, program.inequalities]))
        settings = _IPOPT | {"mu_strategy": "adaptive", "mu_min": 1e-14}
        settings |= {"bound_relax_factor": 0, "jac_d_constant": "yes"}
        # Without these, Ipopt moves a given start back into the interior and forgets its multipliers.
        pushes = ("bound_push", "bound_frac", "slack_bound_push", "slack_bound_frac", "mult_bound_push")
        warm = {f"warm_start_{name}": _TOLERANCE for name in pushes} | {"warm_start_init_point": "yes"}
        nlp = {"x": z, "p": cost, "f": objective, "g": ca.densify(rows)}
        self.cold = ca.nlpsol("primal", "ipopt", nlp, _QUIET | {"ipopt": settings})
        self.warm = ca.nlpsol("primal", "ipopt", nlp, _QUIET | {"ipopt": settings | warm})
        self.start: dict[str, Any] = {}

    def __call__(self, problem: Problem) -> Any:
        program, solver = self.program, self.warm if self.start else self.cold
        least = np.append(program.totals, np.full(len(program.limits), -np.inf))
        most, cost = np.append(program.totals, program.limits), linear_cost(problem, program.free)
        given = {"x0": np.full(len(cost), 1 / len(cost)), "p": cost, "lbx": 0, "lbg": least, "ubg": most} | self.start
        given = {name: _casadi().DM(value) for name, value in given.items()}
        began = time.perf_counter()
        found = solver(**given)
        self.own_seconds, self.iterations = time.perf_counter() - began, solver.stats()["iter_count"]
        # A step that is lost in rounding ends the solve too, and the certificate judges its answer.
        if not (solver.stats()["success"] or solver.stats()["return_status"] == "Search_Direction_Becomes_Too_Small"):
            raise SolverError(f"Ipopt stopped with {solver.stats()['return_status']}")
        self.start = {f"{name}0": found[name] for name in ("x", "lam_x", "lam_g")}
        return solution_from(problem, program, found["x"].full().ravel())


def ipopt(first: Problem) -> Any:
    """Ipopt in the better form for this problem."""
    return Dual(first, "ipopt", compiled=shutil.which("gcc") is not None) if has_staged_dual(first) else Primal(first)
