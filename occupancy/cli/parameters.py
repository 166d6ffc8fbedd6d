"""Kinds of option that several commands take."""

import logging
from pathlib import Path
from typing import Any

import click

from occupancy.options import imported, is_users, typed

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_NEW_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)


def assignments(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    for text in texts:
        if "=" not in text:
            raise click.BadParameter(f"expected NAME=VALUE, not {text!r}")
    pairs = ([side.strip() for side in text.split("=", 1)] for text in texts)
    # A state's id stays as typed: 01 and 1.10 may be labels.
    return {name: value if name in ("start", "goal") and value[:1] != "[" else typed(value) for name, value in pairs}


def _in_existing_folder(context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
    if path is not None and not path.parent.is_dir():
        raise click.BadParameter(f"the folder {path.parent} does not exist")
    return path


def output(name: str, description: str) -> Any:
    return click.option(name, type=_NEW_FILE, callback=_in_existing_folder, help=description)


def _hush(context: click.Context, option: click.Parameter, is_quiet: bool) -> bool:
    if is_quiet:
        logger = logging.getLogger("occupancy")
        level = logger.level
        context.call_on_close(lambda: logger.setLevel(level))
        logger.setLevel(logging.ERROR)
    return not is_quiet


def quiet(shows_progress: bool = True) -> Any:
    """--quiet. A command that has a progress bar receives `progress`, which is False under this option."""
    description = "Show no progress and no notices; only results and errors."
    return click.option(
        "--quiet", "-q", "progress", is_flag=True, callback=_hush, expose_value=shows_progress, help=description
    )


def named_solver(name: str) -> Any:
    return imported(name) if is_users(name) else name
