"""How the commands print, write files and fail."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import click

from specguard.report import SpecError
from specguard.report.text import escape
from specguard.report.whole_files import write_whole
from specguard.spec import Spec, load

VIOLATIONS, UNUSABLE = 1, 2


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
