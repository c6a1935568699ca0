"""Inside an episode, each step must start where the one before ended."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Mapping

import numpy as np

from specguard.checking import fast
from specguard.checking.evidence.excerpt import Excerpt, following, previous, runs
from specguard.checking.layout import Order
from specguard.checking.quick import QuickTest
from specguard.checking.rules.base import Finding, Rule, Window, how_many
from specguard.checking.steps import Mask, comparable
from specguard.report.text import dotted

#: Breaks in a row that neither a reset nor a ring buffer's wrap point explains.
_RUN = 3
#: For each stream whose latest steps were breaks, how many.
Runs = Mapping[int, int]
#: Where the order is guessed there is one stream, and its keys are these: the breaks in a row, and by how many the
#: steps that followed on outnumber the breaks.
_BREAKS, _LEAD = -1, -2
_EXPECTED = "the previous step's next observation"
#: With guessed roles: the steps in a row that must show one mistake; the steps after which their order is judged;
#: and those after which no end flag is waited for.
_LONG_RUN, _ENOUGH, _NO_FLAG = 16, 32, 600
#: The share of all breaks that one mistake must explain, and the most envs that are taken to leave one start in turn.
_EXPLAINED, _MOST_ENVS = 0.8, 256
_STALE = (
    "{0} is never moved on, so the agent acts on an old observation and learns from steps that never happened.\n"
    "Fix: after each insert,\n"
    "  {0} = {1}"
)
_EARLY = (
    "{0} was moved on before the insert, or the env changed it in place, so no step seems to change anything.\n"
    "Fix: insert first, with a copy if the env reuses its array, and only then\n"
    "  {0} = {1}"
)
_SWAPPED = (
    "{0} and {1} are swapped, so the agent learns from time running backwards.\n"
    "Fix: check the order of the arguments, or pass them by name:\n"
    "  {0}=<before the action>, {1}=<after it>"
)


class Continuity(Rule):
    name = "continuity"
    needs = ("observation", "next_observation")
    reviews = across_steps = True
    problem = "steps that do not follow on from each other"
    hint = (
        "Inside an episode, one step's next observation is the following step's observation.\n"
        "Fix: look for a missing `obs = next_obs`, an episode end that is not flagged, or envs sharing one stream."
    )
    start = {}  # noqa: RUF012

    def check(self, window: Window, state: Runs) -> Runs:
        if window.follows_on is None:
            return state
        inside = window.linked & ~window.before.ended
        if (episode := window.now.scalar("episode_id")) is not None:
            inside &= episode == window.before.scalar("episode_id")
        broken = inside & ~window.follows_on
        if window.order is Order.GUESSED:
            return self._check_in_guessed_order(window, state, inside, broken)
        if not (state or np.count_nonzero(broken)):
            return state
        # The breaks since the last step that followed on. Episode ends neither count nor interrupt.
        total = np.cumsum(broken, axis=0) + [state.get(stream, 0) for stream in window.streams]
        run = total - np.maximum.accumulate(np.where(inside & ~broken, total, 0), axis=0)
        sure = window.now.knows_every_end()
        strong = broken if sure and window.order is Order.SEQUENCE else broken & (run >= _RUN)
        if window.order is not Order.LIVE and strong.any():
            strong = broken
        window.report(
            self, "observation", strong, _EXPECTED, "other values", hint=self._diagnose(window, strong)
        )
        if sure and window.order is Order.STORED:
            actual = "other values, as after a reset or at a ring buffer's wrap point"
            window.report(self, "observation", broken & ~strong, _EXPECTED, actual, weak=True)
        runs = {**state, **dict(zip(window.streams, run[-1].tolist(), strict=True))}
        return {stream: count for stream, count in runs.items() if count}

    def _check_in_guessed_order(self, window: Window, state: Runs, inside: Mask, broken: Mask) -> Runs:
        """Breaks count only after steps that mostly followed on, or where the observation stays as it was."""
        repeated = functools.reduce(operator.and_, window.now.repeats(window.before), broken)
        run, lead, strong = state.get(_BREAKS, 0), state.get(_LEAD, 0), np.zeros_like(broken)
        for time, stream in np.argwhere(inside).tolist():
            run, lead = (run + 1, lead - 1) if broken[time, stream] else (0, lead + 1)
            strong[time, stream] = run >= _RUN and (lead > 0 or repeated[time, stream])
        window.report(
            self, "observation", strong, _EXPECTED, "other values", hint=self._diagnose(window, strong)
        )
        return {_BREAKS: run, _LEAD: lead}

    def _diagnose(self, window: Window, broken: Mask) -> str:
        """The hint for the one mistake that explains every break, if there is one."""
        if not broken.any():
            return ""
        now, before = window.now, window.before
        signs = {
            _STALE: functools.reduce(operator.and_, now.repeats(before), broken),
            _EARLY: now.starts_where_ended(now),
            _SWAPPED: before.starts_where_ended(now),
        }
        fitting = [hint for hint, sign in signs.items() if sign is not None and sign[broken].all()]
        names = [dotted(self.spec.roles[role]) for role in self.needs]
        return fitting[0].format(*names) if len(fitting) == 1 else ""

    def write_quick_test(self, code: QuickTest, state: str) -> str:
        if code.layout.order is Order.GUESSED:  # each step then counts towards the lead
            raise fast.Unsupported
        code.require(f"not {state}")
        for path, (promised, given) in comparable(code.steps, code.steps).items() if code.before else ():
            if promised.dtype != given.dtype:
                raise fast.Unsupported
            code.require(f"{code.now['observation', path]} == {code.before['next_observation', path]}")
        return state

    def after_plain_ends(self, state: Runs) -> Runs | None:
        return None if state else state

    def watched_streams(self, state: Runs) -> Runs:
        return state

    def suspicion(self, state: Runs) -> int:
        return sum(count for stream, count in state.items() if stream != _LEAD)

    def after_gap(self, state: Runs) -> Runs:
        return {}

    def review(self, excerpt: Excerpt) -> Iterator[Finding]:
        if not excerpt.has_next or (excerpt.in_order and not excerpt.breaks.any()):
            return
        path, names = excerpt.roles["observation"], list(map(excerpt.name, self.needs))
        given, promised = excerpt.observation, excerpt.next_observation
        inside = excerpt.linked & ~previous(excerpt.ended)
        broken = inside & excerpt.breaks
        stays, is_next, mirrors = given == previous(given), given == promised, promised == previous(given)
        moves = (promised != previous(promised)) & ~_leave_one_start(excerpt)
        # Among few states a faulty step may follow on by chance. It then neither counts nor interrupts.
        mistakes = (
            (_STALE, f"the previous step's {names[0]}", stays & moves, ~stays),
            (_EARLY, f"this step's {names[1]}", is_next, ~is_next & ~excerpt.ended),
            (_SWAPPED, f"the following step's {names[1]}", mirrors, ~mirrors),
        )
        for hint, actual, sign, against in mistakes:
            if runs(broken & sign, inside & against).max() < _LONG_RUN:
                continue
            # Envs in turn show a sign for a while, as when all have just been reset.
            if against[broken].mean() > 1 - _EXPLAINED:
                continue
            if hint is not _SWAPPED or _runs_forwards(excerpt, excerpt.linked & ~mirrors):
                actual += f", in {how_many(broken & sign)} of {np.count_nonzero(inside):,}"
                advice = hint.format(*map(excerpt.variable, self.needs))
                yield self.finding(path, broken & sign, f"the previous step's {names[1]}", actual, advice)
                return
        explained = max(np.count_nonzero(broken & sign) for _, _, sign, _ in mistakes[:2])
        if not excerpt.in_order and np.count_nonzero(inside) >= _ENOUGH and explained < broken.sum() / 2:
            hint = "That is right for relabelled, n-step or shuffled steps, and for envs or agents that take turns."
            actual = f"other values in {how_many(broken)} of {np.count_nonzero(inside):,}"
            problem = "steps that are not in order, so continuity and the other rules across steps are idle"
            yield self.finding(
                path, None, f"the previous step's {names[1]}", actual, hint, problem, is_note=True
            )


def _leave_one_start(excerpt: Excerpt) -> Mask:
    """The first steps, if they may be those of many envs that take turns and all start in one state."""
    steps = np.zeros(excerpt.rows, bool)
    given, promised = excerpt.observation.ravel(), excerpt.next_observation.ravel()
    count = int(np.append(given != given[0], True).argmax())
    is_one_stream = excerpt.is_start and excerpt.cut.streams == 1
    if is_one_stream and 1 < count <= _MOST_ENVS and not excerpt.ended.ravel()[:count].any():
        if count < excerpt.rows:  # the second round has begun
            steps[:count] = given[count] in promised[:count]
        elif len(np.unique(promised)) < count / 2:
            steps[:] = True
        elif excerpt.elements is not None:  # one env would drift away, and these stay around the start
            start, reached = (x.reshape(count, -1) for x in excerpt.elements)
            steps[:] = np.abs(np.diff(reached, axis=0)).mean() > 0.9 * np.abs(reached - start).mean()
    return steps.reshape(excerpt.size)


def _runs_forwards(excerpt: Excerpt, parted: Mask) -> bool:
    """Episodes that are stored last step first look swapped, but have their end flag just after each parting."""
    first, last = parted | ~excerpt.linked, following(parted)
    for flag in (excerpt.ended, *excerpt.marks.values()):
        at_start, at_end = np.count_nonzero(flag & first), np.count_nonzero(flag & last)
        if max(at_start, at_end) >= max(0.8 * np.count_nonzero(flag), 1) and at_start != at_end:
            return bool(at_end > at_start)
    return excerpt.rows >= _NO_FLAG
