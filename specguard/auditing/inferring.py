"""The spec that `specguard infer` prints for a whole source, and what it has to say beside it."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator

from specguard.auditing import specs
from specguard.checking import Engine
from specguard.inference import Inference
from specguard.report import Path
from specguard.report.text import dotted, escape, listing, plural
from specguard.sources import Chunk, Request, Source, open_source
from specguard.sources.conventions import viewed_as
from specguard.spec import Field, Spec
from specguard.spec.editing import at, changed, map_fields, unbounded
from specguard.spec.field import walk
from specguard.spec.roles import by_name

_WILL_FAIL = "so `specguard check` will fail."


def infer_spec(
    location: str, request: Request, progress: Callable[[int, int], None], bounds: bool, roles: bool
) -> tuple[Spec, list[str]]:
    """The spec, and lines on what it leaves out and on what will not pass it."""
    inference = Inference(bounds, roles)
    with contextlib.ExitStack() as opened:
        source = opened.enter_context(open_source(location, request))
        if source.declared is not None:
            root = source.declared.root if bounds else unbounded(source.declared.root)
            return Spec(root, roles=by_name(root) if roles else None), []
        if schema := specs.schema_of(source):  # its columns then nest as the schema's fields do
            source = opened.enter_context(open_source(location, dataclasses.replace(request, spec=schema)))
        usual = None if schema else specs.usual_form(source)
        last, odd_rows = specs.take_in(source, source.chunks, inference, usual, progress)
    spec = inference.spec()
    if schema:
        root = _with_bounds(schema.root, spec.root) if bounds else unbounded(schema.root)
        spec = Spec(root, roles=by_name(root) if roles else None)
    return spec, [*_remarks(source, schema, inference, odd_rows), *_unavoidable_faults(spec, source, last)]


def _with_bounds(schema: Field, inferred: Field) -> Field:
    """The schema's own bounds, and the inferred ones for the fields that have none."""

    def fill(path: Path, field: Field) -> Field:
        seen = at(inferred, path)
        if field.kind != "array" or seen is None or seen.dtype != field.dtype or field != unbounded(field):
            return field
        return changed(field, min=seen.min, max=seen.max)

    return map_fields(schema, fill)


def _remarks(source: Source, schema: Spec | None, inference: Inference, odd_rows: int) -> Iterator[str]:
    kept = {dotted(path) for path, _ in walk(schema.root)} if schema else ()
    for what, why in source.skipped.items():
        if what not in kept:
            yield f"note: left out {escape(what)} ({why})"
    if odd_rows:
        yield f"warning: {plural(odd_rows, 'row')} differ from most episodes, {_WILL_FAIL}"
    for path in inference.opaque:
        yield f"note: left out {dotted(path)} (no field can describe it)"
    if inference.non_finite:
        names = listing(map(dotted, inference.non_finite))
        yield f"warning: NaN or infinity in {names}. The spec forbids it, {_WILL_FAIL}"


def _unavoidable_faults(spec: Spec, source: Source, chunk: Chunk) -> Iterator[str]:
    """What no spec can allow, such as a foreign byte order."""
    view = source.dataset and source.dataset.view
    layout = source.layout_of(chunk)._replace(scalars=(), partial=False)
    engine = Engine((view and viewed_as(spec, view)) or spec, layout, values=False)
    for fault in engine.check(chunk.record).violations:
        yield f"warning: {dotted(fault.path)} is {fault.actual}. The spec forbids it, {_WILL_FAIL}"
