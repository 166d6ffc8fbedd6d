"""The command line."""

import math
import sys
from pathlib import Path
from typing import Any

import click
import numpy as np

from occupancy.algorithms.adapters import as_learner
from occupancy.errors import SolverError, real, whole
from occupancy.experiments import names, plots, storage, theory
from occupancy.experiments.benchmarking.benchmark import benchmark
from occupancy.experiments.benchmarking.contenders import CONTENDERS
from occupancy.experiments.benchmarking.families import FAMILIES
from occupancy.experiments.files import naming, write_csv
from occupancy.experiments.result import Result
from occupancy.experiments.run import run
from occupancy.experiments.sweeps.sweep import load_sweep, sweep
from occupancy.experiments.trace import verify
from occupancy.polytope.certificate import certify
from occupancy.solvers.solve import solve

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_NEW_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="occupancy")
def commands() -> None:
    """Online learning in tabular MDPs with heavy-tailed losses."""


def _assignments(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    for text in texts:
        if "=" not in text:
            raise click.BadParameter(f"expected NAME=VALUE, not {text!r}")
    return {name.strip(): names.typed(value.strip()) for name, value in (text.split("=", 1) for text in texts)}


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
@click.option("--regime", help="stochastic, corrupted:BUDGET, phases:FIRST,GROWTH or chaser.  [default: stochastic]")
@click.option("--solver", metavar="newton|clarabel|cvxpy", help="For the FTRL learners.  [default: newton]")
@click.option("--set", "settings", multiple=True, callback=_assignments, metavar="NAME=VALUE", help="For the learner.")
@click.option("--env-set", multiple=True, callback=_assignments, metavar="NAME=VALUE", help="For the environment.")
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
    player = as_learner(names.build_learner(learner, environment, rounds, settings), environment.mdp.layout)
    click.echo(f"{player.label} on {env}: {environment}")
    result = run(player, environment, None if steps else rounds, seed, steps=rounds if steps else None)
    _print_result(result, player.settings.get("solver"))
    if bounds:
        _print_bounds(environment, alpha, rounds, settings.get("sigma"))
    if csv is not None:
        columns = (result.times.tolist(), result.regret.tolist(), result.uniform_regret.tolist())
        about = {"learner": result.label, "preset": result.preset, "seed": seed}
        keys = (result.unit, "regret", "uniform_regret")
        write_csv(csv, [dict(zip(keys, row, strict=True)) | about for row in zip(*columns, strict=True)])
    if plot is not None:
        plots.plot_regret(result, plot, f"{env}, noise {environment.noise}")
    for path in filter(None, (csv, plot)):
        click.echo(f"saved {path}")


def _print_result(result: Result, solver: str | None) -> None:
    unit = result.unit
    click.echo(f"{unit + 's':>12} {'regret':>14} {'uniform policy':>16} {'share':>8} {'regret per ' + unit:>20}")
    for index in np.unique(np.searchsorted(result.times, result.times[-1] * np.array([0.001, 0.01, 0.1, 0.5, 1]))):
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


def _solver(name: str) -> Any:
    return names.imported(name) if names.is_users(name) else name


@commands.command("solve")
@click.argument("file", type=_FILE)
@click.option("--solver", default="newton", show_default=True, help="Or clarabel, cvxpy, mpmath, module:function.")
@click.option("--tol", default=1e-6, show_default=True, help="For the certificate.")
@_output("--out", "Save the problem with its solution x, as .json or .npz.")
def solve_command(file: Path, solver: str, tol: float, out: Path | None) -> int:
    """Solve each problem in FILE. The exit status is 1 if a solution does not pass its certificate."""
    with naming(file):
        items = storage.read_items(file)
        if items[0][0] != "problem":
            raise ValueError(f"it holds a {items[0][0]}, not a problem")
        if out is not None and len(items) > 1:
            raise ValueError(f"it holds {len(items)} problems, and --out takes one")
    passed = True
    for title, problem in _decoded(file, items):
        solution = solve(problem, _solver(solver))
        certificate = certify(problem, solution, tol)
        passed &= certificate.ok
        click.echo(f"{title}objective {solution.objective:.12g} after {solution.iterations} iterations; {certificate}")
        if out is not None:
            storage.save(problem, out, solution)
            click.echo(f"saved {out}")
        elif len(items) == 1:
            click.echo(f"x =\n{np.array2string(solution.x, precision=9)}")
    return int(not passed)


def _decoded(file: Path, items: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """Each item of a file, after words that name it if it is one of several."""
    decoded = []
    for number, (kind, fields) in enumerate(items, 1):
        title = f"{fields.get('name', number)}: " if len(items) > 1 else ""
        with naming(f"{file}: {title}".removesuffix(": ")):
            decoded.append((title, storage.decode(kind, fields, {})))
    return decoded


@commands.command("verify")
@click.argument("file", type=_FILE)
@click.option("--tol", default=1e-6, show_default=True, help="The relative error allowed in each entry.")
@click.option("--atol", default=0.0, show_default=True, help="For a trace, an absolute error allowed besides.")
def verify_command(file: Path, tol: float, atol: float) -> int:
    """Check a trace, or problems that each carry a claimed solution x.

    The exit status is 0 if all agrees, 1 if not, and 2 if FILE cannot be read.
    """
    with naming(file):
        items = storage.read_items(file)
        if items[0][0] not in ("problem", "trace"):
            raise ValueError(f"it holds a {items[0][0]}, not a problem or a trace")
    passed = True
    for (kind, fields), (title, item) in zip(items, _decoded(file, items), strict=True):
        with naming(file):
            verdict = verify(item, tol, atol) if kind == "trace" else certify(item, storage.claim_in(fields, item), tol)
        passed &= verdict.ok
        click.echo(f"{title}{verdict}")
    return int(not passed)


@commands.command("bench", epilog=f"Solvers: {', '.join(CONTENDERS)}.\n\nFamilies: {', '.join(FAMILIES)}.")
@click.option(
    "--solver", "solvers", multiple=True, help="A name or module:function.  [default: newton, clarabel, cvxpy, scs]"
)
@click.option("--family", "families", multiple=True, help="A name, or a size such as 10x20x4.  [default: all names]")
@click.option(
    "--bound-solver", "bound_solvers", multiple=True, help="dp, cvxpy or module:function, for upper occupancies."
)
@click.option("--problems", default=10, show_default=True, help="The most solves in a row of the table.")
@click.option("--seconds", default=2.0, show_default=True, help="Start no more of a row's solves after this long.")
@click.option("--timeout", default=60.0, show_default=True, help="Give up on a row after this many seconds.")
@click.option("--seed", default=0, show_default=True)
@_output("--plot", "Save the scaling and the performance profiles as a .png, .pdf or .svg picture.")
@_output("--csv", "Save the table.")
def bench_command(plot: Path | None, csv: Path | None, **options: Any) -> None:
    """Time solvers, cold and warm, and judge their answers by the certificate. Repeat an option to add more."""
    if plot is not None:
        plots.format_of(plot)
    for key in ("solvers", "families", "bound_solvers"):
        options[key] = {name: _solver(name) for name in options[key]}
    if not options["solvers"] and not options["bound_solvers"]:
        del options["solvers"]
    options["families"] = options["families"] or tuple(FAMILIES)
    result = benchmark(**options)
    click.echo(result)
    if csv is not None:
        result.to_csv(csv)
    if plot is not None:
        result.plot(plot)


@commands.command("sweep")
@click.argument("file", type=_FILE)
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="The results' folder.")
@click.option("--jobs", type=int, help="Local processes.  [default: one a core]")
@click.option("--scheduler", metavar="ADDRESS", help="Use this Dask scheduler's workers instead.")
@click.option("--checkpoint-seconds", default=60.0, show_default=True, help="How often a long run is saved.")
def sweep_command(file: Path, out: Path, **options: Any) -> int:
    """Carry out the runs that a TOML FILE describes. Run it again to resume. The status is 1 if any failed."""
    outcome = sweep(file, out, **options)
    for environment, learners in outcome.results.items():
        click.echo(f"{environment}\n{'median regret':>16} {'worst':>12} {'uniform':>12} {'seeds':>6}")
        for learner, runs in learners.items():
            regrets, uniform = (
                [each.regret[-1] for each in runs],
                np.median([each.uniform_regret[-1] for each in runs]),
            )
            click.echo(
                f"{np.median(regrets):>16,.1f} {max(regrets):>12,.1f} {uniform:>12,.1f} {len(runs):>6}  {learner}"
            )
    for failure in outcome.failures:
        click.echo(f"failed: {failure}", err=True)
    click.echo(f"saved {out / 'summary.csv'}")
    return int(bool(outcome.failures))


@commands.command("plot")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--format", "format_", default="png", show_default=True, type=click.Choice(plots.FORMATS))
def plot_command(folder: Path, format_: str) -> None:
    """Draw the regret in each environment of the sweep in FOLDER, into FOLDER/plots."""
    outcome = load_sweep(folder)
    if not outcome.results:
        raise ValueError(f"no run in {folder} has finished")
    if outcome.failures:
        click.echo(f"{len(outcome.failures):,} runs have not finished, and are left out", err=True)
    for path in outcome.plot(folder / "plots", format_):
        click.echo(f"saved {path}")


def main() -> None:
    """Run the command line. A mistake ends in one line and status 2, and a failed solve in status 3."""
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
