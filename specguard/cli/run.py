"""`specguard run`."""

from __future__ import annotations

import os

import click

from specguard.checking import Levels
from specguard.cli import common
from specguard.report.text import quote
from specguard.running.options import parse_class


@click.command(
    "run",
    # As under python, whatever follows the script's name is the script's own.
    context_settings={"allow_interspersed_args": False},
    short_help="Run an unchanged script with its buffers guarded.",
)
@click.option("--spec", metavar="FILE", help="Hold every buffer to this spec, not to its own layout.")
@click.option("--warn", is_flag=True, help="Warn about a fault and carry on, instead of raising.")
@common.level_options
@click.option(
    "--class",
    "classes",
    multiple=True,
    metavar="[MODULE.]CLASS:INSERT[,SAMPLE]",
    help="Also guard a hand-written class, through these methods. May be repeated.",
)
@click.option("-m", "module", is_flag=True, help="SCRIPT is the name of a module, as in python -m.")
@click.argument("script")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[ARG]...")
def run(
    spec: str | None,
    warn: bool,
    strict: bool,
    ignore: tuple[str, ...],
    classes: tuple[str, ...],
    module: bool,
    script: str,
    arguments: tuple[str, ...],
) -> None:
    """Run SCRIPT as python would, and guard every known buffer that it builds.

    A summary of each buffer follows on standard error, even if the process dies in native code. The exit
    status is the script's own.
    """
    from specguard.running import supervisor  # the other commands need none of the guards

    try:
        named = [parse_class(text) for text in classes]
    except ValueError as error:
        common.fail(str(error))
    loaded = None if spec is None else common.load_spec(spec, "text")
    if not module and not os.path.exists(script):
        common.fail(f"there is no script {quote(script, 200)}")
    supervisor.run(script, arguments, module, loaded, warn, named, Levels(strict, ignore))
