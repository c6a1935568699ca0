"""The options that several commands share."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

import click

from specguard.checking import Leading, Levels, parse_leading

Command = TypeVar("Command", bound=Callable[..., Any])
_LONGEST_WAIT = 86_400

format_option = click.option(
    "--format", "style", type=click.Choice(["text", "json"]), default="text", help="json prints one object."
)


def _ignore(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> tuple[str, ...]:
    try:
        return Levels.parse(ignore=texts).ignore
    except ValueError as error:
        raise click.BadParameter(str(error).removeprefix("ignore: ")) from None


def level_options(command: Command) -> Command:
    command = click.option(
        "--ignore",
        multiple=True,
        metavar="CODE_OR_RULE[:FIELD]",
        callback=_ignore,
        help="Silence one cause, such as dtype:action. May be repeated.",
    )(command)
    return click.option("--strict", is_flag=True, help="Treat warnings as faults.")(command)


def _leading(context: click.Context, parameter: click.Parameter, text: str | None) -> Leading | None:
    if text is None:
        return None
    try:
        return () if text.strip().lower() in ("", "none") else parse_leading(text)
    except ValueError as error:
        raise click.BadParameter(str(error).removeprefix("leading: ")) from None


def _seconds(context: click.Context, parameter: click.Parameter, value: float) -> float:
    if math.isnan(value) or value <= 0:
        raise click.BadParameter("expected a number of seconds above 0")
    return min(value, _LONGEST_WAIT)


def source_options(command: Command) -> Command:
    """The options that become the fields of a `sources.Request`."""
    options = [
        click.option(
            "--leading",
            metavar="AXES",
            callback=_leading,
            help="The axes in front of each field's own shape, such as batch,time; none for a single step. "
            "Trajectory rules run along time.",
        ),
        click.option(
            "--frames",
            type=click.IntRange(0),
            default=4,
            metavar="N",
            show_default=True,
            help="Decode N frames of each camera in each episode, where they are stored as video or image files.",
        ),
        click.option("--table", metavar="NAME", help="Which table of a Reverb checkpoint to read."),
        click.option(
            "--sample",
            type=click.IntRange(0),
            default=0,
            metavar="N",
            help="Read N items from a live Reverb table, beside its signature.",
        ),
        click.option("--consume", is_flag=True, help="Allow --sample on a table where it removes items."),
        click.option(
            "--timeout",
            type=float,
            default=10.0,
            metavar="SECONDS",
            callback=_seconds,
            show_default=True,
            help="How long to wait for each answer of a Reverb server, or for a Dask cluster.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command
