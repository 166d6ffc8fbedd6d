"""The entry point, and the exit status of each kind of error."""

import sys

import click

from occupancy.cli.bench import bench_command
from occupancy.cli.plan import plan_command
from occupancy.cli.run import run_command
from occupancy.cli.solve import solve_command, verify_command
from occupancy.cli.sweep import plot_command, sweep_command, table_command
from occupancy.errors import SolverError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="occupancy")
def commands() -> None:
    """Online learning in tabular MDPs with heavy-tailed losses."""


for command in (run_command, plan_command, solve_command, verify_command, bench_command):
    commands.add_command(command)
for command in (sweep_command, plot_command, table_command):
    commands.add_command(command)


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
