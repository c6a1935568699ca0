"""The steps of one run, and what became of a sampled step that is none of them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.arrays import containers, describe
from specguard.report import Path, Violation
from specguard.report.text import quote
from specguard.strategies.drafts import columns, finished

_CHANGED = (
    "The storage does not hold every value that the spec allows.\n"
    "Fix: allocate it in the spec's dtype, or narrow the spec."
)
_OUT_OF_STEP = (
    "The sampled row mixes the fields of different steps.\n"
    "Fix: write and read every field at one index, also where the buffer wraps around."
)
_UNWRITTEN = "Fix: sample only from the rows that have been written."


class InsertedSteps:
    """Step 0 is never inserted: it is what inserted arrays are overwritten with."""

    def __init__(self, draft: Any, framework: str) -> None:
        self._draft, self._framework = draft, framework
        self._columns = dict(columns(draft))
        self._values = {path: _comparable(column.values) for path, column in self._columns.items()}
        self.length = min(map(len, self._values.values()), default=1) - 1
        self._inserted: set[tuple[Any, ...]] = set()
        self._count = 0

    def step(self, number: int) -> Any:
        return finished(_row_of(self._draft, number), self._framework)

    def next_step(self) -> Any:
        self._count += 1
        self._inserted.add(_key({path: values[self._count, ...] for path, values in self._values.items()}))
        return self.step(self._count)

    def faults(self, record: Any, batched: bool) -> list[Violation]:
        """Those of the first step in a well-formed `record` that was never inserted."""
        for row in self._rows(record, batched):
            if _key(row) not in self._inserted:
                return self._explained(row)
        return []

    def _rows(self, record: Any, batched: bool) -> Iterator[dict[Path, NDArray[Any]]]:
        arrays = {}
        for path, column in self._columns.items():
            array = describe(containers.get(record, path))
            values = np.empty((0,)) if array is None else array.numpy()
            arrays[path] = _comparable(values if batched else values[None], like=column.values)
        for at in range(max(map(len, arrays.values()))):
            yield {path: values[at, ...] if at < len(values) else values for path, values in arrays.items()}

    def _explained(self, row: dict[Path, NDArray[Any]]) -> list[Violation]:
        steps = slice(1, self._count + 1)
        same = {path: _matches(self._values[path][steps], row[path], exactly=True) for path in row}
        near = {path: _matches(self._values[path][steps], row[path], exactly=False) for path in row}
        # A field that few steps share says the most about which step this is. Later steps win a tie.
        score = sum(match / max(match.sum(), 1) for match in (*same.values(), *near.values()))
        number = self._count - int(np.argmax(np.asarray(score)[::-1]))
        blank = all(values.dtype != object and not values.any() for values in row.values())
        faults = []
        for path, got in row.items():
            if same[path][number - 1]:
                continue
            sent = self._values[path][number, ...]
            if sent.shape != got.shape:
                hint, problem = "Fix: store the field whole.", "another size than was inserted"
                faults.append(Violation("shape", path, str(sent.shape), str(got.shape), hint, None, problem))
                continue
            index = tuple(np.argwhere(~_equal(sent, got))[0].tolist())
            expected, actual = f"{_shown(sent[index])} (insert {number})", _shown(got[index])
            if blank:
                cause = "trajectory", _UNWRITTEN, "the zeros of a row that was never written"
            elif same[path].any() and not near[path][number - 1]:
                actual += f" (insert {np.flatnonzero(same[path])[-1] + 1})"
                cause = "trajectory", _OUT_OF_STEP, "the value of another step"
            else:
                cause = "dtype", _CHANGED, "another value than was inserted"
            faults.append(Violation(cause[0], path, expected, actual, cause[1], index, cause[2]))
        return faults


def _row_of(draft: Any, number: int) -> Any:
    if isinstance(draft, dict):
        return {key: _row_of(child, number) for key, child in draft.items()}
    if isinstance(draft, tuple):
        return tuple(_row_of(child, number) for child in draft)
    return dataclasses.replace(draft, values=draft.values[number, ...])


def _comparable(values: NDArray[Any], like: NDArray[Any] | None = None) -> NDArray[Any]:
    """With strings as text, and plain Python numbers in the dtype that they went in with."""
    if values.dtype.kind in "OSU":
        texts = [t.decode("utf-8", "replace") if isinstance(t, bytes) else t for t in values.ravel().tolist()]
        return np.array(texts, object).reshape(values.shape)
    if like is not None and like.dtype != object:
        with np.errstate(all="ignore"):
            converted = values.astype(like.dtype)
        if _equal(converted.astype(values.dtype), values).all():
            return converted
    return values


def _key(row: dict[Path, NDArray[Any]]) -> tuple[Any, ...]:
    def mark(values: NDArray[Any]) -> Any:
        if values.dtype.kind in "fc":  # one NaN and one zero
            values = np.where(values != values, np.nan, values + 0).astype(values.dtype)
        return values.shape, tuple(values.flat) if values.dtype == object else values.tobytes()

    return tuple(map(mark, row.values()))


def _equal(a: NDArray[Any], b: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray((a == b) | ((a != a) & (b != b)))


def _matches(steps: NDArray[Any], got: NDArray[Any], exactly: bool) -> NDArray[np.bool_]:
    """Which steps have this value, or one that it could have been rounded from."""
    if steps.shape[1:] != got.shape:
        return np.zeros(len(steps), bool)
    if exactly or steps.dtype.kind not in "fc":
        cells = _equal(steps, got)
    else:
        with np.errstate(all="ignore"):
            cells = np.isclose(steps, got, rtol=0.01, atol=1e-4, equal_nan=True)
    return np.asarray(cells.all(axis=tuple(range(1, cells.ndim))))


def _shown(value: Any) -> str:
    return quote(value) if isinstance(value, str) else str(value)
