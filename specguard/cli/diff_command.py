"""`specguard diff`."""

from __future__ import annotations

import sys

import click

from specguard import comparison
from specguard.cli import common
from specguard.cli.options import format_option


@click.command(short_help="List the changes between two specs.")
@click.argument("old")
@click.argument("new")
@format_option
def diff(old: str, new: str, style: str) -> None:
    """List the changes from spec OLD to spec NEW.

    The exit status is 1 if data that is valid under OLD could fail NEW.
    """
    result = comparison.diff(common.load_spec(old, style), common.load_spec(new, style))
    if style == "json":
        common.say_json({"ok": not result.breaking, **result.to_dict()})
    else:
        common.say(str(result))
    sys.exit(common.VIOLATIONS if result.breaking else 0)
