"""`occupancy plan`"""

from pathlib import Path
from typing import Any

import click
import numpy as np

from occupancy.cli.parameters import assignments, output, quiet
from occupancy.environments.catalogue import CATALOGUE
from occupancy.environments.environment import Environment
from occupancy.files import write_csv
from occupancy.mdp.layered import LayeredMDP
from occupancy.mdp.planning import Plan
from occupancy.planning.plan import plan
from occupancy.running.named_environments import named_environment


@click.command("plan", epilog=f"MODEL is a file (.csv, .npz, .mat), gymnasium:ID, or one of: {', '.join(CATALOGUE)}.")
@click.argument("model")
@click.option("--discount", type=float, help="Minimise the discounted total.  [default: the model's own]")
@click.option("--goal", multiple=True, metavar="ID", help="A state that ends the episode. May be repeated.")
@click.option("--horizon", type=int, help="Stop after this many steps.")
@click.option("--long-run", is_flag=True, help="Minimise the average, starting again at any goal.")
@click.option("--start", metavar="ID", help="The first state.  [default: the model's own, or any]")
@click.option("--env-set", multiple=True, callback=assignments, metavar="NAME=VALUE", help="Such as layout=ass.")
@output("--csv", "Save the policy and the values as a table, and print only the summary.")
@quiet(shows_progress=False)
def plan_command(
    model: str,
    discount: float | None,
    goal: tuple[str, ...],
    horizon: int | None,
    long_run: bool,
    start: str | None,
    env_set: dict[str, Any],
    csv: Path | None,
) -> None:
    """Print a best policy for MODEL and its values, with the model's own ids.

    A model with neither a discount, a goal nor a horizon is planned for the long run.
    """
    if long_run and (discount is not None or horizon is not None):
        raise ValueError("--long-run excludes --discount and --horizon")
    given = {"start": start, "goal": list(goal) or None, "discount": discount}
    options = env_set | {key: value for key, value in given.items() if value is not None}
    env = named_environment(model, horizon, None, options)
    if not isinstance(env, Environment):
        raise ValueError(f"{model} changes, so it has no one best policy")
    if env.has_budgets:
        raise ValueError(f"{model} has budgets, within which the best policy is random; call plan(env.polytope, loss)")
    if isinstance(env.mdp, LayeredMDP):
        best, criterion = plan(env.mdp, env.mean_loss), f"total loss in {env.mdp.horizon} steps"
    elif long_run or (env.discount is None and env.goal is None):
        best, criterion = plan(env.continuing.mdp, env.continuing.mean_loss), "average loss in the long run"
    else:
        best = plan(env.mdp, env.mean_loss, discount=env.discount, goal=env.goal)
        criterion = "total loss" + f" at discount {env.discount}" * (env.discount is not None)
        criterion += " until the goal" * (env.goal is not None)
    click.echo(f"{model}: the least {criterion} is {best.value + 0.0:.10g} (a reward of {0.0 - best.value:.10g})")
    if env.time_limit is not None:
        click.echo(f"that is without the time limit; --horizon {env.time_limit} keeps to it")
    columns = _columns(env, best)
    if csv is None:
        _print_table(columns)
    else:
        write_csv(csv, [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)])
        click.echo(f"saved {csv}")


def _columns(env: Environment, best: Plan) -> dict[str, list[Any]]:
    """One row for each state. The action is blank where none matters."""
    layout, ids, is_layered = env.mdp.layout, env.ids, isinstance(env.mdp, LayeredMDP)
    states = np.flatnonzero(env.mdp.reachable) if is_layered else np.arange(layout.n_states)
    values, actions = best.state_values[states], ids.actions[best.policy[states].argmax(axis=1)].astype(object)
    actions[np.isinf(values) | np.isin(states, [] if env.goal is None else env.goal)] = ""
    columns: dict[str, Any] = {"step": np.searchsorted(layout.offsets, states, side="right") - 1} if is_layered else {}
    columns |= {"state": ids.states[states % len(ids.states)], "action": actions, "loss": values + 0.0}
    columns |= {"reward": 0.0 - values} | ({} if best.bias is None else {"bias": best.bias + 0.0})
    return {name: column.tolist() for name, column in columns.items()}


def _print_table(columns: dict[str, list[Any]]) -> None:
    texts = [[name, *map(_text, cells)] for name, cells in columns.items()]
    widths = [max(map(len, column)) for column in texts]
    click.echo("\n".join("  ".join(map(str.rjust, row, widths)) for row in zip(*texts, strict=True)))


def _text(cell: Any) -> str:
    """A label from a file must not drive the terminal."""
    text = f"{cell:.10g}" if isinstance(cell, float) else str(cell)
    return text if text.isprintable() else repr(text)
