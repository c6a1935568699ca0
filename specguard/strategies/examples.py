"""Generated runs of steps as plain lists, for use outside a Hypothesis test."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from hypothesis import HealthCheck, Phase, Verbosity, currently_in_test_context, given, settings
from hypothesis import strategies as st

from specguard.spec import Spec
from specguard.strategies.conforming import Recipe, draw_draft
from specguard.strategies.drafts import columns

_MOST_BYTES = 64 << 20


def runs(spec: Spec, length: int, framework: str, count: int, extreme: bool = False) -> list[Any]:
    """Up to `count` drafts of consecutive steps, the same each time. Large steps come in shorter runs."""
    (single,) = _drawn(Recipe(spec, ("time",), framework, 1), 1)
    step_bytes = sum(column.values.nbytes for _, column in columns(single))
    length = min(length, max(_MOST_BYTES // (count * max(step_bytes, 1)), 12))
    return _drawn(Recipe(spec, ("time",), framework, length, extreme), count)


def _drawn(recipe: Recipe, count: int) -> list[Any]:
    if not currently_in_test_context():
        return _collected(recipe, count)
    # Hypothesis refuses a test inside a test, but only on the same thread.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(_collected, recipe, count).result()


def _collected(recipe: Recipe, count: int) -> list[Any]:
    drafts = []

    @settings(
        parent=settings.get_profile("default"),
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )
    @given(st.composite(draw_draft)(recipe))
    def collect(draft: Any) -> None:
        drafts.append(draft)

    collect()
    return drafts
