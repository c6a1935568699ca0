"""The end flags must lie where the episodes end. Ids, `first` flags and the observations show where that is."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from specguard.checking.evidence import ends as evidence
from specguard.checking.evidence.chance import stands_out
from specguard.checking.evidence.excerpt import Excerpt, following, previous, runs
from specguard.checking.layout import Order
from specguard.checking.rules.base import NO_ROLE, Finding, Rule, how_many
from specguard.checking.steps import END_FLAGS, Mask
from specguard.report import Path
from specguard.report.text import dotted

#: Episode ends that must agree; resets that must all lack a flag; and steps in a row that must be flagged.
_ENDS, _NEVER_FLAGGED, _STUCK = 5, 12, 30
_BEGINNINGS = ("episode_id", "first", "step_index")
_MERGED = "Returns and sampled slices then run on from one episode into the next."
_OR_FILLERS = (
    "\nThe step in which a Gymnasium 1.x vector env resets looks the same, since it follows the flag and pays 0.\n"
    "There, leave that step out, or build the env with autoreset_mode=AutoresetMode.SAME_STEP."
)


class EpisodeBounds(Rule):
    name = "episode_bounds"
    checks, reviews, across_steps = False, True, True
    problem = "flags that are not where the episodes end"
    hint = f"{_MERGED}\nFix: store the flags that env.step returned together with this step's reward."

    def why_no_review(self, roles: Mapping[str, Path]) -> str | None:
        has_flag = not roles.keys().isdisjoint((*END_FLAGS, "first", "next_observation"))
        return None if has_flag else NO_ROLE

    def why_nothing_shows(self, excerpt: Excerpt) -> str | None:
        return None if excerpt.end_flags or excerpt.flag("first") is not None else NO_ROLE

    def review(self, excerpt: Excerpt) -> Iterator[Finding]:
        if not excerpt.in_order or excerpt.has_step_types or excerpt.turns > 1:
            return
        signs = [self._misplaced_first] if excerpt.flag("first") is not None else []
        if excerpt.end_flags:
            signs += [self._misplaced_flags, self._goes_on, self._begins_unflagged, self._never_flagged]
            signs += [self._begins_at_the_end, self._flags_elsewhere]
        if found := next(filter(None, (sign(excerpt) for sign in signs)), None):
            yield found

    def _begins_unflagged(self, excerpt: Excerpt) -> Finding | None:
        """The id changes, or `first` is set, with no end flag before."""
        roles, begins = excerpt.roles, excerpt.new_episode & excerpt.linked
        unflagged, role = (
            begins & ~previous(excerpt.ended),
            next((r for r in _BEGINNINGS if r in roles), None),
        )
        if (
            role is None
            or not unflagged.any()
            or not roles.keys() & {"done", "truncated"}
            or _is_cut_up(excerpt)
        ):
            return None
        # Beside a next observation, a lone `done` may stand for terminated, and rightly be unset at a time limit.
        if excerpt.has_next and not roles.keys() & {"terminated", "truncated"}:
            unflagged &= previous(excerpt.age) < excerpt.age.max()
        # A reset for an evaluation, or a ring buffer's wrap point, explains one now and then.
        needed = 1 if excerpt.order is Order.SEQUENCE else 2
        if role not in excerpt.written:
            needed = max(3, int(begins.sum()) // 4)
        if np.count_nonzero(unflagged) < needed:
            return None
        actual = f"none before {how_many(unflagged, 'episode')} that {excerpt.name(role)} shows to begin"
        hint = (
            f"Code that goes by this flag, and not by {excerpt.name(role)}, runs on into the next episode.\n"
            "Fix: flag every last step, also where a time limit or your own loop ends the episode."
        )
        return self.finding(_flag_path(excerpt), following(unflagged), "an end flag", actual, hint)

    def _goes_on(self, excerpt: Excerpt) -> Finding | None:
        """Steps are taken in an episode that has terminated."""
        role = "terminated" if "terminated" in excerpt.roles else "done"
        flag, ids = excerpt.flag(role), excerpt.value("episode_id")
        if flag is None:
            return None
        after = previous(flag) & excerpt.follows_on
        if ids is not None and len(np.unique(ids)) > excerpt.size[1]:  # ids that never change number the envs
            steps = after & ~excerpt.new_episode & (previous(ids) == following(ids))
            needed = 1 if excerpt.written >= {role, "episode_id"} else 3
            is_clear = np.count_nonzero(steps & ~previous(steps)) >= needed and role == "terminated"
        else:
            steps = after & flag
            # A goal that is reached may be flagged for as long as the agent stays there.
            has_goal = any("goal" in dotted(path) for path in excerpt.paths("present"))
            stuck = runs(steps.all(axis=1), ~steps.all(axis=1))[-1] >= _STUCK and not excerpt.breaks.any()
            is_clear = stuck and excerpt.has_next and not has_goal and not flag[0].all()
        if not is_clear or excerpt.is_marked(steps):
            return None
        hint = (
            "What an env returns after it has terminated is undefined.\nFix: reset it at each end:\n"
            "  if terminated or truncated: obs, info = env.reset()"
        )
        actual, problem = f"{how_many(steps)} more in the same episode", "episodes that go on after their end"
        return self.finding(excerpt.roles[role], steps, "a reset after the end", actual, hint, problem)

    def _misplaced_flags(self, excerpt: Excerpt) -> Finding | None:
        """The observations part at unflagged steps, and not at the flagged ones."""
        flags = excerpt.ended & following(excerpt.linked)
        if np.count_nonzero(flags) < _ENDS or excerpt.observation is None:
            return None
        parts = _partings(excerpt)
        if excerpt.size[1] > 1 and excerpt.has_next and _flags_all_envs(flags, parts):
            hint = (
                "The other envs' episodes are cut short.\nFix: store each env's own flag, not `dones.any()`."
            )
            actual = f"a flag for every env when one ends, {how_many(flags[:, 0], 'time')}"
            return self.finding(_flag_path(excerpt), flags & ~parts, "each env's own flag", actual, hint)
        if parts[flags].mean() > 0.3:
            return None
        # With no next observation, a flag may rightly say that the step's own observation is a first one.
        if not excerpt.has_next and (
            stands_out(parts, following(flags), 0.3) or evidence.have_no_reward(excerpt, previous(flags))
        ):
            return None
        shifts = {"a step early": previous(flags), "a step late": following(flags)}
        how = next((how for how, moved in shifts.items() if stands_out(parts, moved)), None)
        times = _in_any_env(flags)
        if how is None and times.sum() >= _ENDS and stands_out(_in_any_env(parts), times, 0.9):
            how = "at another env's end"
        if how is None or (
            how == "a step early" and not excerpt.has_next and excerpt.value("reward") is None
        ):
            return None
        actual, hint = f"{how_many(flags, 'flag')}, {how}", self.hint
        if how == "a step early" and not (excerpt.has_next or excerpt.value("reward")[previous(flags)].any()):
            hint += _OR_FILLERS
        return self.finding(_flag_path(excerpt), flags, "a flag at each episode's last step", actual, hint)

    def _flags_elsewhere(self, excerpt: Excerpt) -> Finding | None:
        """With no next observation, a reset shows only as a leap to where the stream began."""
        if excerpt.has_next or excerpt.elements is None or excerpt.has_few_states:
            return None
        resets = excerpt.leaps & excerpt.returns & following(excerpt.linked)
        flags = excerpt.ended | following(excerpt.new_episode)
        near = flags | previous(flags) | following(flags)
        if (
            np.count_nonzero(resets) < _NEVER_FLAGGED
            or near[resets].mean() > 0.4
            or excerpt.is_marked(resets)
        ):
            return None
        moves = np.count_nonzero(np.ptp(excerpt.elements[0], axis=(0, 1)))
        if (
            moves < 3
            or not excerpt.all_leaps_at(resets)
            or (flags.any() and excerpt.resets[flags].mean() > 0.3)
        ):
            return None
        # Resets at even intervals are those of a time limit.
        if len(np.unique(runs(np.ones(excerpt.size, bool), previous(resets))[resets])) < _NEVER_FLAGGED // 2:
            return None
        actual = f"none at {how_many(resets & ~near)} where the observation leaps back to a start state"
        return self.finding(_flag_path(excerpt), resets & ~near, "an end flag", actual)

    def _begins_at_the_end(self, excerpt: Excerpt) -> Finding | None:
        """Each episode's first step is a real one, but holds the last observation of the episode before."""
        ends, reward = evidence.unbroken_ends(excerpt), excerpt.value("reward")
        if (
            ends is None
            or reward is None
            or not excerpt.has_next
            or excerpt.is_marked(steps := previous(ends))
        ):
            return None
        if not reward[steps].any() or evidence.have_no_reward(excerpt, steps):  # those are filler steps
            return None
        if not stands_out(excerpt.resets, steps):
            return None
        if excerpt.resets[ends].mean() > 0.3 and not evidence.resets_come_after(excerpt, ends):
            return None
        name = excerpt.variable("observation")
        hint = (
            f"The observation that the reset returned is lost.\nFix: keep it:\n  {name}, info = env.reset()"
        )
        actual = f"the last one of the episode before, {how_many(steps, 'time')}"
        problem = "episodes that begin where the one before ended"
        return self.finding(
            excerpt.roles["observation"], steps, "an episode's first observation", actual, hint, problem
        )

    def _misplaced_first(self, excerpt: Excerpt) -> Finding | None:
        first = excerpt.flag("first")
        if (
            first is None
            or excerpt.observation is None
            or np.count_nonzero(first := first & excerpt.linked) < _ENDS
        ):
            return None
        parts = _partings(excerpt)
        if parts[following(first)].mean() > 0.3 or (
            evidence.have_no_reward(excerpt, first) and excerpt.has_next
        ):
            return None
        shifts = {"a step early": first, "a step late": previous(first, -2)}
        if (how := next((how for how, moved in shifts.items() if stands_out(parts, moved)), None)) is None:
            return None
        name = excerpt.name("first")
        hint = (
            f"{name} says that this step's observation came from a reset. It is the end flag of the step before.\n"
            f"Fix: store the flag that you kept from the last step, and only then\n  {name} = terminated | truncated"
        )
        actual = f"{how_many(first, 'flag')}, {how}"
        return self.finding(
            excerpt.roles["first"], first, "a flag at each episode's first step", actual, hint
        )

    def _never_flagged(self, excerpt: Excerpt) -> Finding | None:
        if excerpt.observation is None:
            return None
        hint = f"{_MERGED}\nFix: store the flag of each last step:\n  done = terminated or truncated"
        if not excerpt.has_next:
            steps = evidence.unflagged_resets(excerpt)
            if steps is None or evidence.have_no_reward(excerpt, steps):
                return None
            actual = f"none where the observation leaps, every {excerpt.age[steps][0]:,} steps"
            hint += "\nRuns of this length from several envs look the same, as does a task that starts over by itself."
            return self.finding(_flag_path(excerpt), steps, "an end flag", actual, hint)
        # Episodes of one length end at a time limit, which rightly has no flag. Those of many lengths terminate.
        steps = following(excerpt.breaks)
        varied = len(np.unique(excerpt.age[steps])) >= _NEVER_FLAGGED // 2
        if (
            excerpt.ended.any()
            or np.count_nonzero(steps) < _NEVER_FLAGGED
            or not varied
            or _follows_on_by_chance(excerpt)
            or excerpt.is_marked(steps)
        ):
            return None
        hint = (
            "The learner bootstraps from states that have no future.\nFix: store the env's own terminated.\n"
            "A loop that cuts episodes short at varying lengths, or stores only some steps, looks the same."
        )
        actual = f"none in {how_many(steps, 'episode')} of different lengths"
        return self.finding(_flag_path(excerpt), steps, "an end flag", actual, hint)


def _flag_path(excerpt: Excerpt) -> Path:
    return next(iter(excerpt.end_flags))


def _partings(excerpt: Excerpt) -> Mask:
    """The steps after which the observations show a new episode."""
    return following(excerpt.breaks) if excerpt.has_next else excerpt.resets & following(excerpt.linked)


def _follows_on_by_chance(excerpt: Excerpt) -> bool:
    """Envs in turn seem to be one while most of them stay in one state, but not after a step that left it."""
    moved = previous(excerpt.observation != excerpt.next_observation) & excerpt.linked
    return bool(moved.any() and excerpt.follows_on[moved].mean() < 0.4)


def _in_any_env(steps: Mask) -> Mask:
    return np.asarray(steps.any(axis=1))


def _flags_all_envs(flags: Mask, parts: Mask) -> bool:
    times = flags.any(axis=1)
    alike = np.count_nonzero(times) >= _ENDS and flags[times].all()
    return bool(alike and parts[times].any(axis=1).all() and parts[times].all(axis=1).mean() < 0.3)


def _is_cut_up(excerpt: Excerpt) -> bool:
    """Whether a stream holds runs of steps from several envs, so that an episode may rightly break off."""
    if excerpt.order is Order.STORED_WITH_RESETS or (
        excerpt.order in (Order.LIVE, Order.NONE) and excerpt.cut.time is not None
    ):
        return True
    if (ids := excerpt.value("episode_id")) is None:
        return False
    begun = (ids[changed, at] for at, changed in enumerate(((ids != previous(ids)) | ~excerpt.linked).T))
    return any(len(np.unique(own)) < len(own) for own in begun)
