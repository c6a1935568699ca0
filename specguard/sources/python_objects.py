"""Hand-written memories, pickled or saved with `torch.save`: a set of columns, or a list of steps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from specguard.arrays import containers
from specguard.checking import Layout, Order
from specguard.report import Path
from specguard.report.text import dotted, listing, plural
from specguard.sources import flashbax_state, nesting, pickles, rings, tables, unread
from specguard.sources.base import Chunk, Request, Source, SourceError
from specguard.sources.columns import Column, presented
from specguard.spec import Field
from specguard.spec.field import MAX_FIELDS, MAX_LEVELS, child

Unwrap = Callable[[Any], Any]
#: Settings that a memory often keeps beside its data. They are ignored, like everything else, uncalled.
_SETTINGS = (
    "torch.device",
    "torch.Size",
    "torch._C.Generator",
    "numpy.",
    "random.",
    "jax.",
    "gymnasium.",
    "gym.",
    "pathlib.",
    "builtins.set",
    "builtins.range",
)


def read(kind: str, value: Any, unwrap: Unwrap, request: Request) -> Source:
    skipped: dict[str, str] = {}
    columns, lists = contents(value, unwrap, skipped)
    if state := flashbax_state.find(columns, request):
        return tables.of_flashbax(kind, state, request, skipped)
    declared = {} if request.spec is None else request.spec.fields
    if declared and columns.keys() == {(position,) for position in range(len(declared))}:
        columns = nesting.named_in_order(columns, request.spec)
    if homes := _homes([*columns, *lists], declared):
        home = _largest(
            homes, {**columns, **{p: _cells(items, unwrap) for p, items in lists.items()}}, declared
        )
        skipped = {f"what lies outside {dotted(home)}": "not in the spec"}
        # Numbers on the way down stay, since they may say which rows are filled.
        numbers = {p[-1:]: c for p, c in columns.items() if not c.shape and p[:-1] == home[: len(p) - 1]}
        columns, lists = {**numbers, **nesting.below(home, columns)}, nesting.below(home, lists)
    for path in [path for path in lists if _is_column(path, lists, columns, declared, unwrap)]:
        columns[path] = _cells(lists.pop(path), unwrap)
    has_rows = any(c.shape and path[0] in declared for path, c in columns.items() if path)
    of_steps = {path: items for path, items in lists.items() if not _is_log(items, unwrap)}
    if has_rows or () in columns or (any(c.shape for c in columns.values()) and not of_steps):
        skipped.update(dict.fromkeys(map(dotted, lists), "a list, and not in the spec"))
        left_out = {
            dotted(path): _size_of_list(items, unwrap)
            for path, items in of_steps.items()
            if not unread.is_allowed(request.spec, path)
        }
        advice = f"save it by itself, or name it in the spec; {unread.ALLOW_EXTRA}"
        unread.require_most(sum(map(unread.size, columns.values())), left_out, "a list beside arrays", advice)
        return tables.plain(
            kind, {path or ("data",): c for path, c in columns.items()}, request, skipped=skipped
        )
    if len(lists) != 1:
        found = (
            f"several lists ({listing(map(dotted, lists))})" if lists else "no arrays and no list of steps"
        )
        raise SourceError(f"it holds {found}; save a dict of arrays, or one list or deque of steps")
    skipped.update(dict.fromkeys(map(dotted, columns), "not part of the list of steps"))
    ((place, steps),) = lists.items()
    if not declared:  # then nothing says that the list is the data, and not the arrays beside it
        beside = {
            dotted(p): unread.size(c) for p, c in columns.items() if p[:-1] == place[:-1] and c.shape[1:]
        }
        advice = "save only the steps or only the arrays, or give a spec that names their fields"
        why = f"arrays beside the list {dotted(place)}"
        if beside:
            unread.require_most(_size_of_list(steps, unwrap), beside, why, advice)
    return list_of_steps(kind, steps, unwrap, request, skipped, rings.saved_cursor(columns) or 0)


def contents(
    value: Any, unwrap: Unwrap, skipped: dict[str, str]
) -> tuple[dict[Path, Column], dict[Path, list[Any]]]:
    """The arrays and the lists in `value`, by path."""
    columns, lists, pending = {}, {}, [((), value)]
    for path, item in pending:
        item = unwrap(item)
        if isinstance(item, pickles.Stub) and not item.name.startswith(_SETTINGS):
            pickles.refuse_calls(item)
            item = item.items or item.attributes or item.entries or item.args
        if len(path) > MAX_LEVELS or len(pending) > MAX_FIELDS:
            raise SourceError("it is nested too deeply, contains itself, or has too many fields")
        if isinstance(item, dict):
            pending += [((*path, str(key)), inner) for key, inner in item.items()]  # type: ignore[misc]
        elif isinstance(item, tuple):
            pending += [((*path, position), inner) for position, inner in enumerate(item)]  # type: ignore[misc]
        elif isinstance(item, list):
            lists[path] = item
        elif isinstance(item, Column):
            columns[path] = item
        elif isinstance(item, np.ndarray | np.generic | bool | int | float):
            columns[path] = Column.of(np.asarray(item))
        elif path and item is not None:
            skipped[dotted(path)] = "not an array"
    return columns, lists  # type: ignore[return-value]


def _homes(paths: list[Path], declared: Any) -> list[Path]:
    """Where most of the spec's fields lie: a memory may be one entry of a checkpoint."""
    found = {path[: at + 1] for path in paths for at, key in enumerate(path) if key in declared}
    counts = Counter(path[:-1] for path in sorted(found, key=lambda path: (len(path), str(path))))
    most = max(counts.values(), default=0)
    if most * 2 <= len(declared) or counts[()]:
        return []
    return [home for home, count in counts.items() if count == most]


def _largest(homes: list[Path], columns: dict[Path, Column], declared: Any) -> Path:
    """The one to read. Raises if the others hold more, as the episodes of a dataset do."""
    if len(homes) == 1:
        return homes[0]
    sizes = dict.fromkeys(homes, 0)
    for path, column in columns.items():
        home = next(
            (path[:at] for at, key in enumerate(path) if key in declared and path[:at] in sizes), None
        )
        if home is not None:
            sizes[home] += unread.size(column)
    largest = max(sizes, key=sizes.__getitem__)
    unread.require_most(
        sizes.pop(largest),
        {dotted(home): size for home, size in sizes.items()},
        f"they hold the spec's fields, as {dotted(largest)} does",
        "join their arrays, or save each to a file of its own",
    )
    return largest


def _cells(items: list[Any], unwrap: Unwrap) -> Column:
    return Column.of_cells(items, lambda item: pickles.plain(item, unwrap))


def _size_of_list(items: list[Any], unwrap: Unwrap) -> int:
    try:
        return unread.size(_cells(items, unwrap))
    except SourceError:  # it holds no data, but callbacks, say
        return 0


def _is_log(items: list[Any], unwrap: Unwrap) -> bool:
    """Whether it is a list of single numbers, such as the returns of episodes."""
    return bool(items) and all(
        isinstance(item, bool | int | float) or getattr(item, "shape", None) == ()
        for item in map(unwrap, items)
    )


def _is_column(
    path: Path, lists: dict[Path, list[Any]], columns: dict[Path, Column], declared: Any, unwrap: Unwrap
) -> bool:
    """Whether a list holds one field of each step, as in `{"obs": [...], "action": [...]}`."""
    if declared or not path:
        return bool(path) and path[0] in declared
    lengths = {len(items) for items in lists.values()}
    # One vector beside a list of steps is likelier to be their priorities than a field. A bare array is no step.
    wide = {column.shape[0] for column in columns.values() if len(column.shape) > 1}
    if not wide and lists[path] and getattr(unwrap(lists[path][0]), "shape", None):
        wide = {column.shape[0] for column in columns.values() if column.shape}
    return len(lengths) == 1 and (len(lists) > 1 or wide == lengths)


def list_of_steps(
    kind: str,
    steps: Sequence[Any],
    unwrap: Unwrap,
    request: Request,
    skipped: dict[str, str],
    cursor: int = 0,
) -> Source:
    """Each entry is one step, or with `--leading` a batch of them. None marks an unfilled slot."""
    root = None if request.spec is None else request.spec._sized
    rows = [row for run in rings.ring(len(steps), cursor) for row in range(run.start, run.stop)]
    rows = [row for row in rows if steps[row] is not None]
    if len(rows) < len(steps):
        skipped[plural(len(steps) - len(rows), "row")] = "not filled"
    inner = (request.leading or ())[1:]
    ordered = request.leading is None or "time" in request.leading

    def chunks() -> Iterator[Chunk]:
        for row in rows:
            record = _named(pickles.plain(steps[row], unwrap), root)
            arrays = (leaf for _, leaf in containers.leaves(record) if np.ndim(leaf) >= len(inner))
            shape = tuple(np.shape(next(arrays, np.zeros([1] * len(inner))))[: len(inner)]) if inner else ()
            axes, follows = tuple(map(str, inner)), "time" not in inner
            yield Chunk(record, inner, shape, (0,) * len(inner), axes, {"row": row}, follows=follows)

    return Source(
        kind,
        request.spec,
        len(rows),
        chunks(),
        Layout(order=Order.stored(ordered), lists=True),
        skipped=skipped,
        assumed=not request.leading,
    )


def _named(value: Any, field: Field | None) -> Any:
    """`value` with the spec's names, in the spec's order, on the tuples that stand for its groups."""
    if isinstance(value, tuple) and field is not None and field.fields and len(value) == len(field.fields):
        value = dict(zip(field.fields, value, strict=True))
    if isinstance(value, dict):
        return {key: _named(item, field and child(field, key)) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(_named(item, field and child(field, position)) for position, item in enumerate(value))
    return presented(value) if isinstance(value, np.ndarray) else value
