"""Runs the rules for sources on one share, and lists its episodes."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

import numpy as np

from specguard.auditing import rules
from specguard.auditing.results import EpisodeList
from specguard.auditing.rows import Rows, Splitter
from specguard.auditing.rules.base import About, Finding
from specguard.report.results import Coverage
from specguard.sources import Chunk
from specguard.spec import Spec

_NO_STEPS = "they need one axis of steps, in order"


class Survey:
    def __init__(self, spec: Spec, about: About) -> None:
        self.splitter, self._about = Splitter(about.roles), about
        self._off = {kind.name for kind in rules.ALL if not spec.rules.get(kind.name, True)}
        self._rules = [kind(about) for kind in rules.ALL if kind.name not in self._off]
        #: By the episode's position in `splitter.ids`.
        self._lengths: dict[int, int] = {}
        self._returns: dict[int, float] = {}
        self._has_seen_rows = False

    def take(self, chunk: Chunk, before: int) -> None:
        """A chunk with one axis, of steps in order. `before` is the number of its first row."""
        for rows in self.splitter.take(chunk, before):
            self._show(rows)
        for rule in self._rules:
            rule.take_whole(chunk.record)

    def take_frames(self, chunk: Chunk) -> None:
        for rule in self._rules:
            for frames in chunk.frames:
                rule.take_frames(frames)

    def finish(self) -> EpisodeList:
        for rows in self.splitter.flush():
            self._show(rows)
        ids, lengths, returns = self.splitter.ids, self._lengths, self._returns
        self._lengths, self._returns, known = {}, {}, self.splitter.knows_episodes
        self.splitter = Splitter(self._about.roles)  # what is sent to another process stays small
        if not known:
            return EpisodeList()
        rewarded = [returns.get(at, np.nan) for at in lengths] if "reward" in self._about.roles else []
        return EpisodeList([ids[at] for at in lengths], list(lengths.values()), rewarded)

    def _show(self, rows: Rows) -> None:
        self._has_seen_rows, known = True, self.splitter.knows_episodes
        episodes = rows.episode[rows.starts].tolist()
        self._lengths.update(zip(episodes, (rows.step[rows.is_last] + 1).tolist(), strict=True))
        with np.errstate(all="ignore"):
            if (reward := rows.scalar(self._about.roles.get("reward"))) is not None:
                sums = np.add.reduceat(reward, rows.starts, dtype=np.float64)
                sums[0] += self._returns.get(episodes[0], 0)
                self._returns.update(zip(episodes, sums.tolist(), strict=True))
            for rule in self._rules:
                rule.take(rows, self.splitter.ids if known else None)

    def merge(self, later: Survey) -> None:
        self._has_seen_rows |= later._has_seen_rows
        for own, other in zip(self._rules, later._rules, strict=True):
            own.merge(other)

    def findings(self) -> Iterator[Finding]:
        with np.errstate(all="ignore"):
            return iter([finding for rule in self._rules for finding in rule.findings()])

    def added_to(self, coverage: Coverage) -> Coverage:
        idle = dict.fromkeys(self._off, "turned off in the spec")
        idle |= {rule.name: why for rule in self._rules if (why := self._why_idle(rule))}
        ran = dict.fromkeys(
            [*coverage.rules, *(rule.name for rule in self._rules if not self._why_idle(rule))]
        )
        idle = {name: why for name, why in (coverage.idle | idle).items() if name not in ran}
        return dataclasses.replace(coverage, rules=tuple(ran), idle=idle)

    def _why_idle(self, rule: rules.SourceRule) -> str | None:
        return rule.why_idle() if self._has_seen_rows else _NO_STEPS
