"""The rules that weigh many steps, by roles that nobody has written."""

import collections
import contextlib
import pickle
import random

import numpy as np
import pytest

import specguard
from specguard import Spec, ValidationError, testing
from specguard.auditing import scan
from specguard.checking.reviewer import MOST_STEPS
from specguard.checking.rules.dead_field import DeadField
from specguard.sources import Request
from tests.support.walks import Memory, edited, episodes, heard, side_by_side, stacked

RIGHT, TIMED = episodes(), episodes(limit=50, ends=0)
NEXT, FLAGS = ("next_obs",), ("terminated", "truncated")


def ended(row, at=None):
    return row["terminated"] or row["truncated"]


def numbered(rows):
    ids = np.cumsum([0, *map(ended, rows)])
    return edited(rows, episode_id=lambda row, at: int(ids[at]))


def shifted(rows, by, name="terminated"):
    return edited(rows, **{name: lambda row, at: ended(rows[(at - by) % len(rows)])})


def by_episode(rows):
    ends = [at + 1 for at, row in enumerate(rows) if ended(row)]
    return [rows[start:stop] for start, stop in zip([0, *ends], ends, strict=False)]


def in_turn(*streams):
    return [row for step in zip(*streams, strict=True) for row in step]


def n_step(episode, n=3):
    lasts = [episode[min(at + n, len(episode)) - 1] for at in range(len(episode))]
    return [{**last, "obs": row["obs"]} for row, last in zip(episode, lasts, strict=True)]


def pictured(rows, draw):
    return edited(rows, NEXT, obs=lambda row, at: draw(at).astype(np.uint8))


def crashing(rows):
    """One more element of the observation, which leaps in each last step."""
    force = [0.0, *(50.0 if ended(row) else at % 2 / 10 for at, row in enumerate(rows))]
    return edited(
        rows,
        obs=lambda row, at: np.append(row["obs"], force[at]),
        next_obs=lambda row, at: np.append(row["next_obs"], force[at + 1]),
    )


FORCED = edited(TIMED, terminated=ended, truncated=lambda row, at: False)
STALE = [{**row, "obs": episode[0]["obs"]} for episode in by_episode(RIGHT) for row in episode]
#: The rows, the text that silences the finding, and some words of its message.
MISTAKES = {
    "stale": (STALE, "continuity:obs", "obs = next_obs"),
    "moved on early": (
        edited(RIGHT, obs=lambda row, at: row["next_obs"].copy()),
        "continuity:obs",
        "insert first",
    ),
    "swapped": (
        edited(RIGHT, obs=lambda row, at: row["next_obs"], next_obs=lambda row, at: row["obs"]),
        "continuity:obs",
        "are swapped",
    ),
    "reset observation": (episodes(mode="auto_reset"), "auto_reset:next_obs", "final_obs"),
    "reset at an unflagged limit": (
        edited(episodes(mode="auto_reset", limit=50, ends=0), ("truncated",)),
        "auto_reset:next_obs",
        "every 50 steps",
    ),
    "fillers": (episodes(mode="filler"), "filler_steps:obs", "with reward 0"),
    "fillers with no next observation": (
        edited(episodes(mode="filler"), NEXT),
        "filler_steps:obs",
        "SAME_STEP",
    ),
    "fillers at an unflagged limit": (
        edited(episodes(mode="filler", limit=50, ends=0), ("truncated",)),
        "filler_steps:obs",
        "one in every 51",
    ),
    "time limit": (FORCED, "time_limit:terminated", "exactly 50 steps"),
    "late flags": (shifted(RIGHT, 1), "episode_bounds:terminated", "a step late"),
    "early flags": (shifted(RIGHT, -1), "episode_bounds:terminated", "a step early"),
    "no flags": (
        edited(RIGHT, terminated=lambda row, at: False),
        "episode_bounds:terminated",
        "different lengths",
    ),
    "no flags and no next observation": (
        edited(episodes(900), NEXT, terminated=lambda row, at: False),
        "episode_bounds:terminated",
        "leaps back",
    ),
    "ids with no flag": (
        edited(numbered(TIMED), truncated=lambda row, at: False),
        "episode_bounds:terminated",
        "episode_id shows",
    ),
    "first flag early": (
        edited(RIGHT, NEXT + FLAGS, is_first=ended),
        "episode_bounds:is_first",
        "a step early",
    ),
    "never reset": (
        edited(episodes(200, ends=0), terminated=lambda row, at: at > 20),
        "episode_bounds:terminated",
        "go on after their end",
    ),
    "lost reset": (episodes(mode="lost_reset"), "episode_bounds:obs", "obs, info = env.reset()"),
    "lost reset, after a crash": (crashing(episodes(mode="lost_reset")), "episode_bounds:obs", "is lost"),
    "done without truncated": (
        edited(TIMED, done=lambda row, at: False),
        "done_flags:done",
        "terminated | truncated",
    ),
    "blank image": (pictured(RIGHT[:150], lambda at: np.zeros((16, 16))), "dead_field:obs", "one colour"),
    "stale, with no next observation": (edited(STALE, NEXT), "dead_field:obs", "obs = next_obs"),
    "empty field": (
        edited(RIGHT, touch=lambda row, at: np.zeros(0, "f")),
        "dead_field:touch",
        "always empty",
    ),
}
IN_ORDER = {
    "terminations": RIGHT,
    "truncations": TIMED,
    "a limit with no flag": edited(TIMED, ("truncated",)),
    "ids": numbered(RIGHT),
    "ids at a limit with no flag": edited(numbered(TIMED), FLAGS, done=lambda row, at: False),
    "no next observation": edited(RIGHT, NEXT),
    "the flag of the step before": edited(shifted(RIGHT, 1, "done"), NEXT + FLAGS),
    "the flag of the step before, at a limit": edited(shifted(TIMED, 1, "done"), NEXT + FLAGS),
    "a row for each reset": [
        {"obs": obs, "reward": reward, "done": done}
        for episode in by_episode(RIGHT)
        for obs, reward, done in [
            (episode[0]["obs"] - 2, 0.0, False),
            *((row["next_obs"], row["reward"], ended(row)) for row in episode),
        ]
    ],
    "mostly episodes of one step": [
        {"obs": at, "next_obs": at + (at % 10 == 9), "done": at % 10 != 9} for at in range(300)
    ],
    "first flags": edited(shifted(RIGHT, 1, "is_first"), NEXT + FLAGS),
    "masked fillers": edited(episodes(mode="filler"), valid=lambda row, at: row["reward"] != 0),
    "a mask for a flag": edited(RIGHT, FLAGS, done=lambda row, at: float(not ended(row))),
    "a mask, in a card game whose last step changes nothing": [
        {"obs": at, "next_obs": at + (at % 3 == 1), "done": float(at % 3 == 1)} for at in range(300)
    ],
    "a horizon with a clock": edited(
        FORCED,
        obs=lambda row, at: np.append(row["obs"], np.float32(at % 50)),
        next_obs=lambda row, at: np.append(row["next_obs"], np.float32(at % 50 + 1)),
    ),
    "a horizon that pays at its end": edited(FORCED, reward=lambda row, at: row["reward"] * ended(row)),
    "an agent that is stuck": edited(STALE, NEXT, action=lambda row, at: 0),
    "a bandit": edited(RIGHT, NEXT, obs=lambda row, at: np.zeros(4, "f")),
    "lost lives": edited(RIGHT, terminated=lambda row, at: ended(row) or at % 7 == 0),
    "pauses for evaluation": [row for seed in range(15) for row in episodes(70, seed=seed)],
    "an image that starts dark": pictured(RIGHT[:300], lambda at: np.eye(16) * max(at - 60, 0)),
}
OUT_OF_ORDER = {
    "shuffled": random.Random(0).sample(RIGHT, len(RIGHT)),
    "n-step": [row for episode in by_episode(RIGHT) for row in n_step(episode)],
    "backwards": [row for episode in by_episode(RIGHT) for row in reversed(episode)],
    "in turn": in_turn(*(episodes(300, seed=seed) for seed in range(3))),
}


@pytest.mark.parametrize(("rows", "cause", "words"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_gets_one_warning_with_the_line_that_inserted(rows, cause, words):
    (message,), _ = heard(rows)
    assert words in message and "Fix:" in message and "memory.push(row)" in message
    assert f'ignore=["{cause}"]' in message
    messages, stats = heard(rows, ignore=cause)
    assert (messages, stats.ignored) == ([], 1)


@pytest.mark.parametrize(("rows", "cause", "words"), MISTAKES.values(), ids=MISTAKES)
def test_check_a_scan_and_the_assertion_find_it_too(rows, cause, words, tmp_path):
    spec, rule = specguard.infer(rows[0]), cause.partition(":")[0]
    report = specguard.check(stacked(rows), spec, ("time",))
    assert report.ok and [warning.rule for warning in report.warnings] == [rule]
    np.savez(tmp_path / "steps.npz", **stacked(rows))
    (tally,) = scan(str(tmp_path / "steps.npz"), Request(spec)).warnings
    assert (tally.violation.rule, tally.violation.index) == (
        rule,
        report.warnings[0].index,
    ) and tally.rows > 1
    with pytest.warns(specguard.SpecWarning, match=cause):
        testing.assert_buffer_conforms(Memory(rows), spec)


@pytest.mark.parametrize("rows", IN_ORDER.values(), ids=IN_ORDER)
def test_correct_steps_hear_nothing(rows):
    messages, stats = heard(rows)
    assert messages == [] and {"filler_steps", "dead_field"} <= set(stats.coverage.rules)


@pytest.mark.parametrize("rows", OUT_OF_ORDER.values(), ids=OUT_OF_ORDER)
def test_steps_that_are_not_in_order_leave_the_rules_idle_and_a_note_says_so(rows):
    messages, stats = heard(rows)
    assert messages == [] and any("not in order" in note for note in stats.notes)
    assert stats.coverage.idle["continuity"] == "the steps are not in order"


@pytest.mark.parametrize(
    ("rows", "rule", "why"),
    [
        (RIGHT[:5], "continuity", "too few steps"),
        (RIGHT[:50], "dead_field", "too few steps"),
        (RIGHT, "same_seed", "one stream"),
        (edited(RIGHT, FLAGS), "episode_bounds", "no field"),
    ],
)
def test_a_rule_that_could_have_found_nothing_is_listed_as_idle(rows, rule, why):
    coverage = heard(rows)[1].coverage
    assert rule not in coverage.rules and why in coverage.idle[rule]


def test_lists_of_steps_are_followed():
    (message,), _ = heard(by_episode(STALE))
    assert "obs = next_obs" in message
    messages, stats = heard(by_episode(RIGHT))
    assert messages == [] and "continuity" in stats.coverage.rules


def test_envs_that_take_turns_are_followed_each_by_itself():
    (message,), _ = heard(in_turn(*(episodes(300, "filler", seed=seed) for seed in range(3))))
    assert "filler_steps" in message


@pytest.mark.parametrize("size", [0, 3], ids=["on a line", "real-valued"])
def test_many_envs_in_turn_that_have_one_start_are_not_taken_for_a_stale_observation(size):
    rng, rows = np.random.default_rng(0), []
    for _ in range(3):
        moves = rng.normal(size=(10, 40, size)) if size else rng.choice([-1, 1], (10, 40))
        states = np.concatenate([np.zeros_like(moves[:1]), moves.cumsum(axis=0)])
        rows += [
            {"obs": obs, "next_obs": next_obs, "done": time == 9}
            for time in range(10)
            for obs, next_obs in zip(states[time], states[time + 1], strict=True)
        ]
    assert heard(rows)[0] == []


def test_many_envs_in_turn_that_seldom_leave_their_start_are_not_taken_for_unflagged_episodes():
    rng = np.random.default_rng(0)
    rows = [{"obs": 0, "next_obs": int(rng.random() < 0.2), "done": False} for _ in range(200)]
    assert heard(rows)[0] == []


@pytest.mark.parametrize("insert", ["push", {"push": (4,)}], ids=["no axis named", "an env axis"])
class TestParallelEnvs:
    def test_one_seed(self, insert):
        (message,), _ = heard(side_by_side(*[RIGHT] * 4), insert=insert)
        assert "same_seed" in message and "envs 0, 1, 2, 3" in message

    def test_a_seed_for_each(self, insert):
        messages, stats = heard(side_by_side(*(episodes(seed=seed) for seed in range(4))), insert=insert)
        assert messages == [] and "same_seed" in stats.coverage.rules

    def test_agents_that_share_what_they_see(self, insert):
        agents = (edited(RIGHT, action=lambda row, at, agent=agent: at % (agent + 2)) for agent in range(4))
        assert heard(side_by_side(*agents), insert=insert)[0] == []

    def test_one_envs_end_flagged_in_all(self, insert):
        rows = side_by_side(*(episodes(seed=seed) for seed in range(4)))
        (message,), _ = heard(
            edited(rows, terminated=lambda row, at: np.full(4, row["terminated"].any())), insert=insert
        )
        assert "dones.any()" in message


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (edited(TIMED, FLAGS, done=ended), "done has a time limit"),
        (edited(RIGHT, reward=lambda row, at: 0.0), "no reward: 0 in the first"),
        (edited(RIGHT, NEXT, obs=lambda row, at: row["obs"] * np.float32([1, 0, 1, 1])), "one value at [1]"),
        (
            edited(
                MIXED := episodes(limit=12, ends=0.2),
                ("truncated",),
                next_obs=lambda row, at: (
                    MIXED[(at + 1) % 600]["obs"] if row["terminated"] else row["next_obs"]
                ),
            ),
            "next episode's first observation",
        ),
        (edited(RIGHT, discount=lambda row, at: 0.99), "non-zero discount"),
    ],
)
def test_what_is_usually_harmless_is_a_note(rows, words):
    messages, stats = heard(rows)
    assert messages == [] and any(words in note for note in stats.notes)


@pytest.mark.parametrize(
    "dress",
    [
        lambda row: tuple(row.values())[:5],
        lambda row: collections.namedtuple("Step", "s a r s2 d")(*list(row.values())[:5]),
        lambda row: {"seen": row["obs"], "over": row["terminated"], "later": row["next_obs"]},
        lambda row: {"observation": row["obs"], "next": {"observation": row["next_obs"], "done": ended(row)}},
        lambda row: {"error": 1.0, "sample": tuple(row.values())[:5]},
    ],
    ids=["the usual order", "short names", "the data alone", "a next group", "beside a priority"],
)
def test_where_roles_come_from(dress):
    (message,), _ = heard(list(map(dress, episodes(mode="auto_reset"))))
    assert "auto_reset" in message
    assert heard(list(map(dress, RIGHT)))[0] == []


def test_a_fix_is_code_even_where_the_fields_have_no_names():
    (message,), _ = heard([tuple(row.values())[:5] for row in STALE])
    assert "step[0]   expected" in message and "obs = next_obs" in message


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (episodes(mode="lost_reset"), "obs, info = env.reset()"),
        (edited(episodes(mode="filler"), NEXT), "SAME_STEP"),
    ],
    ids=["lost reset", "fillers with no next observation"],
)
def test_with_sparse_rewards_the_message_names_both_mistakes_that_fit(rows, words):
    (message,), _ = heard(edited(rows, reward=lambda row, at: float(ended(row))))
    assert words in message


def test_the_new_rules_only_warn_with_written_roles_too_and_can_be_turned_off():
    spec = specguard.infer(RIGHT[0], roles=True)
    assert len(heard(FORCED, spec)[0]) == 1
    messages, stats = heard(FORCED, Spec(spec.root, roles=spec.roles, rules={"time_limit": False}))
    assert messages == [] and stats.coverage.idle["time_limit"] == "turned off in the spec"


def test_written_roles_raise_with_the_diagnosis():
    with pytest.raises(ValidationError, match="obs is never moved on"):
        heard(STALE, specguard.infer(RIGHT[0], roles=True))


def test_strict_refuses_one_insert_and_not_all_that_follow():
    memory = specguard.guard(Memory, insert="push", strict=True)()
    for row in episodes(mode="filler"):
        with contextlib.suppress(ValidationError):
            memory.push(row)
    assert (specguard.stats(memory).rejected, len(memory)) == (1, 599)


def test_strict_does_not_blame_a_rules_finding_on_a_learned_spec():
    memory = specguard.guard(Memory, insert="push", strict=True)()
    with pytest.raises(ValidationError, match="shows the signs of a mistake") as caught:
        for row in episodes(mode="filler"):
            memory.push(row)
    assert "first insert" not in str(caught.value)


def test_reviews_use_none_of_the_programs_random_state():
    before = random.getstate(), np.random.get_state()[1].tobytes()
    assert heard(episodes(mode="filler"))[0]
    assert (random.getstate(), np.random.get_state()[1].tobytes()) == before


def test_a_review_that_fails_stops_nothing_and_is_not_passed_off_as_done(monkeypatch, caplog):
    monkeypatch.setattr(DeadField, "review", lambda self, excerpt: 1 / 0)
    memory = specguard.guard(Memory, insert="push")()
    for row in RIGHT[:20]:
        memory.push(row)
    assert len(memory) == 20 and specguard.stats(memory).unchecked and "dead_field failed" in caplog.text


def test_a_scan_places_each_step_though_it_reviews_them_later(tmp_path):
    rows = episodes(MOST_STEPS + 1_000, "filler")
    (tmp_path / "steps.pkl").write_bytes(pickle.dumps(rows))
    (tally,) = scan(str(tmp_path / "steps.pkl"), Request(specguard.infer(rows[0]))).warnings
    fillers = [at for at, row in enumerate(rows) if row["reward"] == 0]
    assert [next(iter(place.values())) for place in tally.first] == fillers[:5]
    assert len(fillers) - 2 <= tally.rows <= len(fillers)


def test_a_mistake_in_frames_that_begins_late_is_found_after_a_rest():
    class Sink:
        def push(self, obs, next_obs):
            pass

    sink, frames = (
        specguard.guard(Sink, insert="push", ignore="auto_reset")(),
        np.random.default_rng(0).random((97, 4200), "f"),
    )
    with pytest.warns(specguard.SpecWarning, match="never moved on") as caught:
        for at in range(MOST_STEPS + 16_384 + 8):
            sink.push(frames[at % 97 if at < 10_000 else 0].copy(), frames[(at + 1) % 97].copy())
    assert str(caught[0].message).startswith("insert 24,57")


def test_a_failure_while_steps_are_condensed_is_reported_and_stops_nothing(monkeypatch, caplog):
    def fail(*arguments):
        raise MemoryError

    monkeypatch.setattr("specguard.checking.reviewer.condense", fail)
    memory = specguard.guard(list, insert="append")()
    for row in RIGHT[:40]:
        memory.append(row)
    assert len(memory) == 40 and specguard.stats(memory).unchecked
    assert "the review of many steps failed: MemoryError()" in caplog.text
