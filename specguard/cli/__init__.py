"""The `specguard` command."""

from __future__ import annotations

import click

import specguard
from specguard.cli.check_command import check
from specguard.cli.diff_command import diff
from specguard.cli.infer_command import infer
from specguard.cli.run import run

__all__ = ["main"]


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(specguard.__version__, prog_name="specguard")
def main() -> None:
    """Hold replay buffers against one trajectory spec.

    Exit status: 0 conforms, 1 violations, 2 bad spec, unreadable source or wrong usage.
    """


for command in (check, infer, diff, run):
    main.add_command(command)
