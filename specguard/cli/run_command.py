"""`specguard run`."""

from __future__ import annotations

import os

import click

from specguard.checking import Levels
from specguard.cli import common
from specguard.cli.options import level_options
from specguard.report.text import escape, quote
from specguard.running.options import Switches, parse_class


@click.command(
    "run",
    # As under python, whatever follows the script's name is the script's own.
    context_settings={"allow_interspersed_args": False},
    short_help="Run an unchanged script with its buffers guarded.",
)
@click.option("--spec", metavar="FILE", help="Hold every buffer to this spec, not to its own layout.")
@click.option("--warn", is_flag=True, help="Warn about a fault and carry on, instead of raising.")
@level_options
@click.option(
    "--class",
    "classes",
    multiple=True,
    metavar="[MODULE.]CLASS:INSERT[,SAMPLE]",
    help="Guard a hand-written class through these methods, and raise on its faults. May be repeated.",
)
@click.option("--no-discover", is_flag=True, help="Do not look for hand-written buffers.")
@click.option("--envs", is_flag=True, help="Guard Gymnasium and PettingZoo envs too.")
@click.option("--trace-samples", is_flag=True, help="Check that each sampled row went in.")
@click.option(
    "--deferred", is_flag=True, help="Do not wait for a GPU at each insert; report its faults later."
)
@click.option("--write-spec", metavar="FILE", help="Save the spec of the busiest buffer to this new file.")
@click.option("-m", "module", is_flag=True, help="SCRIPT is the name of a module, as in python -m.")
@click.argument("script")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[ARG]...")
def run(
    spec: str | None,
    warn: bool,
    strict: bool,
    ignore: tuple[str, ...],
    classes: tuple[str, ...],
    no_discover: bool,
    envs: bool,
    trace_samples: bool,
    deferred: bool,
    write_spec: str | None,
    module: bool,
    script: str,
    arguments: tuple[str, ...],
) -> None:
    """Run SCRIPT as python would, and guard the buffers that it builds, hand-written ones included.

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
    if write_spec is not None and os.path.lexists(write_spec):
        common.fail(f"{escape(write_spec)} exists; remove it, or give --write-spec another name")
    if write_spec is not None and not os.path.isdir(os.path.dirname(write_spec) or "."):
        common.fail(f"cannot write {escape(write_spec)}: there is no such folder")
    switches = Switches(not no_discover, envs, trace_samples, deferred)
    supervisor.run(
        script, arguments, module, loaded, warn, named, Levels(strict, ignore), switches, write_spec
    )
