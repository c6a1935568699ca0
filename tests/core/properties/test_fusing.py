"""A program sees the same with fused calls as without them."""

import collections
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import specguard
from specguard.guarding import guard as guard_module
from tests.support.calls import own_calls
from tests.support.generated import share
from tests.support.streams import FIELDS, SPECS, runs, stacked

NAMES = list(FIELDS)


class Kept(list):
    """It keeps the arrays that it is given."""

    fails = False

    def named(self, obs, next_obs, reward, discount, terminated, truncated, done, step_type, episode_id=0):
        values = obs, next_obs, reward, discount, terminated, truncated, done, step_type, episode_id
        return self.store(dict(zip(NAMES, values, strict=True)))

    def whole(self, step):
        return self.store(step)

    def store(self, step):
        if self.fails:
            raise MemoryError("no room")
        self.append(step)
        return len(self) % 2 == 0

    def sample(self, blank):
        return stacked(self[-3:])


class Ring(Kept):
    """It copies observations and rewards into arrays, so that a sample can reach slots that were never written."""

    def __init__(self):
        self.obs, self.reward = np.zeros((64, 2), "f"), np.zeros(64, "f")

    def store(self, step):
        self.obs[len(self)], self.reward[len(self)] = step["obs"], step["reward"]
        return super().store({name: np.array(value) for name, value in step.items()})

    def sample(self, blank):
        return stacked([*self[-2:], {name: x * (not blank) for name, x in self[-1].items()}])


WAYS = {
    "by position": lambda m, s: m.named(*(s[name] for name in NAMES)),
    "by keyword": lambda m, s: m.named(s["obs"], **{name: s[name] for name in reversed(NAMES[1:])}),
    "with a default": lambda m, s: m.named(*(s[name] for name in NAMES[:-1])),
    "whole": lambda m, s: m.whole(s),
}
#: What a program may do at one step.
EVENTS = {
    "a failed write": lambda m, s, last: setattr(m, "fails", True),
    "emptied": lambda m, s, last: m.clear(),
    "another dtype": lambda m, s, last: s.update(obs=s["obs"].astype("d")),
    "a Python number": lambda m, s, last: s.update(reward=1e300),
    "a strided array": lambda m, s, last: s.update(obs=np.repeat(s["obs"], 2)[::2]),
    "one array": lambda m, s, last: s.update(next_obs=s["obs"]),
    "a reused array": lambda m, s, last: s.update(obs=np.add(s["obs"], 0, out=last["obs"])),
    "a step of zeros": lambda m, s, last: s.update(obs=np.zeros(2, "f"), reward=np.float32(0)),
}


def play(cls, spec, policy, way, run, events, tally):
    memory = specguard.guard(
        cls, spec, insert="whole" if way == "whole" else "named", sample="sample", on_violation=policy
    )()
    steps = [{name: value.copy() for name, value in step.items()} for step in run]
    seen = []

    def attempt(call, is_counted):
        try:
            if is_counted:
                calls = own_calls(lambda: seen.append(repr(call())))
                tally[way] += "accepts" in calls and "insert_ordinary" not in calls and "assess" not in calls
            else:
                seen.append(repr(call()))
        except (specguard.ValidationError, MemoryError) as error:
            seen.append(str(error))

    with warnings.catch_warnings(record=True) as caught, np.errstate(all="ignore"):
        warnings.simplefilter("always")
        for at, step in enumerate(steps):
            memory.fails = False
            if at in events:
                EVENTS[events[at]](memory, step, steps[at - 1])
            attempt(lambda step=step: WAYS[way](memory, step), at in (8, 18))
            if memory and at % 2:
                attempt(lambda at=at: memory.sample(blank=at == 17), False)
    stats = specguard.stats(memory)
    return seen, [str(each.message) for each in caught], stats, stats.coverage, repr(list(memory))


def test_results_errors_warnings_and_counts_are_the_same():
    with_fusing, without = collections.Counter(), collections.Counter()

    @share(1)
    @given(
        st.sampled_from([Kept, Ring]),
        SPECS | st.none(),
        st.sampled_from(["raise", "warn", "drop"]),
        st.sampled_from(list(WAYS)),
        runs(),
        st.dictionaries(st.integers(5, 25), st.sampled_from(list(EVENTS)), max_size=3),
    )
    def compare(cls, spec, policy, way, run, events):
        fused = play(cls, spec, policy, way, run, events, with_fusing)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(guard_module, "_FUSE_AT", frozenset())
            assert play(cls, spec, policy, way, run, events, without) == fused

    compare()
    assert all(with_fusing[way] for way in WAYS) and not without.total()
