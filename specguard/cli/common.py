"""What the commands share: their options, their way of failing, and how they write."""

from __future__ import annotations

import contextlib
import json
import math
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeVar

import click

from specguard.checking import Leading, Levels, parse_leading
from specguard.report import SpecError
from specguard.report.text import escape
from specguard.report.whole_files import write_whole
from specguard.spec import Spec, load

Command = TypeVar("Command", bound=Callable[..., Any])
VIOLATIONS, UNUSABLE = 1, 2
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


def say(text: str, error: bool = False) -> None:
    """Print, also where the terminal's encoding lacks some character of a field's name."""
    encoding = getattr(sys.stderr if error else sys.stdout, "encoding", None) or "utf-8"
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding), err=error)


def say_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=2))


def fail(message: str, style: str = "text") -> NoReturn:
    if style == "json":
        errors = [{"source": None, "message": message}]
        say_json(
            {"ok": False, "violations": [], "warnings": [], "notes": [], "errors": errors, "sources": []}
        )
    say(f"error: {message}", error=True)
    sys.exit(UNUSABLE)


def load_spec(path: str, style: str) -> Spec:
    try:
        return load(path)
    except SpecError as error:
        fail(str(error), style)


def refuse_inputs(output: str, inputs: list[str], style: str = "text") -> None:
    """Fail if writing `output` would change something that the command reads."""
    target = os.path.realpath(output)
    for name in inputs:
        same = os.path.exists(name) and os.path.exists(output) and os.path.samefile(name, output)
        inside = os.path.isdir(name) and target.startswith(os.path.join(os.path.realpath(name), ""))
        if same or inside:
            fail(f"{escape(output)} would be written into {escape(name)}, which is only ever read", style)


def write(path: str, text: str, overwrite: bool, style: str = "text") -> None:
    try:
        with write_whole(path, overwrite) as file:
            file.write(text.replace("\n", os.linesep).encode("utf-8", "backslashreplace"))
    except OSError as error:
        fail(f"cannot write {escape(path)}: {error.strerror}", style)


@contextlib.contextmanager
def progress(name: str) -> Iterator[Callable[[int, int], None]]:
    """A bar on standard error while a source is read, if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich import progress as bars
    from rich.console import Console

    label = bars.TextColumn("{task.description}", markup=False)
    columns = (label, bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn())
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(escape(name), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=max(total, done))
