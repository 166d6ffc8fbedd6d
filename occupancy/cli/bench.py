"""`occupancy bench`"""

from pathlib import Path
from typing import Any

import click

from occupancy.benchmarking.benchmark import benchmark
from occupancy.benchmarking.contenders import CONTENDERS
from occupancy.benchmarking.families import FAMILIES
from occupancy.cli.parameters import named_solver, output, quiet
from occupancy.plots.style import format_of


@click.command("bench", epilog=f"Solvers: {', '.join(CONTENDERS)}.\n\nFamilies: {', '.join(FAMILIES)}.")
@click.option(
    "--solver", "solvers", multiple=True, help="A name or module:function.  [default: newton, clarabel, cvxpy, scs]"
)
@click.option(
    "--family", "families", multiple=True, help="A name, or a size such as 10x20x4 or box-10x20x4.  [default: all]"
)
@click.option(
    "--bound-solver", "bound_solvers", multiple=True, help="dp, cvxpy or module:function, for upper occupancies."
)
@click.option("--problems", default=10, show_default=True, help="The most solves in a row of the table.")
@click.option("--seconds", default=2.0, show_default=True, help="Start no more of a row's solves after this long.")
@click.option("--timeout", default=60.0, show_default=True, help="Give up on a row after this many seconds.")
@click.option("--seed", default=0, show_default=True)
@output("--plot", "Save the scaling and the performance profiles as a .png, .pdf or .svg picture.")
@output("--csv", "Save the table.")
@quiet()
def bench_command(plot: Path | None, csv: Path | None, **options: Any) -> None:
    """Time solvers, cold and warm, and judge their answers by the certificate. Repeat an option to add more."""
    if plot is not None:
        format_of(plot)
    for key in ("solvers", "families", "bound_solvers"):
        options[key] = {name: named_solver(name) for name in options[key]}
    if not options["solvers"] and not options["bound_solvers"]:
        del options["solvers"]
    options["families"] = options["families"] or tuple(FAMILIES)
    result = benchmark(**options)
    click.echo(result)
    if csv is not None:
        result.to_csv(csv)
    if plot is not None:
        result.plot(plot)
