"""The spec that a source gives itself: its format's schema, or else the form that most of its data has."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from specguard.arrays import containers, describe
from specguard.inference import Inference
from specguard.report import Path
from specguard.report.text import dotted
from specguard.sources import Chunk, Request, Source, SourceError, datasets, open_source
from specguard.sources.base import Scope
from specguard.sources.failures import explained
from specguard.sources.recognition import explaining
from specguard.spec import Spec
from specguard.spec.field import walk
from specguard.spec.model import label

#: The parts of a dataset whose forms are compared, and the chunks of each.
_PARTS, _CHUNKS = 3, 200
Form = frozenset[tuple[Path, str, tuple[Any, ...]]]


@contextlib.contextmanager
def opened(location: str, request: Request) -> Iterator[tuple[Source, Spec, str]]:
    """The source, opened for the request's spec or else for its own; that spec; and what messages call it."""
    spec, name = request.spec, label(request.spec) if request.spec else ""
    if spec is None:
        # A live table's items are not read for this.
        with open_source(location, dataclasses.replace(request, frames=0, sample=0)) as first:
            spec, name = _own(first)
            request = dataclasses.replace(request, spec=spec)
            if first.dataset is not None and first.dataset.reopen is not None:
                with explained():
                    source = datasets.source(first.dataset.reopen(request), request)
                yield dataclasses.replace(source, chunks=explaining(source.chunks)), spec, name
                return
        del first  # a pickle is held whole
    with open_source(location, request) as source:
        yield source, spec, name


def _own(source: Source) -> tuple[Spec, str]:
    if schema := schema_of(source):
        return schema, "its own schema"
    inference = Inference(values=False)
    if source.dataset is None:
        take_in(source, _enough_of(source.chunks), inference)
    else:
        sample = list(_sample(source))
        take_in(source, sample, inference, _usual_form(sample))
    try:
        return inference.spec(), "the form of its data"
    except ValueError as error:
        raise SourceError(str(error)) from None


def left_open(spec: Spec) -> dict[str, str]:
    """Where a spec that was taken from the episodes allows several forms, as lines for "Not checked"."""
    why = "it varies, with no clear majority"
    lines = {}
    for path, field in walk(spec._sized):
        if field.optional:
            lines[f"the presence of {dotted(path)}"] = why
        if field.kind == "array" and not all(type(size) is int for size in field.shape):
            lines[f"the size of {dotted(path)}"] = why
    return lines


def schema_of(source: Source) -> Spec | None:
    return source.declared or (source.dataset.schema if source.dataset else None)


def usual_form(source: Source) -> Form | None:
    """The form that most episodes have, if there is one. The others are then the odd ones."""
    return None if source.dataset is None else _usual_form(list(_sample(source)))


def take_in(
    source: Source,
    chunks: Iterable[Chunk],
    inference: Inference,
    usual: Form | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> tuple[Chunk, int]:
    """Show the chunks of the `usual` form to the inference. Returns the last of them, and the other chunks' rows."""
    rows, odd, latest, is_odd = 0, 0, None, False
    for chunk in chunks:
        if chunk.rows:
            rows += chunk.rows
            progress(rows, source.rows)
            if is_odd := usual is not None and _form(chunk) != usual:
                odd += chunk.rows
                continue
            layout, latest = source.layout_of(chunk), chunk
            try:
                inference.add(chunk.record, layout.leading, layout.ignore, layout.lists)
            except ValueError as error:
                raise SourceError(str(error)) from None
        elif chunk.scope is Scope.TAIL and latest is not None and not is_odd:
            # Beside the other fields of the rows before it, so that these do not look optional.
            inference.add({**latest.record, **chunk.record}, chunk.leading, source.layout.ignore)
    if latest is None:
        raise SourceError("it holds no rows to infer a spec from")
    return latest, odd


def _enough_of(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """The rows of a table all have one form, so its first chunk will do."""
    for chunk in chunks:
        yield chunk
        if chunk.scope is Scope.VALUES and chunk.rows:
            return


def _sample(source: Source) -> Iterator[Chunk]:
    """Stand-ins for the first chunks of some parts, from all over the dataset."""
    dataset = source.dataset
    assert dataset is not None
    parts = range(0, len(dataset.sizes), max(len(dataset.sizes) // _PARTS, 1))
    for blocks in [dataset.sample()] if dataset.sample else map(dataset.read, parts):
        most = _CHUNKS * (_PARTS if dataset.sample else 1)
        for chunk in itertools.islice(explaining(datasets.chunks_of(dataset, None, blocks)), most):
            if chunk.scope is Scope.OUTLINE:
                yield dataclasses.replace(chunk, scope=Scope.VALUES, record=_without_ignored(chunk, source))
            elif chunk.scope is Scope.ALL:
                yield chunk


def _without_ignored(chunk: Chunk, source: Source) -> Any:
    record = chunk.record
    return (
        {k: v for k, v in record.items() if (k,) not in source.layout.ignore}
        if type(record) is dict
        else record
    )


def _usual_form(chunks: list[Chunk]) -> Form | None:
    votes = collections.Counter[Form]()
    for chunk in chunks:
        if chunk.scope is Scope.ALL:  # single steps, whose sizes may rightly vary
            return None
        votes[_form(chunk)] += len(chunk.episodes.ids) if chunk.episodes else 1
    counts = [*sorted(votes.values(), reverse=True), 0, 0]
    is_clear = counts[0] > votes.total() / 2 or (counts[0] >= 2 * counts[1] and counts[0] > votes.total() / 3)
    return votes.most_common(1)[0][0] if is_clear else None


def _form(chunk: Chunk) -> Form:
    arrays = ((path, describe(leaf)) for path, leaf in containers.leaves(chunk.record))
    return frozenset(
        (path, x.dtype.rpartition("-endian ")[2], (x.shape or ())[len(chunk.leading) :])
        for path, x in arrays
        if x is not None
    )
