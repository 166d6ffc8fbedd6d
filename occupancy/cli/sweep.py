"""`occupancy sweep`, `occupancy plot` and `occupancy table`"""

from pathlib import Path
from typing import Any

import click

from occupancy.cli.parameters import FILE, quiet
from occupancy.plots import legends, regret, style
from occupancy.sweeps.sweep import SweepResult, load_sweep, sweep
from occupancy.sweeps.tables import FORMATS

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
_average = click.option(
    "--average", default="median", show_default=True, type=click.Choice(regret.AVERAGES), help="Over seeds."
)


@click.command("sweep")
@click.argument("file", type=FILE)
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="The results' folder.")
@click.option("--jobs", type=int, help="Local processes.  [default: one a core]")
@click.option("--scheduler", metavar="ADDRESS", help="Use this Dask scheduler's workers instead.")
@click.option("--checkpoint-seconds", default=60.0, show_default=True, help="How often a long run is saved.")
@quiet()
def sweep_command(file: Path, out: Path, **options: Any) -> int:
    """Carry out the runs that a TOML FILE describes. Run it again to resume. The status is 1 if any failed."""
    outcome = sweep(file, out, **options)
    if outcome.results:
        click.echo(outcome.table())
    for failure in outcome.failures:
        click.echo(f"failed: {failure}", err=True)
    click.echo(f"saved {out / 'summary.csv'}")
    return int(bool(outcome.failures))


@click.command("plot")
@click.argument("folder", type=_FOLDER)
@click.option("--format", "format_", default="png", show_default=True, type=click.Choice(style.FORMATS))
@click.option("--scale", type=click.Choice(regret.SCALES), help="[default: both, or linear in a narrow figure]")
@_average
@click.option("--legend", default="below", show_default=True, type=click.Choice(legends.PLACES), help="Its place.")
@click.option("--title/--no-title", "titled", default=True, help="Whether to write the environment's label above.")
@click.option("--slope", "slopes", type=float, multiple=True, help="Add a line that grows as this power of time.")
@click.option("--size", type=(float, float), metavar="WIDTH HEIGHT", help="In inches.")
@quiet(shows_progress=False)
def plot_command(folder: Path, format_: str, **options: Any) -> None:
    """Draw the regret in each environment of the sweep in FOLDER, into FOLDER/plots."""
    for path in _finished(folder).plot(folder / "plots", format_, **options):
        click.echo(f"saved {path}")


@click.command("table")
@click.argument("folder", type=_FOLDER)
@click.option("--format", default="markdown", show_default=True, type=click.Choice(FORMATS))
@_average
@quiet(shows_progress=False)
def table_command(folder: Path, **options: Any) -> None:
    """Print the final regret and violation of each learner in each environment of the sweep in FOLDER."""
    click.echo(_finished(folder).table(**options), nl=False)


def _finished(folder: Path) -> SweepResult:
    outcome = load_sweep(folder)
    if not outcome.results:
        raise ValueError(f"no run in {folder} has finished")
    if outcome.failures:
        click.echo(f"{len(outcome.failures):,} runs have not finished, and are left out", err=True)
    return outcome
