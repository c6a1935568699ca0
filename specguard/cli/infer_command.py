"""`specguard infer`."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from typing import Any

import click

from specguard.auditing import specs
from specguard.checking import Engine
from specguard.cli import common
from specguard.cli.options import source_options
from specguard.inference import Inference
from specguard.report.text import dotted, escape, listing, plural
from specguard.sources import Request, SourceError, open_source
from specguard.sources.conventions import viewed_as
from specguard.spec import Spec, dumps
from specguard.spec.editing import unbounded
from specguard.spec.field import walk
from specguard.spec.roles import by_name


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
            spec, notes = _inferred(source, Request(**{**options, "frames": 0}), advance, bounds, roles)
    except (SourceError, ValueError) as error:
        common.fail(f"{escape(source)}: {error}")
    for note in notes:
        common.say(note, error=True)
    if output is None:
        common.say(dumps(spec).rstrip("\n"))
    else:
        common.write(output, dumps(spec), force)


def _inferred(
    location: str, request: Request, advance: Any, bounds: bool, roles: bool
) -> tuple[Spec, list[str]]:
    inference = Inference(bounds, roles)
    with contextlib.ExitStack() as opened:
        source = opened.enter_context(open_source(location, request))
        if source.declared is not None:
            return source.declared if bounds else Spec(unbounded(source.declared.root)), []
        if schema := specs.schema_of(source):  # its columns then nest as the schema's fields do
            source = opened.enter_context(open_source(location, dataclasses.replace(request, spec=schema)))
        usual = None if schema else specs.usual_form(source)
        last, odd = specs.take_in(source, source.chunks, inference, usual, advance)
    spec, latest, axes = (
        inference.spec(),
        last.record,
        source.layout_of(last)._replace(scalars=(), partial=False),
    )
    if schema:
        root = specs.with_bounds(schema.root, spec.root) if bounds else unbounded(schema.root)
        spec = Spec(root, roles=by_name(root) if roles else None)
    kept = {dotted(path) for path, _ in walk(schema.root)} if schema else ()
    notes = [
        f"note: left out {escape(what)} ({why})" for what, why in source.skipped.items() if what not in kept
    ]
    if odd:
        notes.append(
            f"warning: {plural(odd, 'row')} differ from most episodes, so `specguard check` will fail."
        )
    notes += [f"note: left out {dotted(path)} (no field can describe it)" for path in inference.opaque]
    if inference.non_finite:
        names = listing(map(dotted, inference.non_finite))
        notes.append(
            f"warning: NaN or infinity in {names}. The spec forbids it, so `specguard check` will fail."
        )
    # What no spec can allow, such as a foreign byte order.
    view = source.dataset and source.dataset.view
    for fault in (
        Engine((view and viewed_as(spec, view)) or spec, axes, values=False).check(latest).violations
    ):
        name = dotted(fault.path)
        notes.append(
            f"warning: {name} is {fault.actual}. The spec forbids it, so `specguard check` will fail."
        )
    return spec, notes
