"""The public `Layout`, and the checker's own that it stands for."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from specguard import checking
from specguard.arrays import containers, describe, dtypes
from specguard.checking import Form, Order
from specguard.report import Path
from specguard.spec import Field
from specguard.spec.editing import map_fields
from specguard.spec.field import ANY
from specguard.spec.widening import retyped

_NUMBERS = frozenset({"bool", *dtypes.INT_RANGE, *dtypes.FLOAT_MAX})


@dataclasses.dataclass(frozen=True, init=False)
class Layout:
    """How the data of one call relates to the spec, which describes a single step. Immutable, and compared by value.

    Args:
        leading: The axes in front of each field's own shape, as in `check`. A name is any size that is equal in all
            fields, and a number is exact. The axis named "time" orders the steps, and the others count envs.
        ordered: Whether the steps are in order of time, within a record and from one record to the next. The rules
            that compare a step with the one before need that.
        extra_keys: Top-level keys that are the library's and no part of a step, such as "weights". They are
            checked only if the spec has them.
        cast: Whether the library has cast the numbers to dtypes of its own, as it may have in a sample. Any numeric
            dtype is then accepted. Shapes and values are still checked.
        ragged: Whether steps may differ in size and keys, as they may in a list. A spec that was learned from the
            first insert then grows, where it would otherwise find a fault.
        listed: Whether the data is a list or a tuple of records, such as an episode or a sample of single steps. The
            other arguments then describe each record. The list counts as one insert or sample, and if one record is
            turned away, all are.

    Raises:
        ValueError: If `leading` is not a list of axes.
        TypeError: If another argument has the wrong type.

    Example:
        >>> from specguard.extend import Layout
        >>> one_step_of_four_envs = Layout([4], ordered=True)
        >>> sample = Layout("batch", extra_keys=["indexes", "weights"], cast=True)
        >>> sample.leading
        ('batch',)
    """

    leading: tuple[int | str | None, ...]
    ordered: bool
    extra_keys: tuple[str, ...]
    cast: bool
    ragged: bool
    listed: bool

    def __init__(
        self,
        leading: Any = (),
        *,
        ordered: bool = False,
        extra_keys: Sequence[str] = (),
        cast: bool = False,
        ragged: bool = False,
        listed: bool = False,
    ) -> None:
        flags = {"ordered": ordered, "cast": cast, "ragged": ragged, "listed": listed}
        for name, flag in flags.items():
            if not isinstance(flag, bool):
                raise TypeError(f"{name} is True or False, got {type(flag).__name__}")
        keys = (extra_keys,) if isinstance(extra_keys, str) else tuple(extra_keys)
        if not all(isinstance(key, str) for key in keys):
            raise TypeError('extra_keys takes the names of keys, such as ["weights"]')
        vars(self).update(flags, leading=checking.parse_leading(leading), extra_keys=keys)


def records_in(data: Any, layout: Layout) -> list[Any]:
    if not layout.listed:
        return [data]
    if not isinstance(data, list | tuple):
        raise TypeError(f"a layout with listed=True takes a list or a tuple, got {type(data).__name__}")
    return list(data)


def inner_layout(layout: Layout, records: Sequence[Any], order: Order) -> checking.Layout:
    """The checker's layout for these records. `order` is what `ordered` means where they come from."""
    if not layout.cast:
        return _inner_layout(layout, order, ())
    arrays = ((path, describe(leaf)) for record in records for path, leaf in containers.leaves(record))
    casts = dict.fromkeys((path, x.dtype) for path, x in arrays if x and x.dtype in _NUMBERS)
    return _inner_layout(layout, order, tuple(casts))


@functools.lru_cache(maxsize=256)
def _inner_layout(layout: Layout, order: Order, casts: tuple[tuple[Path, str], ...]) -> checking.Layout:
    return checking.Layout(
        layout.leading,
        _Cast(casts) if casts else None,
        order if layout.ordered else Order.NONE,
        ignore=frozenset((key,) for key in layout.extra_keys),
        form=Form.RAGGED if layout.ragged else Form.FIXED,
        lists=layout.ragged,
    )


@dataclasses.dataclass(frozen=True)
class _Cast:
    """A view of the spec in which each numeric array has the dtype that the library gave it."""

    casts: tuple[tuple[Path, str], ...]

    def __call__(self, root: Field) -> Field:
        def one(path: Path, field: Field) -> Field:
            if field.kind != "array" or not _NUMBERS.issuperset(dtypes.members(field.dtype or ())):
                return field
            found = dict.fromkeys(dtype for place, dtype in self.casts if _leads_to(path, place))
            return retyped(field, *found) if found else field

        return map_fields(root, one)


def _leads_to(path: Path, place: Path) -> bool:
    """Whether a path in the spec, which may pass through an `each`, describes a place in a record."""
    return len(path) == len(place) and all(
        key is ANY or key == own for key, own in zip(path, place, strict=True)
    )
