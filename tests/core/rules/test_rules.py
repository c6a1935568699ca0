import concurrent.futures
import contextlib
import itertools
import pickle
import tracemalloc

import numpy as np
import pytest

import specguard
from specguard import Spec, SpecWarning, ValidationError, check
from specguard.checking.reviewer import MOST_STEPS

FIELDS = {"obs": "float32[2]", "next_obs": "float32[2]", "reward": "float32", "discount": "float32"}
FIELDS |= dict.fromkeys(("terminated", "truncated", "done"), "bool")
ROLES = {"observation": "obs", "next_observation": "next_obs", **{name: name for name in list(FIELDS)[2:]}}
SPEC = Spec(FIELDS, roles=ROLES)
TYPED = Spec({"kind": "int64", "then": "int64"}, roles={"step_type": "kind", "next_step_type": "then"})
NUMBERED = Spec({"id": "int64"}, roles={"episode_id": "id"})


class Sink:
    def push(self, step):
        pass


def rollout(steps, mode="right", length=10, states=None, seed=0, reward=1.0):
    """A random walk. `mode` is how an episode's end is stored: "right", "next_step" or "auto_reset"."""
    rng = np.random.default_rng(seed)
    table = None if states is None else rng.random((states, 2), "f")

    def draw(near):
        return (
            (near + rng.random(2, "f")).astype("f") if table is None else table[rng.integers(states)].copy()
        )

    def row(obs, next_obs, end, reward):
        flags = {"terminated": end, "truncated": False, "done": end}
        return {
            "obs": obs,
            "next_obs": next_obs,
            "reward": np.float32(reward),
            "discount": np.float32(not end),
            **flags,
        }

    rows, obs = [], draw(0)
    for time in range(1, steps + 1):
        end, following, start = time % length == 0, draw(obs), draw(0)
        rows.append(row(obs, start if end and mode == "auto_reset" else following, end, reward))
        if end and mode == "next_step":
            rows.append(row(following, start, False, 0))
        obs = start if end else following
    return rows


def stacked(rows):
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def pushed(rows, spec=SPEC, insert="push", **options):
    memory = specguard.guard(Sink, spec, insert=insert, **options)()
    for row in rows:
        memory.push(row)
    return memory


def broken_rule(rows, spec=SPEC):
    """The rule that both a record along time and a guard find broken; each is quiet with the rule turned off."""
    (fault,) = check(stacked(rows), spec, ("time",)).violations
    with pytest.raises(ValidationError) as caught:
        pushed(rows, spec)
    assert [(f.code, f.path, f.hint) for f in caught.value.report.violations] == [
        ("trajectory", fault.path, fault.hint)
    ]
    rule = fault.hint.rpartition("{")[2].partition(":")[0]
    assert_quiet(rows, Spec(spec.root, roles=spec.roles, rules={rule: False}))
    assert check(stacked(rows), Spec(spec.root), ("time",)).ok  # guessed roles only warn
    return rule, fault.path[0], fault.index[0]


def assert_quiet(rows, spec=SPEC):
    report = check(stacked(rows), spec, ("time",))
    assert (report.violations, report.warnings) == ((), ())
    assert specguard.stats(pushed(rows, spec)).inserts == len(rows)


def changed(rows, at, **values):
    return [{**row, **values} if time == at else row for time, row in enumerate(rows)]


def typed(*kinds):
    return [{"kind": kind, "then": then} for kind, then in itertools.pairwise(kinds)]


class TestFaults:
    def test_a_last_step_that_holds_the_next_episodes_first_observation(self):
        assert broken_rule(rollout(15, "auto_reset")) == ("auto_reset", "next_obs", 9)

    def test_the_same_with_no_reward_to_tell_it_from_a_filler_step_takes_three_episodes(self):
        assert broken_rule(rollout(45, "auto_reset", reward=0)) == ("auto_reset", "next_obs", 29)

    def test_the_same_in_an_env_with_one_start_state_only_warns(self):
        rows = rollout(300)
        for time in range(0, 300, 10):
            rows[time]["obs"], rows[time + 9]["next_obs"] = np.zeros(2, "f"), np.zeros(2, "f")
        report = check(stacked(rows), SPEC, ("time",))
        assert report.ok and len(report.warnings) == 1
        with pytest.warns(SpecWarning, match="next episode's first observation"):
            pushed(rows)

    def test_an_observation_that_is_never_advanced(self):
        rows = rollout(9)
        assert broken_rule([{**row, "obs": rows[0]["obs"]} for row in rows]) == ("continuity", "obs", 1)

    def test_a_guard_takes_exactly_three_breaks_in_a_row_for_a_fault(self):
        rows = rollout(9, length=99)
        stale = [{**row, "obs": rows[0]["obs"]} for row in rows]
        assert specguard.stats(pushed([*rows[:4], *stale[4:6], *rows[6:]])).inserts == 9
        with pytest.raises(ValidationError, match=r"(?s)insert 7 .*do not follow on"):
            pushed([*rows[:4], *stale[4:7]])

    def test_one_break_is_a_fault_in_a_record_along_time(self):
        report = check(stacked(changed(rollout(9), 4, obs=np.zeros(2, "f"))), SPEC, ("time",))
        assert [(fault.code, fault.index) for fault in report.violations] == [("trajectory", (4,))]

    @pytest.mark.parametrize(("at", "done"), [(9, False), (3, True)])
    def test_done_that_is_not_terminated_or_truncated(self, at, done):
        assert broken_rule(changed(rollout(at + 1), at, done=done)) == ("done_flags", "done", at)

    def test_a_discount_on_a_terminated_step(self):
        assert broken_rule(changed(rollout(12), 9, discount=np.float32(1))) == (
            "terminal_discount",
            "discount",
            9,
        )

    def test_first_after_mid(self):
        assert broken_rule(typed(0, 1, 1, 0, 1, 2), TYPED) == ("step_order", "kind", 3)

    def test_episode_ids_of_a_flattened_env_axis(self):
        assert broken_rule([{"id": n % 2} for n in range(8)], NUMBERED) == ("episode_ids", "id", 2)

    @pytest.mark.parametrize("leading", [("env", "time"), ("time", "env")])
    def test_each_env_is_a_stream_of_its_own(self, leading):
        def record(second):
            envs = [stacked(rollout(15, length=20)), stacked(rollout(15, second, seed=1))]
            return {name: np.stack([env[name] for env in envs], leading.index("env")) for name in FIELDS}

        assert check(record("right"), SPEC, leading).ok
        (fault,) = check(record("auto_reset"), SPEC, leading).violations
        assert dict(zip(leading, fault.index, strict=True)) == {"env": 1, "time": 9}

    def test_a_guard_follows_each_env_across_inserts(self):
        def batches(second):
            return [
                stacked(pair)
                for pair in zip(rollout(15, length=20), rollout(15, second, seed=1), strict=True)
            ]

        pushed(batches("right"), insert={"push": (2,)})
        with pytest.raises(ValidationError, match=r"(?s)insert 11 .*at index \[1\]"):
            pushed(batches("auto_reset"), insert={"push": (2,)})

    def test_a_guard_recovers_after_a_rejected_step(self):
        rows = rollout(40)
        memory = pushed([])
        for row in [*({**row, "obs": rows[0]["obs"]} for row in rows[:5]), *rows[5:]]:
            with contextlib.suppress(ValidationError):
                memory.push(row)
        assert specguard.stats(memory).rejected == 1


class TestCorrectData:
    @pytest.mark.parametrize("mode", ["right", "next_step"])
    @pytest.mark.parametrize("states", [None, 1, 2, 5, 40])
    @pytest.mark.parametrize("length", [1, 2, 10])
    def test_both_auto_reset_modes_and_envs_with_few_states(self, mode, states, length):
        # With one state, every last observation is the next first one: only a spec can say that this is right.
        rules = {"auto_reset": states != 1, "filler_steps": mode == "right"}
        for seed in range(3):
            assert_quiet(rollout(120, mode, length, states, seed), Spec(FIELDS, roles=ROLES, rules=rules))

    def test_next_step_mode_with_no_reward_role(self):
        roles = {role: name for role, name in ROLES.items() if role != "reward"}
        assert_quiet(rollout(300, "next_step"), Spec(FIELDS, roles=roles, rules={"filler_steps": False}))

    def test_boundary_rows_and_padding(self):
        assert_quiet(typed(0, 1, 2, 0, 2, 0, 1, 1, 2, 2, 2, 0, 1), TYPED)

    def test_resets_between_runs(self):
        rows = [row for seed in range(20) for row in rollout(7, seed=seed)]
        assert specguard.stats(pushed(rows)).inserts == 140

    def test_time_limits_that_no_role_records(self):
        roles = {role: ROLES[role] for role in ("observation", "next_observation", "terminated")}
        assert_quiet([row for seed in range(20) for row in rollout(7, seed=seed)], Spec(FIELDS, roles=roles))

    def test_a_collector_that_writes_runs_from_each_env_in_turn(self):
        assert specguard.stats(pushed([{"id": n // 4 % 3} for n in range(48)], NUMBERED)).inserts == 48

    def test_shuffled_rows_get_only_the_rules_within_a_step(self):
        rows = rollout(30)[::-1]
        assert check(stacked(rows), SPEC, ("batch",)).ok
        assert not check(stacked(changed(rows, 0, done=False)), SPEC, ("batch",)).ok

    def test_each_thread_is_a_stream_of_its_own(self):
        memory, actors = pushed([]), [concurrent.futures.ThreadPoolExecutor(1) for _ in range(2)]
        for steps in zip(rollout(30), rollout(30, seed=1), strict=True):
            for actor, step in zip(actors, steps, strict=True):
                actor.submit(memory.push, step).result()
        assert specguard.stats(memory).inserts == 60

    @pytest.mark.parametrize("every", [2, 3])
    def test_steps_whose_values_were_not_read_leave_a_gap(self, every):
        assert specguard.stats(pushed(rollout(40, length=99), values=every)).inserts == 40

    def test_a_pickled_guard_starts_afresh(self):
        twin = pickle.loads(pickle.dumps(pushed(typed(0, 1, 1), TYPED)))
        twin.push({"kind": 0, "then": 1})
        assert specguard.stats(twin).inserts == 3


def test_a_guards_memory_does_not_grow_with_the_inserts():
    rows = [{**row, "id": time // 10} for time, row in enumerate(rollout(3 * MOST_STEPS))]
    memory, peaks = pushed([], Spec({**FIELDS, "id": "int64"})), []
    tracemalloc.start()
    for time, row in enumerate(rows):
        memory.push(row)
        if time % MOST_STEPS == MOST_STEPS - 100:
            peaks.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert peaks[2] - peaks[1] < 50_000 and peaks[2] < 2_500_000


def test_the_rules_for_written_roles_remember_a_few_steps():
    rows = [{**row, "id": time // 10} for time, row in enumerate(rollout(1500))]
    reviews = dict.fromkeys(
        ("filler_steps", "time_limit", "same_seed", "episode_bounds", "dead_field"), False
    )
    roles, rules = {**ROLES, "episode_id": "id"}, {**reviews, "step_order": False}
    memory = pushed(rows[:500], Spec({**FIELDS, "id": "int64"}, roles=roles, rules=rules))
    tracemalloc.start()
    for row in rows[500:]:
        memory.push(row)
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert grown < 50_000


class Listed(list):
    def push(self, step):
        self.append(step)


def test_episode_ids_may_start_again_once_the_buffer_is_cleared():
    memory = specguard.guard(Listed, NUMBERED, insert="push")()
    for _ in range(3):
        for number in range(6):
            memory.push({"id": number})
        memory.clear()
    assert specguard.stats(memory).inserts == 18


def test_the_assertion_takes_no_shuffled_or_interleaved_rows_for_a_fault():
    rows, others = rollout(60), rollout(60, seed=1)
    interleaved = [row for pair in zip(rows, others, strict=True) for row in pair]
    for stored in (interleaved, rows[::3], rows[::-1], rows[25:] + rows[:25]):
        specguard.testing.assert_buffer_conforms(Listed(stored), SPEC)
    noisy = [*rows[:21], *({**row, "obs": row["obs"] + 1} for row in rows[21:25])]
    for stored in (noisy, [{**row, "obs": rows[0]["obs"]} for row in rows]):
        with pytest.raises(AssertionError, match="do not follow on"):
            specguard.testing.assert_buffer_conforms(Listed(stored), SPEC)


def test_an_episode_goes_on_while_any_agent_does():
    fields = {
        "obs": "float32[2, 3]",
        "next_obs": "float32[2, 3]",
        "terminated": "bool[2]",
        "reward": "float32[2]",
    }
    spec = Spec(fields, roles={role: name for role, name in ROLES.items() if name in fields})
    path, ended = np.random.default_rng(0).random((41, 2, 3), "f"), np.zeros((40, 2), bool)
    ended[10:, 0] = True
    data = {"obs": path[:-1], "next_obs": path[1:], "terminated": ended, "reward": np.ones((40, 2), "f")}
    assert check(data, spec, ("time",)).ok
    ended[20] = True
    assert [fault.rule for fault in check(data, spec, ("time",)).violations] == ["auto_reset"]
