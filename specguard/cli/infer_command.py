"""`specguard infer`."""

from __future__ import annotations

import os
from typing import Any

import click

from specguard.checking import Engine
from specguard.cli import common
from specguard.inference import Inference
from specguard.report.text import dotted, escape, listing
from specguard.sources import Request, Source, SourceError, open_source
from specguard.sources.base import Scope
from specguard.spec import Spec, dumps
from specguard.spec.editing import unbounded


@click.command(short_help="Print a spec that a source passes.")
@click.argument("source")
@click.option("-o", "--output", metavar="FILE", help="Write the spec to FILE in place of printing it.")
@click.option("--force", is_flag=True, help="Overwrite FILE if it exists.")
@click.option("--bounds", is_flag=True, help="Add round bounds around the values seen.")
@click.option("--roles", is_flag=True, help="Give roles to fields with the usual names.")
@common.source_options
def infer(source: str, output: str | None, force: bool, bounds: bool, roles: bool, **options: Any) -> None:
    """Print a spec of the structure, dtypes and shapes of SOURCE."""
    if output is not None:
        common.refuse_inputs(output, [source])
        if os.path.lexists(output) and not force:
            common.fail(f"{escape(output)} exists; pass --force to overwrite it")
    try:
        with common.progress(source) as advance, open_source(source, Request(**options)) as opened:
            spec, notes = _inferred(opened, Inference(bounds, roles), advance, bounds)
    except (SourceError, ValueError) as error:
        common.fail(f"{escape(source)}: {error}")
    for note in notes:
        common.say(note, error=True)
    if output is None:
        common.say(dumps(spec).rstrip("\n"))
    else:
        common.write(output, dumps(spec), force)


def _inferred(source: Source, inference: Inference, advance: Any, bounds: bool) -> tuple[Spec, list[str]]:
    if source.declared is not None:
        return source.declared if bounds else Spec(unbounded(source.declared.root)), []
    rows, latest = 0, {}
    for chunk in source.chunks:
        if chunk.rows:
            layout = source.layout_of(chunk)
            inference.add(chunk.record, layout.leading, layout.ignore)
            rows += chunk.rows
            advance(rows, source.rows)
            latest, axes = chunk.record, layout._replace(scalars=(), partial=False)
        elif chunk.scope is Scope.TAIL:
            # Beside the other fields of the rows before it, so that these do not look optional.
            inference.add({**latest, **chunk.record}, chunk.leading, source.layout.ignore)
    if not rows:
        raise SourceError("it holds no rows to infer a spec from")
    spec = inference.spec()
    notes = [f"note: left out {escape(what)} ({why})" for what, why in source.skipped.items()]
    notes += [f"note: left out {dotted(path)} (no field can describe it)" for path in inference.opaque]
    if inference.non_finite:
        names = listing(map(dotted, inference.non_finite))
        notes.append(
            f"warning: NaN or infinity in {names}. The spec forbids it, so `specguard check` will fail."
        )
    # What no spec can allow, such as a foreign byte order.
    for fault in Engine(spec, axes, values=False).check(latest).violations:
        name = dotted(fault.path)
        notes.append(
            f"warning: {name} is {fault.actual}. The spec forbids it, so `specguard check` will fail."
        )
    return spec, notes
