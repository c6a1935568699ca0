"""Tracing sampled rows back to the steps that went in."""

import pickle
import random
import threading
import tracemalloc

import numpy as np
import pytest

import specguard
from specguard import SpecWarning, ValidationError, guard, stats
from specguard.checking import rules
from tests.support.rings import Ring, correct, episodes, filled, quiet, whole_capacity

KINDS = pytest.mark.parametrize("kind", ["real", "image", "discrete"])
WINDOWS = ("batch", "time")


def traced(draw, steps, **options):
    return filled(draw, steps, trace_samples=True, **options)


def as_tuple(ring, count):
    rows = correct(ring, count)
    columns = rows["obs"], rows["next_obs"], rows["action"][:, None], 1 - rows["done"], rows["reward"]
    return tuple(column.astype("d") for column in columns)


def renamed(ring, count):
    names = ("observations", "actions", "rewards", "next_observations", "dones")
    return dict(zip(names, correct(ring, count).values(), strict=True))


def stored_once(ring, count, careful=True):
    """The successor is read from the next slot."""
    indices = ring.indices(count)
    if careful:
        indices = indices[(indices + 1) % ring.capacity != ring.added % ring.capacity]
    return {**ring.rows(indices), "next_obs": ring.rows(indices + 1)["obs"]}


def windows(ring, count, careful=True):
    oldest = ring.added if careful and ring.added > ring.capacity else 0
    return ring.rows(oldest + ring.indices(count, 3)[:, None] + np.arange(4))


def n_step(ring, count):
    indices = ring.indices(count, 3)
    last = indices.copy()
    for _ in range(2):
        last += ~ring.rows(last)["done"]
    return {**ring.rows(last), "obs": ring.rows(indices)["obs"], "action": ring.rows(indices)["action"]}


def changed(name, change):
    def draw(ring, count):
        rows = correct(ring, count)
        return {**rows, name: change(rows[name], ring)}

    return draw


@KINDS
@pytest.mark.parametrize("draw", [correct, as_tuple, renamed, stored_once, windows])
def test_correct_samples_are_traced_in_silence(draw, kind):
    buffer = traced(draw, (), leading=WINDOWS if draw is windows else ("batch",))
    with quiet():
        for number, step in enumerate(episodes(200, kind=kind)):
            buffer.add(*step)
            if number % 23 == 10:
                buffer.sample()
    assert "sample_origin" in stats(buffer).coverage.rules
    assert not [note for note in stats(buffer).notes if "sample_origin" in note]


@pytest.mark.parametrize("kind", ["real", "image"])
@pytest.mark.parametrize(
    ("draw", "text"),
    [
        (lambda ring, count: stored_once(ring, count, False), "another episode.*write position"),
        (changed("action", lambda x, ring: np.roll(x, 1)), "have another step's.*draw the indices once"),
        (changed("next_obs", lambda x, ring: np.roll(x, 1, 0)), "another episode.*draw the indices once"),
        (lambda ring, count: {**(x := correct(ring, count)), "next_obs": x["obs"]}, "the same step"),
    ],
    ids=["write position", "actions", "successors", "observation twice"],
)
def test_rows_that_are_put_together_wrongly_warn(draw, text, kind):
    buffer = traced(draw, list(episodes(40, kind=kind))[:-3])
    with pytest.warns(SpecWarning, match=f"(?s){text}.*sample_origin:"):
        buffer.sample(1000)


def test_the_slot_after_the_newest_step_may_be_unwritten_or_earlier():
    def draw(ring, count):
        return stored_once(ring, count, False)

    with pytest.warns(SpecWarning, match="a value that never went in"):
        traced(draw, list(episodes(9))[:-3]).sample(1000)
    with pytest.warns(SpecWarning, match="an earlier step"):
        traced(draw, list(episodes(1, length=300))[:-3]).sample(1000)


def test_a_window_across_the_write_position_warns():
    buffer = traced(lambda *x: windows(*x, False), list(episodes(40))[:-3], leading=WINDOWS, strict=True)
    with pytest.raises(ValidationError, match="A window crosses") as caught:
        buffer.sample(1000)
    assert [(fault.rule, fault.path) for fault in caught.value.report.violations] == [
        ("sample_origin", ("obs",))
    ]


class Frames:
    """It is given no successor, and finds one when it samples."""

    def __init__(self, careful):
        self.steps, self.added, self.careful, self.rng = [None] * 100, 0, careful, np.random.default_rng(0)

    def add(self, obs, action, done):
        self.steps[self.added % 100] = obs, action, done
        self.added += 1

    def sample(self):
        obs, action, done = map(np.array, zip(*self.steps, strict=True))
        at = (self.added + self.rng.integers(100 - self.careful, size=500)) % 100
        return obs[at], action[at], done[at], obs[(at + 1) % 100]


def test_a_successor_that_the_sample_makes_is_found_by_its_values():
    right, wrong = (
        guard(Frames(x), insert="add", sample="sample", trace_samples=True) for x in (True, False)
    )
    for obs, action, _, _, done in list(episodes(20))[:-3]:
        right.add(obs, action, done), wrong.add(obs, action, done)
    with quiet():
        right.sample()
    with pytest.warns(SpecWarning, match="does not follow its step"):
        wrong.sample()


def test_slots_that_hold_a_fill_value_never_went_in():
    with pytest.warns(SpecWarning, match="rows that never went in"):
        traced(whole_capacity, episodes(9), ring={"fill": 1}).sample()


def test_steps_that_are_changed_in_place_never_went_in():
    buffer = traced(correct, episodes(20))
    with quiet():
        buffer.sample(), buffer.sample()
    buffer.columns["obs"][:10] /= 255
    with pytest.warns(SpecWarning, match="changed in place"):
        buffer.sample(200)


@pytest.mark.parametrize(
    ("draw", "note"),
    [
        (changed("obs", lambda x, ring: (x - x.mean()) / x.std()), "is idle: 64 of 64"),
        (changed("obs", lambda x, ring: x + (ring.rng.random((64, 1)) < 0.2)), "augmented or relabelled"),
        (changed("obs", lambda x, ring: np.stack([x, x], 1)), "frame stacks"),
        (changed("action", lambda x, ring: x / 2), "does not trace actions"),
        (changed("next_obs", lambda x, ring: x + 1), "does not trace successors"),
        (n_step, "n-step"),
    ],
    ids=["normalised", "partly relabelled", "stacked", "scaled actions", "noisy successors", "n-step"],
)
def test_transformed_samples_leave_a_note(draw, note):
    buffer = traced(draw, episodes(20))
    with quiet():
        for _ in range(20):
            buffer.sample()
    assert note in " ".join(stats(buffer).notes)


@KINDS
def test_n_step_returns_of_envs_that_insert_in_turn_are_no_mistake(kind):
    def draw(ring, count):
        indices = ring.indices(count, 2)
        rows = ring.rows(indices)
        return {**rows, "next_obs": ring.rows(indices + 2 * ~rows["done"])["next_obs"]}

    pairs = zip(episodes(10, 7, kind), episodes(14, 5, kind, seed=1), strict=True)
    buffer = traced(draw, (step for pair in pairs for step in pair))
    with quiet():
        for _ in range(20):
            buffer.sample()
    assert stats(buffer).samples == 20


def test_it_is_off_unless_asked_for_and_can_be_silenced():
    draw = changed("action", lambda x, ring: np.roll(x, 1))
    off, ignoring = filled(draw, episodes(20)), traced(draw, episodes(20), ignore="sample_origin")
    with quiet():
        off.sample(), ignoring.sample()
    assert (stats(off).ignored, stats(ignoring).ignored) == (0, 1)


def test_a_buffer_that_was_filled_before_is_not_traced():
    buffer = pickle.loads(pickle.dumps(traced(correct, episodes(20))))
    with quiet():
        buffer.add(*next(episodes(1, seed=1)))
        buffer.sample()
    assert "did not go in through" in stats(buffer).coverage.idle["sample_origin"]


class Recent(list):
    def add(self, obs, action, reward, next_obs, done):
        self.append((obs, action, reward, next_obs, done))

    def sample(self):
        return self[-32:]


def test_a_list_of_steps_is_traced_and_no_random_state_is_used():
    before = random.getstate(), np.random.get_state()[1].tolist()
    buffer = guard(Recent, insert="add", sample="sample", trace_samples=True)()
    with quiet():
        for step in episodes(9):
            buffer.add(*step)
        buffer.sample(), buffer.sample()
    buffer[-1][0][:] += 1
    with pytest.warns(SpecWarning, match="1 of 32 rows that never did"):
        buffer.sample()
    assert before == (random.getstate(), np.random.get_state()[1].tolist())


def test_samples_beside_an_inserting_thread_are_quiet():
    buffer = traced(
        lambda ring, count: ring.rows(ring.added - 1 - np.arange(16)), episodes(9), ring={"capacity": 9000}
    )
    actor = threading.Thread(target=lambda: [buffer.add(*step) for step in episodes(100, seed=1)])
    actor.start()
    with quiet():
        while actor.is_alive():
            buffer.sample()
        buffer.sample()
    assert stats(buffer).warned == 0


class Block(Ring):
    def extend(self, obs):
        self.latest = obs

    def sample(self):
        return {"obs": self.latest[:64]}


def test_memory_is_a_few_bytes_a_step_and_stops_growing(monkeypatch):
    monkeypatch.setattr("specguard.guarding.buffer_rules.step_log._ALWAYS_KEPT", 16 * 512)
    spec = specguard.Spec(
        {"obs": "float64[2]"}, rules=dict.fromkeys((rule.name for rule in rules.TRAJECTORY), False)
    )
    buffer = guard(Block(None), spec, insert={"extend": ("time",)}, sample="sample", trace_samples=True)
    rng, sizes = np.random.default_rng(0), []
    buffer.extend(rng.random((64, 2))), buffer.sample()
    tracemalloc.start()
    try:
        for _ in range(40):
            buffer.extend(rng.random((512, 2))), buffer.sample()
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[14] - sizes[4] < 50 * 10 * 512
    assert max(sizes[25:]) < 1.2 * max(sizes[:25])


def test_rules_on_samples_are_idle_until_there_is_one():
    ring, names = traced(correct, episodes(40)), {"sample_origin", "unwritten_rows"}
    assert {stats(ring).coverage.idle[name] for name in names} == {"nothing has been sampled so far"}
    ring.sample(4)
    assert names <= set(stats(ring).coverage.rules)
