"""The command line."""

import logging
import math
import sys
from pathlib import Path
from typing import Any

import click
import numpy as np

from occupancy.errors import SolverError, real, whole
from occupancy.experiments import names, plots, theory
from occupancy.experiments.files import write_csv
from occupancy.experiments.result import Result
from occupancy.experiments.run import run

_NEW_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="occupancy")
def commands() -> None:
    """Online learning in tabular MDPs with heavy-tailed losses."""


def _assignments(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    for text in texts:
        if "=" not in text:
            raise click.BadParameter(f"expected NAME=VALUE, not {text!r}")
    return {
        name.strip(): names.typed(value.strip()) for name, value in (text.split("=", 1) for text in texts)
    }


def _in_existing_folder(context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
    if path is not None and not path.parent.is_dir():
        raise click.BadParameter(f"the folder {path.parent} does not exist")
    return path


def _output(name: str, description: str) -> Any:
    return click.option(name, type=_NEW_FILE, callback=_in_existing_folder, help=description)


@commands.command(
    "run",
    epilog=f"ENV is gymnasium:ID or one of: {', '.join(names.CATALOGUE)}.\n\nLearners: {', '.join(names.LEARNERS)}.",
)
@click.argument("env")
@click.option("--learner", default="ht-ftrl-om", show_default=True, metavar="NAME")
@click.option("--horizon", type=int, help="Steps in an episode.  [default: the environment's own, or 20]")
@click.option("--episodes", type=float, metavar="T", help="[default: 100000, or fewer in a large model]")
@click.option("--steps", type=float, metavar="T", help="Run without episodes, for the average loss.")
@click.option("--preset", metavar="practical|paper", help="[default: practical]")
@click.option("--alpha", default=1.5, show_default=True, help="The order of the moment that is finite.")
@click.option("--sigma", type=float, help="The bound on that moment.  [default: the true one]")
@click.option(
    "--noise",
    metavar="LAW",
    help="none, pareto:SHAPE,SCALE, student-t:DF,SCALE, stable:INDEX,SCALE, weibull:SHAPE,SCALE or gaussian:SCALE."
    "  [default: pareto:ALPHA+0.2,0.2 in the catalogue, else none]",
)
@click.option(
    "--regime", help="stochastic, corrupted:BUDGET, phases:FIRST,GROWTH or chaser.  [default: stochastic]"
)
@click.option("--solver", metavar="newton|clarabel|cvxpy", help="For the FTRL learners.  [default: newton]")
@click.option(
    "--set", "settings", multiple=True, callback=_assignments, metavar="NAME=VALUE", help="For the learner."
)
@click.option(
    "--env-set", multiple=True, callback=_assignments, metavar="NAME=VALUE", help="For the environment."
)
@click.option("--seed", default=0, show_default=True)
@click.option("--bounds", is_flag=True, help="Also print the gaps, omega and the paper's regret bounds.")
@_output("--plot", "Save the regret as a .png, .pdf or .svg picture.")
@_output("--csv", "Save the regret as a table.")
def run_command(
    env: str,
    learner: str,
    horizon: int | None,
    episodes: float | None,
    steps: float | None,
    noise: str | None,
    regime: str | None,
    settings: dict[str, Any],
    env_set: dict[str, Any],
    seed: int,
    bounds: bool,
    plot: Path | None,
    csv: Path | None,
    **chosen: Any,
) -> None:
    """Run a learner in ENV, and print its regret beside the uniform policy's."""
    if steps is not None and (episodes is not None or horizon is not None or bounds):
        raise ValueError("--steps runs without episodes, so it excludes --episodes, --horizon and --bounds")
    if plot is not None:
        plots.format_of(plot)
    settings = {name: value for name, value in chosen.items() if value is not None} | settings
    alpha = real("alpha", settings["alpha"], above=1, most=2)
    if env == "rare-loss":
        env_set = {"alpha": alpha} | env_set
    elif noise is None and ":" not in env:
        noise = f"pareto:{alpha + 0.2:.12g},0.2"
    environment = names.build_environment(env, steps is None, horizon, noise, regime, env_set)
    if steps is None and episodes is None:
        episodes = 10 ** min(5, max(1, int(math.log10(1e9 / environment.mean_loss.size))))
    rounds = whole("episodes", episodes) if steps is None else whole("steps", steps)
    player = names.build_learner(learner.lower(), environment, rounds, settings)
    click.echo(f"{player.label} on {env}: {environment}")
    result = run(player, environment, None if steps else rounds, seed, steps=rounds if steps else None)
    _print_result(result, player.settings.get("solver"))
    if bounds:
        _print_bounds(environment, alpha, rounds, settings.get("sigma"))
    if csv is not None:
        columns = (result.times.tolist(), result.regret.tolist(), result.uniform_regret.tolist())
        rows = [(*row, result.label, result.preset, seed) for row in zip(*columns, strict=True)]
        write_csv(csv, (result.unit, "regret", "uniform_regret", "learner", "preset", "seed"), rows)
    if plot is not None:
        plots.plot_regret(result, plot, f"{env}, noise {environment.noise}")
    for path in filter(None, (csv, plot)):
        click.echo(f"saved {path}")


def _print_result(result: Result, solver: str | None) -> None:
    unit = result.unit
    click.echo(
        f"{unit + 's':>12} {'regret':>14} {'uniform policy':>16} {'share':>8} {'regret per ' + unit:>20}"
    )
    for index in np.unique(
        np.searchsorted(result.times, result.times[-1] * np.array([0.001, 0.01, 0.1, 0.5, 1]))
    ):
        time, regret, uniform = result.times[index], result.regret[index], result.uniform_regret[index]
        share = f"{regret / uniform:.1%}" if uniform > 0 else "-"
        click.echo(f"{time:>12,} {regret:>14,.2f} {uniform:>16,.2f} {share:>8} {regret / time:>20.6f}")
    notes = [f"{result.speed:,.{0 if result.speed >= 100 else 2}f} {unit}s per second"]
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


class _CompileNotice(logging.Handler):
    """Says once that kernels are being compiled."""

    def emit(self, record: logging.LogRecord) -> None:
        click.echo(
            "Compiling kernels for this machine. It takes about half a minute, and only once.", err=True
        )
        self.setLevel(logging.CRITICAL)


def main() -> None:
    """Run the command line. A mistake ends in one line and status 2, and a failed solve in status 3."""
    compiler = logging.getLogger("occupancy.compile")
    compiler.setLevel(logging.INFO)
    compiler.addHandler(_CompileNotice())
    sys.path.append("")  # for names such as my_module:MyLearner
    try:
        sys.exit(commands.main(prog_name="occupancy", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.Abort:
        message, status = "interrupted", 130
    except click.ClickException as error:
        message, status = error.format_message(), 2
    except OSError as error:
        message, status = str(error) if error.filename or not error.strerror else error.strerror, 2
    except (ValueError, SolverError) as error:
        message, status = str(error), 3 if isinstance(error, SolverError) else 2
    click.echo(f"error: {' '.join(message.split())}", err=True)
    sys.exit(status)
