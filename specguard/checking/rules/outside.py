"""What the checker knows of a rule that was registered through `specguard.extend`."""

from __future__ import annotations

from collections.abc import Iterable

from specguard.checking.rules.base import Rule


class OutsideRule(Rule):
    """A review that reads the very arrays of the roles that it needs, where others make do with a few numbers."""

    checks, reviews = False, True
    #: Why it has not judged the steps that it was shown, if that is so. The coverage then lists it as idle.
    obstacle: str | None = None


def roles_kept_whole(rules: Iterable[Rule]) -> frozenset[str]:
    return frozenset(role for rule in rules if isinstance(rule, OutsideRule) for role in rule.needs)
