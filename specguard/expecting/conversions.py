"""The forms in which a hand-written `sample` hands out steps whose spec was learned.

Such a method may cast, reshape and rename, so only NaN, infinity and mixed devices count against its samples. A sample
that has the form of a clean one, and finite values, is therefore clean too.
"""

from __future__ import annotations

from typing import Any

from specguard.checking import Layout
from specguard.checking.plan import Plan
from specguard.expecting import learning

#: The forms that are kept, and the clean samples that are looked at to find them.
_MOST_FORMS, _MOST_SAMPLES = 4, 32


class Conversions:
    def __init__(self, values: bool) -> None:
        self._values, self._samples = values, 0
        self._plans: tuple[tuple[Layout, Plan], ...] = ()

    def plans(self, layout: Layout) -> list[Plan]:
        """A sample that one of their engines accepts is clean."""
        return [plan for own, plan in self._plans if own == layout]

    def learn(self, record: Any, layout: Layout) -> None:
        """Take in a sample in which the full check has found nothing."""
        self._samples += 1
        if self._samples > _MOST_SAMPLES:
            return
        # Checking is also what makes an engine write its fast path, after a few clean records.
        is_known = any(plan.engine.check(record).ok for plan in self.plans(layout))
        if is_known or len(self._plans) >= _MOST_FORMS:
            return
        own = Layout(layout.leading, autograd=False)
        try:
            spec, opaque = learning.learn(record, own)
        except ValueError:
            return
        if not opaque:
            self._plans += ((layout, Plan(spec, own, self._values, ())),)
