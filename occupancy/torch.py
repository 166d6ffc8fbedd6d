"""`solve` as a batched, differentiable PyTorch function. It needs the extra [torch]."""

import dataclasses
import itertools
import math
from typing import Any

import numpy as np
import torch

from occupancy.jit import Struct, Vector
from occupancy.mdp.layered import LayeredMDP
from occupancy.mdp.stationary import StationaryMDP
from occupancy.polytope.polytope import Polytope
from occupancy.polytope.problem import Problem, Solution
from occupancy.regularisers.separable import Regulariser
from occupancy.solvers.gradients import gradients
from occupancy.solvers.solve import solve as solve_problem
from occupancy.values import Value

# A compiled function may build `solve`'s arguments too, and PyTorch's compiler must not follow that into Numba.
for _owner, _name in ((type(Value), "__call__"), (Struct, "__new__"), (Polytope, "subject_to")):
    setattr(_owner, _name, torch.compiler.disable(getattr(_owner, _name)))


@torch.compiler.disable
def solve(
    polytope: Polytope,
    loss: Any,
    regulariser: Regulariser,
    eta: Any = 1.0,
    *,
    budgets: Any = None,
    transitions: Any = None,
) -> torch.Tensor:
    """The minimiser x for each table of `loss`, which is (..., S, A), in its type and on its device.

    `eta` is a number, one for each problem of the batch, or else broadcasts against `loss`, as (S, A) and (B, 1, 1)
    do. `budgets`, which is (..., K), replaces the polytope's. So does `transitions` for the whole batch: an
    (S, A, S) tensor for a stationary model, or a list of (S_h, A, S_{h+1}) ones. Each has first derivatives, in
    both modes; a second derivative is a RuntimeError. The work is done in float64, on the CPU.
    """
    is_eta_fixed, loss, eta = isinstance(eta, float | int), _tensor(loss), _tensor(eta)
    if tuple(loss.shape[-2:]) != polytope.shape:
        raise ValueError(f"loss has shape {tuple(loss.shape)}, but must end in {polytope.shape}")
    if transitions is not None and not polytope.is_known:
        raise ValueError("transitions can replace those of a known model only")
    if budgets is not None and not len(polytope.budgets):
        raise ValueError("budgets replace the polytope's, and it has none; add them with polytope.subject_to")
    if eta.shape[-2:] != polytope.shape and eta.ndim <= max(loss.ndim - 2, 1):
        if eta.ndim > loss.ndim - 2 and eta.numel() > 1:
            raise ValueError(f"eta has shape {tuple(eta.shape)}, but there is one loss; pass (B, 1, 1) or (S, A)")
        eta = eta.reshape(*eta.shape[: loss.ndim - 2], 1, 1)
    tables = [] if transitions is None else list(transitions) if polytope.is_layered else [transitions]
    inputs = [loss, eta, _tensor(polytope.budgets if budgets is None else budgets), *map(_tensor, tables)]
    shapes = [polytope.shape, (1, 1) if eta.shape[-2:] == (1, 1) else polytope.shape, polytope.budgets.shape]
    shapes += [tuple(table.shape) for table in inputs[3:]]
    try:
        batch = np.broadcast_shapes(loss.shape[:-2], eta.shape[:-2], inputs[2].shape[:-1])
        parts = [
            each.to("cpu", torch.float64).expand(*batch, *shape).reshape(*batch, math.prod(shape))
            for each, shape in zip(inputs, shapes, strict=True)
        ]
    except (RuntimeError, ValueError):
        found = "loss {}, eta {} and budgets {}".format(*(tuple(each.shape) for each in inputs[:3]))
        raise ValueError(f"the shapes of {found} do not broadcast to (..., S, A), (..., S, A) and (..., K)") from None
    x = _Solve.apply(
        _Layer(polytope, regulariser, shapes, torch.finfo(loss.dtype).tiny, is_eta_fixed), torch.cat(parts, -1)
    )
    return x.reshape(*batch, *polytope.shape).to(loss.device, loss.dtype)


def _tensor(values: Any) -> torch.Tensor:
    """Left to itself, PyTorch reads Python's numbers as float32, and drops the gradients of tensors in a list."""
    if isinstance(values, list | tuple) and not all(isinstance(each, float | int) for each in values):
        return torch.stack([_tensor(each) for each in values])
    tensor = values if torch.is_tensor(values) else torch.tensor(np.array(values))
    return tensor if tensor.is_floating_point() else tensor.double()


@dataclasses.dataclass
class _Layer:
    """The NumPy side of one call. A `point` is one problem's loss, eta, budgets and transitions, end to end."""

    polytope: Polytope
    regulariser: Regulariser
    shapes: list[Any]
    smallest: float  # the least x that the caller does not see as 0
    is_eta_fixed: bool

    def __post_init__(self) -> None:
        self.ends = list(itertools.accumulate(map(math.prod, self.shapes)))
        self._models: dict[bytes, tuple[Polytope, dict[bytes, tuple[Problem, Solution]]]] = {}

    def solved(self, point: Vector) -> tuple[Problem, Solution]:
        size, rates, own = self.ends[:3]
        if (key := point[own:].tobytes()) not in self._models:
            self._models[key] = self._model(point), {}
        free, solved = self._models[key]
        if (key := point[:own].tobytes()) not in solved:
            polytope = free.subject_to(self.polytope.costs, point[rates:own]) if own > rates else free
            eta = point[size] if rates == size + 1 else point[size:rates].reshape(free.shape)
            problem = Problem(polytope, point[:size].reshape(free.shape), self.regulariser, eta)
            solved[key] = problem, solve_problem(problem)
        return solved[key]

    def _model(self, point: Vector) -> Polytope:
        """The polytope of a point's transitions, without budgets."""
        old, layout = self.polytope, self.polytope.layout
        if len(self.shapes) == 3:
            return old.unconstrained
        tables = list(map(np.reshape, np.split(point, self.ends[2:-1])[1:], self.shapes[3:]))
        if old.is_layered:
            return Polytope(LayeredMDP(tables, layout.initial, layout.n_actions, layout.available))
        chain = StationaryMDP(tables[0], "sas", layout.initial, layout.available)
        return Polytope(chain, discount=old.discount if old.kind == "discounted" else None, goal=old.goal)

    def x(self, point: Vector) -> Vector:
        return self.solved(point)[1].x.ravel()

    def backward(self, point: Vector, weights: Vector) -> Vector:
        """The gradient of <weights, x> in the point."""
        problem, solution = self.solved(point)
        if not np.isfinite(weights).all():
            # Where x is 0, a function such as x log x has an infinite slope, but x does not move.
            weights = np.where(np.isfinite(weights) | (solution.x.ravel() >= self.smallest), weights, 0.0)
            if not np.isfinite(weights).all():  # passed on, as any PyTorch function does: loss scaling relies on it
                return np.full(len(point), np.nan)
        found = gradients(problem, solution, weights.reshape(self.polytope.shape))
        tables = [] if len(self.shapes) == 3 else found.transitions if self.polytope.is_layered else [found.transitions]
        return np.concatenate([found.loss, 0.0 if self.is_eta_fixed else found.eta, found.budgets, *tables], axis=None)

    def forward(self, point: Vector, tangent: Vector) -> Vector:
        """The change of x along a tangent of the point."""
        size = self.ends[0]
        if not tangent[size:].any():  # x is the gradient of the least objective in the loss, so this block is symmetric
            return self.backward(point, tangent[:size])[:size]
        return np.array([self.backward(point, np.eye(1, size, pair)[0]) @ tangent for pair in range(size)])


def _by_rows(function: Any, width: int, *tensors: torch.Tensor) -> torch.Tensor:
    rows = (each.detach().reshape(-1, each.shape[-1]).numpy() for each in tensors)
    return torch.from_numpy(np.array(list(map(function, *rows)))).reshape(*tensors[0].shape[:-1], width)


def _batch_first(size: int, axes: tuple[Any, ...], arguments: tuple[Any, ...]) -> list[Any]:
    """The arguments of a call under vmap, with its axis leading in every tensor."""
    return [
        each if not torch.is_tensor(each) else each.expand(size, *each.shape) if axis is None else each.movedim(axis, 0)
        for each, axis in zip(arguments, axes, strict=True)
    ]


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(layer: _Layer, points: torch.Tensor) -> torch.Tensor:
        return _by_rows(layer.x, layer.ends[0], points)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Any) -> None:
        context.layer, points = inputs
        context.save_for_backward(points)
        context.save_for_forward(points)

    @staticmethod
    @torch.compiler.disable
    def backward(context: Any, weights: torch.Tensor) -> tuple[Any, ...]:
        return None, _Derivative.apply(context.layer, _Fixed.apply(*context.saved_tensors), True, weights)

    @staticmethod
    @torch.compiler.disable
    def jvp(context: Any, _: None, tangents: torch.Tensor) -> torch.Tensor:
        return _Derivative.apply(context.layer, _Fixed.apply(*context.saved_tensors), False, tangents)

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], *arguments: Any) -> tuple[torch.Tensor, int]:
        return _Solve.apply(*_batch_first(info.batch_size, axes, arguments)), 0


class _Derivative(torch.autograd.Function):
    """The Jacobian, or its transpose, times vectors. It is linear in those, so it is its own derivative."""

    @staticmethod
    def forward(layer: _Layer, points: torch.Tensor, is_transposed: bool, vectors: torch.Tensor) -> torch.Tensor:
        function, width = (layer.backward, layer.ends[-1]) if is_transposed else (layer.forward, layer.ends[0])
        return _by_rows(function, width, points, vectors)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Any) -> None:
        context.layer, points, context.is_transposed, _ = inputs
        context.save_for_backward(points)
        context.save_for_forward(points)

    @staticmethod
    @torch.compiler.disable
    def backward(context: Any, vectors: torch.Tensor) -> tuple[Any, ...]:
        (points,) = context.saved_tensors
        transposed = _Derivative.apply(context.layer, points, not context.is_transposed, vectors)
        return None, torch.zeros_like(points), None, transposed

    @staticmethod
    def jvp(context: Any, *tangents: Any) -> torch.Tensor:
        return _Derivative.apply(context.layer, *context.saved_tensors, context.is_transposed, tangents[-1])

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], *arguments: Any) -> tuple[torch.Tensor, int]:
        return _Derivative.apply(*_batch_first(info.batch_size, axes, arguments)), 0


class _Fixed(torch.autograd.Function):
    """The point at which a derivative was taken. Autograd comes here only if it needs a second derivative."""

    generate_vmap_rule = True

    @staticmethod
    def forward(points: torch.Tensor) -> torch.Tensor:
        return points.clone()

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(context: Any, _: torch.Tensor) -> Any:
        raise RuntimeError("occupancy.torch.solve has first derivatives only, and this needs its second derivative")

    jvp = backward
