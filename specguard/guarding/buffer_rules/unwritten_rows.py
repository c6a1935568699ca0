"""All-zero rows in a sample, where none went in: the sample reaches slots that were never written."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np

from specguard.arrays import containers, describe, devices
from specguard.checking import Layout
from specguard.checking.quick import QuickTest
from specguard.guarding.buffer_rules import rows
from specguard.report import Path, Violation
from specguard.spec import Spec
from specguard.spec.field import children

NAME = "unwritten_rows"
#: Why it is idle in a buffer that appends its steps.
NO_SLOTS = "a list has no empty slots"
_FEW_STEPS = 64
_FLAGS = ("done", "terminated", "truncated", "discount", "first")
_PADDING = re.compile(r"(^|_)(masks?|valid|pad|padded|padding|filled|seq_lens?|lengths?)$")
_HINT = (
    "No such step was inserted, so the sample reaches slots that were never written.\n"
    "Fix: draw from the rows in use, and not from the whole capacity:\n"
    "  indices = rng.integers(min(steps_added, capacity), size=batch_size)"
)


class UnwrittenRows:
    """It remembers only which fields it took to show that each inserted step was not all zero."""

    def __init__(self, spec: Spec, roles: dict[str, Path], saw_all: bool) -> None:
        """`saw_all` says that the buffer holds nothing but what this rule is shown."""
        self.saw_all, self._roles = saw_all, roles
        self._fields = set(children(spec._sized))
        #: Not the successor or the flags, which a sample may take from a later step.
        self._witnesses = [self._roles[x] for x in ("observation", "action", "reward") if x in self._roles]
        #: The numbers in one step, for each of the first witnesses that has been needed.
        self._widths: list[int] = []
        #: Whether observations are vectors of floats, which are never all zero by chance.
        self._is_real_valued = False
        #: The largest array in the observation, and its numbers in one step.
        self._largest: tuple[Path, int] = ((), 0)
        #: For steps on an accelerator, a flag that lies there: whether none was all zero.
        self._all_filled: Any = None
        self.idle = None if self._witnesses else "no field holds numbers"

    def is_plainly_filled(self, record: Any) -> bool:
        """Whether an insert needs no `note`, or a sample no `check`. On the host it calls nothing of ours."""
        value, (path, width) = record, self._largest
        if not width:
            return False
        try:
            for key in path:
                fields = value if isinstance(value, dict) else getattr(value, "_tensordict", value)
                if isinstance(fields, dict):
                    value = fields.get(key)
                else:
                    value = fields[key] if isinstance(key, int) else getattr(fields, key)
            if type(value) is not np.ndarray:
                if not getattr(value, "is_cpu", True):
                    return self._note_on_device(value, width)
                value = value.numpy() if hasattr(value, "is_cpu") else np.asarray(value)
            if value.dtype.kind not in "fiub":
                return False
            if value.size == width and value.item(-1):
                return True
            # Mostly the last element of each step settles it.
            steps = value.reshape(-1, width)
            if len(steps) <= _FEW_STEPS and all(steps[:, -1].tolist()):
                return True
            last = steps[:, -1] != 0
            return 0 not in last.tobytes() or bool(steps[~last].any(1).all())
        except Exception:  # it has another form, which `note` can read
            return False

    def write_is_filled(self, code: QuickTest) -> str | None:
        """The commonest cases of `is_plainly_filled`, as source."""
        path, width = self._largest
        name, example = code.nodes.get(path, ("", None))
        if path in code.views:
            name, example = code.views[path], example.detach().numpy() if hasattr(example, "detach") else None
        if not width or type(example) is not np.ndarray or example.dtype.kind not in "fiub":
            return None
        if example.size == width and code.has_fixed_shape(path):
            return f"{name}.item(-1)"
        if example.ndim == 2 and len(example) <= _FEW_STEPS:
            return f"{name}.shape[1] == {width} and all({name}[:, -1].tolist())"
        return None

    def _note_on_device(self, value: Any, width: int) -> bool:
        """Whether any step was all zero is asked only once a sample has such a row."""
        if on := devices.reductions(describe(value)):
            filled = (on.plain(value) != 0).reshape(-1, width).any(1).all()
            self._all_filled = filled if self._all_filled is None else self._all_filled & filled
        else:
            self.saw_all = False
        return True

    def note(self, record: Any, layout: Layout) -> None:
        """Take in an insert."""
        if self._starts_on_device(record, len(layout.leading)):
            return
        blank: Any = None
        for at, path in enumerate(self._witnesses):
            steps = rows.table(containers.get(record, path), len(layout.leading))
            if steps is None or (blank is not None and blank.shape != steps.shape[:-1]):
                if rows.is_empty(containers.get(record, path)):
                    return
                self.idle = "its steps are not arrays of numbers"
                return
            if at == len(self._widths):
                self._widths.append(steps.shape[-1])
            if at == 0 and not self._largest[1]:
                self._is_real_valued = steps.dtype.kind == "f" and steps.shape[-1] > 1
                leaves = containers.leaves(containers.get(record, path), path)
                sizes = {own: array.size for own, leaf in leaves for array in rows.arrays(leaf)}
                largest = max(sizes, key=sizes.__getitem__)
                self._largest = largest, sizes[largest] * steps.shape[-1] // steps.size
                if type(value := containers.get(record, path)) is list and np.isscalar(value[0]):
                    self._largest = path, steps.shape[-1]
            blank = ~steps.any(-1) if blank is None else blank & ~steps.any(-1)
            if not blank.any():
                return
        self.idle = "a step of zeros went in"

    def _starts_on_device(self, record: Any, rank: int) -> bool:
        place = self._witnesses[0] if self._witnesses else ()
        arrays = {
            path: x
            for path, leaf in containers.leaves(containers.get(record, place), place)
            if (x := describe(leaf))
        }
        if all(array.device == "cpu" for array in arrays.values()):
            return False
        widths = {path: math.prod(array.value.shape[rank:]) for path, array in arrays.items()}
        largest = max(widths, key=widths.__getitem__)
        if not (widths[largest] and hasattr(arrays[largest].value, "is_cpu")):
            self.idle = "its steps cannot be read where they are"
            return True
        self._largest, self._widths = (largest, widths[largest]), [sum(widths.values())]
        self._is_real_valued = "float" in arrays[largest].dtype and widths[largest] > 1
        return self._note_on_device(arrays[largest].value, widths[largest])

    def check(self, record: Any, layout: Layout) -> Violation | None:
        """A window of steps counts only if all of it is zero, since its end may be padding."""
        leading = layout.leading
        if not (leading and self._widths) or leading == ("time",):
            return None
        if not (self.saw_all or (self._is_real_valued and len(self._widths) == 1)):
            return None
        axis = int(leading[0] == "time")
        blank: Any = True
        for path, width in zip(self._witnesses, self._widths, strict=False):
            value = containers.get(record, path)
            if rows.fills_every_row(value, axis) or not (self._all_filled is None or self._all_filled):
                return None
            steps = rows.table(value, len(leading))
            if steps is None or steps.shape[-1] != width:
                return None
            zero = ~_any_by_row(steps, axis)
            if not zero.any() or (blank is not True and blank.shape != zero.shape):
                return None
            blank = blank & zero
        blank = self._in_all_fields(record, blank, axis)
        if not blank.any():
            return None
        actual = f"{np.count_nonzero(blank):,} of {len(blank):,} rows all zero"
        index, problem = (0,) * axis + (int(blank.argmax()),), "rows that were never written"
        return Violation("trajectory", (), "steps that went in", actual, _HINT, index, problem, NAME)

    def _in_all_fields(self, record: Any, blank: Any, axis: int) -> Any:
        """Those of the `blank` rows that are zero in the other fields too, and that no mask marks as padding."""
        flags = {self._roles[role] for role in _FLAGS if role in self._roles}
        path: Path
        for path, leaf in containers.leaves(record):
            for values in rows.arrays(leaf):
                is_own = not path or path[0] in self._fields
                if not is_own and _PADDING.search(str(path[-1])):
                    return blank & False
                if values.ndim <= axis or values.shape[axis] != len(blank) or not values.size:
                    continue
                filled = _any_by_row(values, axis)
                if path in flags:  # a sample may give `1 - done`
                    continue
                if is_own and path[-1:] != ("mask",):
                    blank = blank & ~filled
                elif np.isin(values, (0, 1)).all() and (filled == ~blank).all() and filled.any():
                    return blank & False
        return blank


def _any_by_row(values: Any, axis: int) -> Any:
    return values.any(tuple(other for other in range(values.ndim) if other != axis))
