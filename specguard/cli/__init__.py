"""The `specguard` command."""

from __future__ import annotations

import errno
import importlib
import os
import signal
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import click

import specguard
from specguard.cli import common

__all__ = ["main"]

#: As a shell reports SIGPIPE, which Windows has no name for.
_PIPE_CLOSED = 141
#: The module of each command. It is imported only when it is needed, so that `run` does not wait for the readers.
_MODULES = {
    "audit": "check_command",
    "check": "check_command",
    "diff": "diff_command",
    "infer": "infer_command",
    "run": "run_command",
}


class _Commands(Mapping[str, click.Command]):
    def __getitem__(self, name: str) -> click.Command:
        return getattr(importlib.import_module(f"specguard.cli.{_MODULES[name]}"), name)

    def __iter__(self) -> Iterator[str]:
        return iter(_MODULES)

    def __len__(self) -> int:
        return len(_MODULES)


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # click would exit with 1, which here means that faults were found
            sys.exit(128 + signal.SIGINT)
        except BrokenPipeError:  # the same, after `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
            sys.exit(_PIPE_CLOSED)
        except OSError as error:
            if (
                error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
                or ctx.invoked_subcommand == "run"
            ):
                raise
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            common.fail(f"cannot write the output: {error.strerror}")


def _show_version(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted and not context.resilient_parsing:
        from specguard.arrays import compiled

        click.echo(f"specguard, version {specguard.__version__}\nChecks run {compiled.STATUS}.")
        context.exit()


@click.group(cls=_Group, commands=_Commands(), context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_version,
    help="Show the version and exit.",
)
def main() -> None:
    """Hold replay buffers against one trajectory spec.

    Exit status: 0 conforms, 1 violations, 2 bad spec, unreadable source or wrong usage.
    """
