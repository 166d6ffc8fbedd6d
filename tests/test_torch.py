import subprocess
import sys

import numpy as np
import pytest

import occupancy as oc

torch = pytest.importorskip("torch")
layers = pytest.importorskip("occupancy.torch")


def tensor(values):
    return torch.tensor(np.asarray(values), dtype=torch.float64, requires_grad=True)


def test_gradcheck_on_a_batch_with_budgets_and_transitions():
    rng, mdp = np.random.default_rng(0), oc.make("random", 3, width=2, actions=2).mdp
    cost = rng.random((6, 2))
    limit = np.vdot(cost, mdp.occupancy(mdp.layout.uniform_policy())) - 0.1
    polytope = oc.Polytope(mdp).subject_to(cost, limit)

    def solve(loss, eta, budgets, logits):
        tables = list(logits.softmax(-1))
        return layers.solve(polytope, loss, oc.Tsallis(1.5), eta, budgets=budgets, transitions=tables)

    inputs = (-cost + 0.1 * rng.normal(size=(2, 6, 2)), [1.0, 2.0], [limit], 0.1 * rng.normal(size=(2, 2, 2, 2)))
    assert torch.autograd.gradcheck(solve, tuple(map(tensor, inputs)), eps=1e-5, atol=1e-5, check_forward_ad=True)


def test_gradcheck_with_a_discount_and_a_table_of_rates():
    rng = np.random.default_rng(1)
    polytope = oc.Polytope(oc.StationaryMDP(np.full((3, 2, 3), 1 / 3)), discount=0.8)

    def solve(loss, eta, logits):
        return layers.solve(polytope, loss, oc.PolicyEntropy() + oc.Shannon(), eta, transitions=logits.softmax(-1))

    inputs = (rng.normal(size=(3, 2)), 1 + rng.random((3, 2)), rng.normal(size=(3, 2, 3)))
    assert torch.autograd.gradcheck(solve, tuple(map(tensor, inputs)), eps=1e-5, atol=1e-5)


def test_a_batch_keeps_its_shape_and_type():
    polytope, loss = oc.Polytope(oc.LayeredMDP([], n_actions=4)), torch.randn(2, 3, 1, 4)
    x = layers.solve(polytope, loss, oc.Shannon(), 2.0)
    assert x.dtype == torch.float32
    assert torch.allclose(x, (-2 * loss).softmax(-1))
    with pytest.raises(ValueError, match="must end in"):
        layers.solve(polytope, loss[..., :3], oc.Shannon())


BANDIT = oc.Polytope(oc.LayeredMDP([], n_actions=3))
LOSS = torch.tensor([[0.0, 1.0, 0.3]], dtype=torch.float64)
# PyTorch's own forward mode warns of this when it is first used.
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")


def ours(loss, eta=1.0):
    return layers.solve(BANDIT, loss, oc.Shannon(), eta)


def closed_form(loss, eta=1.0):
    return (-eta * loss).softmax(-1)


def in_forward_mode(function, loss):
    with torch.autograd.forward_ad.dual_level():
        return torch.autograd.forward_ad.unpack_dual(function(torch.autograd.forward_ad.make_dual(loss, loss))).tangent


def through_the_weights_of_a_gradient(function, loss):
    loss, weights = loss.clone().requires_grad_(), (2 * loss).requires_grad_()
    (gradient,) = torch.autograd.grad((weights * function(loss)).sum(), loss, create_graph=True)
    return torch.autograd.grad(gradient.square().sum(), weights)


def compiled_step(function, loss):
    @torch.compile(backend="aot_eager")
    def step(loss):
        function(2 * loss).square().sum().backward()

    step(loss := loss.clone().requires_grad_())
    return loss.grad


func, functional, ETA = torch.func, torch.autograd.functional, torch.tensor(1.5, dtype=torch.float64)
FIRST_DERIVATIVES = {
    "grad": lambda f, loss: func.grad(lambda loss: f(loss)[0, 0])(loss),
    "vmap": lambda f, loss: func.vmap(f, 1)(torch.stack([loss, 2 * loss], 1)),
    "vmap over eta": lambda f, loss: func.vmap(f, (None, 0))(loss, torch.stack([ETA, 2 * ETA])),
    "vmap of grad": lambda f, loss: func.vmap(func.grad(lambda loss: f(loss)[0, 0]))(torch.stack([loss, -loss])),
    "grad of vmap": lambda f, loss: func.grad(lambda both: func.vmap(f)(both).square().sum())(
        torch.stack([loss, -loss])
    ),
    "jacrev": lambda f, loss: func.jacrev(f, (0, 1))(loss, ETA),
    "jacfwd": lambda f, loss: func.jacfwd(f, (0, 1))(loss, ETA),
    "jvp by two backward passes": lambda f, loss: functional.jvp(f, (loss, ETA), (loss, ETA)),
    "jacobian": lambda f, loss: functional.jacobian(f, loss),
    "dual numbers": in_forward_mode,
    "weights": through_the_weights_of_a_gradient,
    "compile": compiled_step,
    "compile of grad": lambda f, loss: torch.compile(func.grad(lambda loss: f(loss)[0, 0]), backend="eager")(loss),
}


@pytest.mark.parametrize("name", FIRST_DERIVATIVES)
def test_pytorchs_transforms_agree_with_the_closed_form(name):
    torch.testing.assert_close(FIRST_DERIVATIVES[name](ours, LOSS), FIRST_DERIVATIVES[name](closed_form, LOSS))


def test_a_compiled_function_may_build_the_problem_in_a_new_process():
    program = """
import torch, occupancy as oc, occupancy.torch
def first(loss):
    polytope = oc.Polytope(oc.LayeredMDP([], n_actions=2))
    return occupancy.torch.solve(polytope, loss, 2 * oc.Shannon())[0, 0]
print(torch.compile(torch.func.grad(first), backend="eager")(torch.zeros(1, 2))[0, 1].item())
"""
    assert float(subprocess.check_output([sys.executable, "-c", program])) == pytest.approx(1 / 8)


def gradient_penalty(function, loss):
    (gradient,) = torch.autograd.grad(function(loss := loss.clone().requires_grad_()), loss, create_graph=True)
    (gradient.square().sum() + loss.sum()).backward()


SECOND_DERIVATIVES = {
    "hessian": functional.hessian,
    "hvp": lambda f, loss: functional.hvp(f, loss, loss),
    "forward over reverse": lambda f, loss: func.hessian(f)(loss),
    "reverse over reverse": lambda f, loss: func.jacrev(func.jacrev(f))(loss),
    "reverse over forward": lambda f, loss: func.jacrev(func.jacfwd(f))(loss),
    "forward over forward": lambda f, loss: func.jacfwd(func.jacfwd(f))(loss),
    "penalty": gradient_penalty,
    "maml": lambda f, loss: func.grad(lambda loss: f(loss - func.grad(f)(loss)))(loss),
}


@pytest.mark.parametrize("name", SECOND_DERIVATIVES)
def test_a_second_derivative_is_an_error(name):
    with pytest.raises(RuntimeError, match="first derivatives only"):
        SECOND_DERIVATIVES[name](lambda loss: ours(loss)[0, 0], LOSS)


def test_an_entry_that_is_always_zero_gives_no_gradient():
    env = oc.make("riverswim").unroll(3)
    loss, support = tensor(env.mean_loss), torch.tensor(env.polytope.support.copy())
    x = layers.solve(env.polytope, loss, oc.Tsallis(2))
    (expected,) = torch.autograd.grad(torch.special.entr(x[support]).sum(), loss, retain_graph=True)
    for entropy in (torch.special.entr(x), -torch.xlogy(x, x)):
        torch.testing.assert_close(torch.autograd.grad(entropy.sum(), loss, retain_graph=True)[0], expected)
    assert not support.all()
    assert torch.autograd.grad((np.inf * x).sum(), loss)[0].isnan().all()


def test_inputs_broadcast_and_keep_their_precision_and_their_gradients():
    assert ours([[0.1, 1, 0.3]]).dtype == torch.float64
    losses, rates = torch.stack([LOSS, -LOSS]), tensor([1.0, 2.0])
    for loss, eta in ((losses, rates), (losses, rates[:, None, None]), (LOSS, rates[:, None, None])):
        torch.testing.assert_close(ours(loss, eta), closed_form(loss, rates[:, None, None]))
    assert ours(losses[:0]).shape == (0, 1, 3)
    limit = tensor(0.2)
    layers.solve(BANDIT.subject_to([[1, 0, 0]], 1), LOSS, oc.Shannon(), budgets=[limit])[0, 0].backward()
    assert limit.grad.item() == pytest.approx(1)
    for eta, message in ((torch.ones(3), "do not broadcast"), (torch.ones(2, 2, 3), "do not broadcast")):
        with pytest.raises(ValueError, match=message):
            ours(losses, eta)
    with pytest.raises(ValueError, match="it has none"):
        layers.solve(BANDIT, LOSS, oc.Shannon(), budgets=[0.5])
