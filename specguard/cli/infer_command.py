"""`specguard infer`."""

from __future__ import annotations

import os
from typing import Any

import click

from specguard.auditing.inferring import infer_spec
from specguard.cli import common
from specguard.cli.options import source_options
from specguard.report.text import escape
from specguard.sources import Request, SourceError
from specguard.spec import dumps


@click.command(short_help="Print a spec that a source passes.")
@click.argument("source")
@click.option("-o", "--output", metavar="FILE", help="Write the spec to FILE in place of printing it.")
@click.option("--force", is_flag=True, help="Overwrite FILE if it exists.")
@click.option("--bounds", is_flag=True, help="Add round bounds around the values seen.")
@click.option("--roles", is_flag=True, help="Give roles to fields with the usual names.")
@source_options
def infer(source: str, output: str | None, force: bool, bounds: bool, roles: bool, **options: Any) -> None:
    """Print a spec of the structure, dtypes and shapes of SOURCE."""
    if output is not None:
        common.refuse_inputs(output, [source])
        if os.path.lexists(output) and not force:
            common.fail(f"{escape(output)} exists; pass --force to overwrite it")
    try:
        with common.progress(source) as advance:
            spec, notes = infer_spec(source, Request(**{**options, "frames": 0}), advance, bounds, roles)
    except (SourceError, ValueError) as error:
        common.fail(f"{escape(source)}: {error}")
    for note in notes:
        common.say(note, error=True)
    if output is None:
        common.say(dumps(spec).rstrip("\n"))
    else:
        common.write(output, dumps(spec), force)
