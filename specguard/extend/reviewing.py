"""The checker's rule that stands for a public `Rule`. It is a review, and so needs no quick test."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from specguard.arrays import dtypes
from specguard.checking.evidence.excerpt import Excerpt, previous
from specguard.checking.evidence.pieces import WIDE, below
from specguard.checking.rules.base import TOO_FEW_STEPS, Finding
from specguard.checking.rules.outside import OutsideRule
from specguard.extend.failures import describe_error
from specguard.extend.rule import Rule, run_rule
from specguard.report import Path
from specguard.report.text import escape
from specguard.spec import Field
from specguard.spec.editing import at
from specguard.spec.field import walk

_NOT_KEPT = f"a role that they need has no array of numbers with a fixed size of at most {WIDE}"


def review_for(cls: type[Rule]) -> type[OutsideRule]:
    members = {name: getattr(cls, name) for name in ("name", "problem", "hint", "across_steps")}
    return type(cls.__name__, (_Outside,), {**members, "needs": tuple(cls.needs), "public": cls})


class _Failure(Exception):
    """The reviewer reports an error by its `repr`, as something that was not checked."""

    def __repr__(self) -> str:
        return str(self)


class _Outside(OutsideRule):
    public: ClassVar[type[Rule]]
    #: Its first error. Later ones may read differently, and are not news.
    _error: str | None = None
    _has_run = False

    def why_no_review(self, roles: Mapping[str, Path]) -> str | None:
        if reason := super().why_no_review(roles):
            return reason
        fields = filter(None, (at(self.spec._sized, roles[role]) for role in self.needs))
        return None if all(any(_is_kept(part) for _, part in walk(field)) for field in fields) else _NOT_KEPT

    def why_nothing_shows(self, excerpt: Excerpt) -> str | None:
        return TOO_FEW_STEPS if excerpt.rows < self.public.min_steps else None

    def review(self, excerpt: Excerpt) -> Iterator[Finding]:
        # N-step transitions look just like envs that take turns, which the rule's author could not allow for.
        if excerpt.turns > 1 or (self.across_steps and not excerpt.in_order):
            return
        kept = {role: below(excerpt.paths("whole"), excerpt.roles[role]) for role in self.needs}
        reason = self.why_nothing_shows(excerpt) if all(kept.values()) else _NOT_KEPT
        if reason is not None:
            self.obstacle = self.obstacle if self._has_run or self._error else reason
            return
        arrays = {role: _nested(excerpt, paths) for role, paths in kept.items()}
        # A step that lacks a field holds zeros for it, which say nothing of the program.
        present = np.all(
            [excerpt.column("present", p) for own in kept.values() for p in own.values()], axis=0
        )
        follows = _read_only(~excerpt.starts & present & previous(present))
        try:
            remarks = run_rule(self.public, arrays, follows)
        except (Exception, SystemExit) as error:
            self._error = self._error or describe_error(error)
            self.obstacle = f"it failed: {self._error}"
            raise _Failure(self._error) from None
        self._has_run, self.obstacle = True, self.obstacle if self._error else None
        for role, where, expected, actual, is_note in remarks:
            if (steps := where & present).any():
                yield self.finding(
                    excerpt.roles[role], steps, escape(expected), escape(actual), is_note=is_note
                )


def _is_kept(field: Field) -> bool:
    if field.kind != "array" or not {"string", *dtypes.COMPLEX}.isdisjoint(field.dtype or ()):
        return False
    sizes = [size for size in field.shape if isinstance(size, int)]
    return len(sizes) == len(field.shape) and 0 < math.prod(sizes) <= WIDE


def _nested(excerpt: Excerpt, paths: Mapping[Path, Path]) -> Any:
    """One array, or dicts of arrays. `paths` leads from each array's place in its role to that in the record."""
    root: dict[Any, Any] = {}
    for place, path in paths.items():
        *groups, last = (None, *place)
        group = root
        for key in groups:
            group = group.setdefault(key, {})
        group[last] = _read_only(excerpt.column("whole", path))
    return root[None]


def _read_only(x: NDArray[Any]) -> NDArray[Any]:
    view = x.view()
    view.flags.writeable = False
    return view
