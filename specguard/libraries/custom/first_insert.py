"""What the first insert into a found buffer shows: whether it brings a step at all, and which axis leads."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from specguard.arrays import Array, containers, describe, devices
from specguard.checking import Layout, Leading
from specguard.expecting import learning
from specguard.expecting.unlisted import INFO, attributes, is_info
from specguard.libraries.custom.columns import columns
from specguard.report import Path
from specguard.report.text import plural
from specguard.spec import Spec, roles
from specguard.spec.editing import at

#: One step of each env; the steps of one env, in order; and rows in no known order.
ENVS: Leading = ("env",)
TIME: Leading = ("time",)
ROWS: Leading = ("batch",)
UNREADABLE = "its values cannot be read"
_ONE_NUMBER = ("reward", "terminated", "truncated", "done")
_OF_MANY_STEPS = re.compile("episode|traj|rollout|path|extend", re.IGNORECASE)
_DEEPEST, _WIDEST = 4, 64


def _arrays(value: Any, path: Path = ()) -> Iterator[tuple[Path, Array]]:
    """The arrays, numbers and texts near the top of a record, less an env's diagnostics."""
    array = describe(value)
    if is_info(path) or value is None:
        return
    if array is not None:
        yield path, array
    elif len(path) < _DEEPEST:
        for key, part in itertools.islice(
            (containers.children(value) or attributes(value) or {}).items(), _WIDEST
        ):
            yield from _arrays(part, (*path, key))


def doubt(record: Any, fewest: int) -> str:
    """Why the record is no step, or "" if it holds at least `fewest` arrays or numbers."""
    arrays = [array for _, array in _arrays(record) if not isinstance(array.value, str | bytes)]
    if arrays and (hidden := next((array.hidden for array in arrays if array.hidden), None)):
        return f"{UNREADABLE} ({hidden})"
    return "" if len(arrays) >= fewest else "its first insert held no numbers"


def rows(record: Any) -> int | None:
    """The size of the record's first axis, going by its first array."""
    for value in record.values() if type(record) is dict else ():
        if type(value) is np.ndarray and value.ndim:  # the commonest case, at least cost
            return len(value)
    return next((array.shape[0] for _, array in _arrays(record) if array.shape), None)


def leading_axes(record: Any, method: str, spec: Spec | None) -> Leading:
    """There is one if all fields begin with the same size, and a reward or an end flag has a number for each row."""
    shapes = {path: array.shape or () for path, array in _arrays(record)}
    if containers.keyed(record) is None or len({shape[:1] for shape in shapes.values()}) != 1:
        return ()
    if not all(shapes.values()) or any(isinstance(key, int) for path in shapes for key in path[1:2]):
        return ()
    root = (spec or learning.learn(record, Layout())[0])._sized
    known = roles.completed(root, spec.roles if spec else {})
    numbers = [shapes[known[role]] for role in _ONE_NUMBER if known.get(role) in shapes]
    fields = {path: field for path in shapes if spec and (field := at(root, path)) and field.kind == "array"}
    if fields:
        found = all(len(shapes[path]) == len(field.shape) + 1 for path, field in fields.items())
    else:
        found = len(shapes) > 1 if numbers else _has_column(list(shapes.values()))
    if not found:
        return ()
    if _are_in_order(record, known, shapes):
        return TIME
    one_each = all(size == 1 for shape in numbers for size in shape[1:])
    # An episode whose rows do not follow on may have the very mistake that the rules look for.
    if one_each and spec is None and "episode" in method.lower() and "next_observation" in known:
        return TIME
    return ENVS if one_each and not _OF_MANY_STEPS.search(method) else ROWS


def _has_column(shapes: list[tuple[Any, ...]]) -> bool:
    """With no usual names: whether several fields are rows of features beside a single number for each row."""
    return (
        len(shapes) > 2
        and any(len(shape) == 1 for shape in shapes)
        and any(len(shape) > 1 for shape in shapes)
    )


def _are_in_order(record: Any, known: roles.Roles, shapes: dict[Path, Any]) -> bool:
    """Whether each row starts where the one before ended, and the rows are not simply all the same."""
    pair = [known.get(role, ()) for role in ("observation", "next_observation")]
    arrays = [describe(containers.get(record, path)) for path in pair if path in shapes]
    if len(arrays) < 2 or shapes[pair[0]] != shapes[pair[1]] or shapes[pair[0]][0] < 3:
        return False
    given, promised = (array for array in arrays if array is not None)
    if (on := devices.reductions(given)) and (given.backend, given.device) == (
        promised.backend,
        promised.device,
    ):
        now, then = on.plain(given.value), on.plain(promised.value)
        return bool(on.fetch([(now[1:] == then[:-1]).all() & (now[1:] != now[:-1]).any()])[0])
    now, then = given.numpy(), promised.numpy()
    return np.array_equal(now[1:], then[:-1]) and not np.array_equal(now[1:], now[:-1])


def has_env_axis(buffer: Any, envs: int | None) -> bool:
    """Whether each row of the buffer's arrays holds a step of all envs."""
    sizes = {array.shape[1] for array in columns(buffer).values() if array.shape and array.shape[1:]}
    return envs == 1 or sizes == {envs}


def unbatched_infos(record: Any) -> frozenset[Path]:
    """The diagnostics that lack the leading axis, as a list with a dict for each env does."""
    infos = {(key,): value for key, value in (containers.keyed(record) or {}).items() if key in INFO}
    return frozenset(path for path, value in infos.items() if not all(a.shape for _, a in _arrays(value)))


def remark(method: str, leading: Leading, count: int | None) -> str:
    meaning = {ENVS: plural(count or 0, "env"), TIME: "steps in order"}.get(leading, "rows in no known order")
    return f"the first axis in {method} is taken for {meaning}"


def varying(method: str) -> str:
    return f"the first axis in {method} changes its size, so its rows are taken to have no order"
