"""`occupancy run`"""

import math
from pathlib import Path
from typing import Any

import click
import numpy as np

from occupancy.algorithms.adapters import as_learner
from occupancy.algorithms.registry import LEARNERS
from occupancy.cli.parameters import assignments, output, quiet
from occupancy.environments.catalogue import CATALOGUE
from occupancy.environments.environment import Environment
from occupancy.errors import real, whole
from occupancy.files import write_csv
from occupancy.options import typed
from occupancy.plots.regret import plot_regret
from occupancy.plots.style import format_of
from occupancy.running import theory
from occupancy.running.named_environments import build_environment
from occupancy.running.named_learners import build_learner
from occupancy.running.run import run
from occupancy.storage.result import Result, curves_of


@click.command(
    "run",
    epilog=f"ENV is a model's file (.csv, .npz, .mat), gymnasium:ID, or one of: {', '.join(CATALOGUE)}."
    f"\n\nLearners: {', '.join(LEARNERS)}.",
)
@click.argument("env")
@click.option("--learner", default="ht-ftrl-om", show_default=True, metavar="NAME")
@click.option(
    "--horizon",
    metavar="H|goal",
    help="Steps in an episode, or episodes until the goal.  [default: the environment's own, or 20]",
)
@click.option("--start", metavar="ID", help="The first state, by the model's own id.  [default: its own, or any]")
@click.option("--episodes", type=float, metavar="T", help="[default: 100000, or fewer in a large model]")
@click.option("--steps", type=float, metavar="T", help="Run without episodes, for the average loss.")
@click.option("--preset", metavar="practical|paper", help="[default: practical]")
@click.option("--alpha", default=1.5, show_default=True, help="The order of the environment's finite moment.")
@click.option(
    "--informed", is_flag=True, help="Tell the learner alpha, and the true sigma and range, as paper presets are."
)
@click.option("--sigma", type=float, help="Tell the learner this bound on that moment.")
@click.option(
    "--noise",
    metavar="LAW",
    help="none, pareto:SHAPE,SCALE, student-t:DF,SCALE, stable:INDEX,SCALE, weibull:SHAPE,SCALE or gaussian:SCALE."
    "  [default: pareto:ALPHA+0.2,0.2 in the catalogue, else none]",
)
@click.option("--regime", help="stochastic, corrupted:BUDGET, phases:FIRST,GROWTH or chaser.  [default: stochastic]")
@click.option(
    "--comparator",
    type=click.Choice(["static", "dynamic"]),
    help="The best fixed policy, or each episode's own best.  [default: static, unless the transitions change]",
)
@click.option("--solver", metavar="newton|clarabel|cvxpy", help="For the FTRL learners.  [default: newton]")
@click.option("--set", "settings", multiple=True, callback=assignments, metavar="NAME=VALUE", help="For the learner.")
@click.option("--env-set", multiple=True, callback=assignments, metavar="NAME=VALUE", help="For the environment.")
@click.option("--seed", default=0, show_default=True)
@click.option("--bounds", is_flag=True, help="Also print the gaps, omega and the paper's regret bounds.")
@output("--plot", "Save the regret as a .png, .pdf or .svg picture.")
@output("--csv", "Save the regret as a table.")
@quiet()
def run_command(
    env: str,
    learner: str,
    horizon: str | None,
    start: str | None,
    episodes: float | None,
    steps: float | None,
    noise: str | None,
    regime: str | None,
    comparator: str | None,
    settings: dict[str, Any],
    env_set: dict[str, Any],
    seed: int,
    alpha: float,
    informed: bool,
    bounds: bool,
    plot: Path | None,
    csv: Path | None,
    progress: bool,
    **chosen: Any,
) -> None:
    """Run a learner in ENV, and print its regret beside the uniform policy's."""
    if steps is not None and (episodes is not None or horizon is not None or bounds):
        raise ValueError("--steps runs without episodes, so it excludes --episodes, --horizon and --bounds")
    if plot is not None:
        format_of(plot)
    settings = {name: value for name, value in chosen.items() if value is not None} | settings
    settings |= {"informed": True} if informed else {}
    alpha = real("alpha", alpha, above=1, most=2)
    if env == "rare-loss":
        env_set = {"alpha": alpha} | env_set
    elif noise is None and env in CATALOGUE:
        noise = f"pareto:{alpha + 0.2:.12g},0.2"
    if start is not None:
        env_set = env_set | {"start": start}
    environment = build_environment(env, steps is None, horizon and typed(horizon), noise, regime, env_set)
    if bounds and not isinstance(environment, Environment):
        raise ValueError("--bounds needs an environment whose transitions do not change")
    if steps is None and episodes is None:
        episodes = 10 ** min(5, max(1, int(math.log10(1e9 / environment.mdp.available.size))))
    rounds = whole("episodes", episodes) if steps is None else whole("steps", steps)
    player = as_learner(build_learner(learner, environment, rounds, settings, alpha), environment.mdp.layout)
    click.echo(f"{player.label} on {env}: {environment}")
    count: dict[str, Any] = {"steps" if steps else "episodes": rounds}
    result = run(player, environment, seed=seed, comparator=comparator, progress=progress, **count)
    _print_result(result, player.settings.get("solver"))
    if bounds:
        _print_bounds(environment, settings.get("alpha", alpha), rounds, settings.get("sigma"))
    if csv is not None:
        columns = {name: curve.tolist() for name, curve in ({result.unit: result.times} | curves_of(result)).items()}
        about = {"learner": result.label, "preset": result.preset, "seed": seed, "comparator": result.comparator}
        write_csv(csv, [dict(zip(columns, row, strict=True)) | about for row in zip(*columns.values(), strict=True)])
    if plot is not None:
        title = f"{env}, noise {environment.noise}" if isinstance(environment, Environment) else env
        plot_regret(result, plot, title)
    for path in filter(None, (csv, plot)):
        click.echo(f"saved {path}")


def _print_result(result: Result, solver: str | None) -> None:
    unit, name = result.unit, "dynamic regret" if result.comparator == "dynamic" else "regret"
    click.echo(f"{unit + 's':>12} {name:>14} {'uniform policy':>16} {'share':>8} {'regret per ' + unit:>20}")
    for index in np.unique(np.searchsorted(result.times, result.times[-1] * np.array([0.001, 0.01, 0.1, 0.5, 1]))):
        time, regret, uniform = result.times[index], result.regret[index], result.uniform_regret[index]
        share = f"{regret / uniform:.1%}" if uniform > 0 else "-"
        click.echo(f"{time:>12,} {regret:>14,.2f} {uniform:>16,.2f} {share:>8} {regret / time:>20.6f}")
    notes = [f"{result.speed:,.{0 if result.speed >= 100 else 2}f} {unit}s per second"]
    notes += [] if result.violation is None else [f"violation {result.violation[-1]:.3g}"]
    notes += [f"solver {solver}"] if solver else []
    notes += [
        f"{name.replace('_', ' ')} {value:{',' if isinstance(value, int) else '.3g'}}"
        for name, value in result.diagnostics.items()
    ]
    click.echo("; ".join(notes))


def _print_bounds(environment: Any, alpha: float, episodes: int, sigma: float | None) -> None:
    gaps = theory.gaps(environment)[environment.mdp.reachable]
    bounds = theory.regret_bounds(environment, alpha, episodes, sigma)
    click.echo(
        f"smallest positive gap {gaps.min(where=gaps > 0, initial=np.inf):.4g}; "
        f"omega({alpha:g}) {theory.omega(environment, alpha):.4g}\n"
        f"bounds for HT-FTRL-OM (paper): adversarial {bounds.adversarial:.4g}; self-bounding {bounds.self_bounding:.4g}"
    )
