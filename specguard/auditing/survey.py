"""Runs the rules for sources on one share, and lists its episodes."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Iterator

import numpy as np

from specguard.auditing import rules
from specguard.auditing.results import EpisodeList
from specguard.auditing.rows import Rows
from specguard.auditing.rules.base import About, Finding
from specguard.auditing.rules.cameras import is_blank
from specguard.auditing.splitter import Splitter
from specguard.report.results import Coverage
from specguard.report.text import escape
from specguard.sources import Chunk
from specguard.spec import Spec

_NO_STEPS = "they need one axis of steps, in order"
_ENOUGH_ROWS = 8_192


class Survey:
    def __init__(self, spec: Spec, about: About) -> None:
        self.splitter, self._about = Splitter(about.roles), about
        self._off = {kind.name for kind in rules.ALL if not spec.rules.get(kind.name, True)}
        self._rules = [kind(about) for kind in rules.ALL if kind.name not in self._off]
        #: By the episode's position in `splitter.ids`.
        self._lengths: dict[int, int] = {}
        self._returns: dict[int, float] = {}
        self._has_seen_rows = False
        self._gathered, self._gathered_rows = list[Rows](), 0

    def take(self, chunk: Chunk, before: int) -> None:
        """A chunk with one axis, of steps in order. `before` is the number of its first row."""
        for rows in self.splitter.take(chunk, before):
            self._gather(rows)
        self._for_each(lambda rule: rule.take_whole(chunk.record))

    def take_frames(self, chunk: Chunk) -> None:
        for frames in chunk.frames:
            self._for_each(operator.methodcaller("take_frames", frames, is_blank(frames.pixels)))

    def finish(self) -> EpisodeList:
        for rows in self.splitter.flush():
            self._gather(rows)
        self._show_gathered()
        ids, lengths, returns = self.splitter.ids, self._lengths, self._returns
        self._lengths, self._returns, known = {}, {}, self.splitter.knows_episodes
        self.splitter = Splitter(self._about.roles)  # what is sent to another process stays small
        if not known:
            return EpisodeList()
        rewarded = [returns.get(at, np.nan) for at in lengths] if "reward" in self._about.roles else []
        return EpisodeList([ids[at] for at in lengths], list(lengths.values()), rewarded)

    def _gather(self, rows: Rows) -> None:
        """A chunk of large steps has few rows, and a rule costs as much for ten of them as for a thousand."""
        if self._gathered and (len(rows) >= _ENOUGH_ROWS or rows.form != self._gathered[0].form):
            self._show_gathered()
        self._gathered.append(rows)
        self._gathered_rows += len(rows)
        if self._gathered_rows >= _ENOUGH_ROWS:
            self._show_gathered()

    def _show_gathered(self) -> None:
        gathered, self._gathered, self._gathered_rows = self._gathered, [], 0
        if gathered:
            self._show(Rows.join(gathered))

    def _show(self, rows: Rows) -> None:
        self._has_seen_rows, known = True, self.splitter.knows_episodes
        episodes = rows.episode[rows.starts].tolist()
        self._lengths.update(zip(episodes, (rows.step[rows.is_last] + 1).tolist(), strict=True))
        with np.errstate(all="ignore"):
            if (reward := rows.scalar(self._about.roles.get("reward"))) is not None:
                sums = np.add.reduceat(reward, rows.starts, dtype=np.float64)
                sums[0] += self._returns.get(episodes[0], 0)
                self._returns.update(zip(episodes, sums.tolist(), strict=True))
        self._for_each(lambda rule: rule.take(rows, self.splitter.ids if known else None))

    def _for_each(self, action: Callable[[rules.SourceRule], object]) -> None:
        """A rule that raises goes idle, and the scan goes on without it."""
        with np.errstate(all="ignore"):
            for rule in self._rules:
                try:
                    if rule.failure is None:
                        action(rule)
                except MemoryError:
                    raise
                except Exception as error:
                    rule.failure = f"it failed: {escape(repr(error)[:200])}"

    def merge(self, later: Survey) -> None:
        self._has_seen_rows |= later._has_seen_rows
        others = dict(zip(self._rules, later._rules, strict=True))
        for own, other in others.items():
            own.failure = own.failure or other.failure
        self._for_each(lambda rule: rule.merge(others[rule]))

    def findings(self) -> Iterator[Finding]:
        found = list[Finding]()
        self._for_each(lambda rule: found.extend(rule.findings()))
        return iter(found)

    def added_to(self, coverage: Coverage) -> Coverage:
        idle = dict.fromkeys(self._off, "turned off in the spec")
        idle |= {rule.name: why for rule in self._rules if (why := self._why_idle(rule))}
        idle |= {rule.name: rule.failure for rule in self._rules if rule.failure}
        ran = dict.fromkeys(
            [*coverage.rules, *(rule.name for rule in self._rules if not self._why_idle(rule))]
        )
        idle = {name: why for name, why in (coverage.idle | idle).items() if name not in ran}
        # Where a rule of the same name has run, the one that failed is not among the idle ones.
        failed = {f"part of the rule {r.name}": r.failure for r in self._rules if r.failure and r.name in ran}
        return dataclasses.replace(
            coverage, unchecked=coverage.unchecked | failed, rules=tuple(ran), idle=idle
        )

    def _why_idle(self, rule: rules.SourceRule) -> str | None:
        return rule.failure or (rule.why_idle() if self._has_seen_rows else _NO_STEPS)
