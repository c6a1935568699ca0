import collections
import concurrent.futures
import gc
import itertools
import pickle
import weakref

import numpy as np
import pytest

import specguard
from specguard import Spec, ValidationError, check

SPEC = Spec({"obs": "float32[4]", "next_obs": "float32[4]", "done": "bool"})


class Keeps:
    def __init__(self):
        self.steps = []

    def push(self, obs, next_obs, done=False):
        self.steps.append((obs, next_obs, done))


class Copies(Keeps):
    def push(self, obs, next_obs, done=False):
        self.latest = next_obs
        super().push(obs.copy(), next_obs.copy(), done)


def guarded(cls, spec=SPEC, **options):
    return specguard.guard(cls, spec, insert="push", **options)()


def fresh(value=0):
    return np.full(4, value, "f")


@pytest.mark.parametrize("cls", [Keeps, Copies])
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[:]], ids=["same", "view"])
def test_frames_stacked_in_place_are_caught_and_no_adapter_is_offered(cls, view):
    frames = fresh()
    assert not check({"obs": frames, "next_obs": view(frames), "done": False}, SPEC).ok
    memory = guarded(cls, adapt=cls is Keeps)
    for _ in range(2):
        with pytest.raises(ValidationError, match=r"next_obs +expected an array of its own") as caught:
            memory.push(frames, view(frames))
    assert "adapt" not in str(caught.value) and not memory.steps


def test_a_row_of_a_larger_array_is_caught_once_it_changes():
    memory, state = guarded(Copies), np.zeros((2, 4), "f")
    memory.push(state[0], state[0])
    state += 1
    with pytest.raises(ValidationError, match="aliasing"):
        memory.push(state[0], state[0])


@pytest.mark.parametrize("cls", [Keeps, Copies])
def test_correct_sharing_raises_no_alarm(cls):
    memory, obs, table, window = guarded(cls), fresh(), np.eye(4, dtype="f"), np.arange(9, dtype="f")
    for time in range(5):
        next_obs = fresh(time)
        memory.push(obs, next_obs)
        obs = next_obs
    for _ in range(3):
        memory.push(obs, obs)  # the agent stays where it is, and the env hands out the same array
    last = fresh()
    memory.push(last, last, True)
    for state, following in [(0, 0), (0, 0), (0, 1), (1, 1)]:
        memory.push(table[state], table[following])
    for time in range(4):
        memory.push(window[time : time + 4], window[time + 1 : time + 5])
    assert specguard.stats(memory).inserts == 17


@pytest.mark.parametrize("arrays", [1, 2])
def test_an_env_that_reuses_its_arrays(arrays):
    def run(memory):
        pool = [fresh() for _ in range(arrays)]
        for time in range(6):
            pool[time % arrays][:] = time
            memory.push(fresh(), pool[time % arrays])
        return [step[1][0] for step in memory.steps]

    with pytest.raises(ValidationError, match=rf"(?s)insert {arrays + 1} .*reused array.*'copy' adapter"):
        run(guarded(Keeps))
    assert run(guarded(Copies)) == run(guarded(Keeps, adapt=["copy"])) == list(range(6))
    assert run(guarded(Keeps, Spec(SPEC.root, rules={"reused_array": False})))[0] != 0


@pytest.mark.parametrize("size", [64, 65, 10_000])
@pytest.mark.parametrize("element", [0, -1])
def test_one_changed_element_shows_in_an_array_of_any_size(size, element):
    memory = guarded(Keeps, Spec({"obs": "float32[n]", "next_obs": "float32[n]", "done": "bool"}))
    reused = np.zeros(size, "f")
    for _ in range(5):
        memory.push(np.ones(size, "f"), reused)
    reused[element] = 1
    with pytest.raises(ValidationError, match="reused array"):
        memory.push(np.ones(size, "f"), reused)


def test_shared_memory_can_be_turned_off():
    frames = fresh()
    assert check(
        {"obs": frames, "next_obs": frames, "done": False}, Spec(SPEC.root, rules={"shared_memory": False})
    ).ok


@pytest.mark.parametrize("cls", [Keeps, Copies])
def test_an_agent_may_stay_where_it_is_on_the_first_step_after_a_reset(cls):
    memory = guarded(cls)
    for _ in range(6):
        memory.push(fresh(), fresh(1), True)
        start = fresh()
        memory.push(start, start)
    start += 1
    with pytest.raises(ValidationError, match="shared memory"):
        memory.push(start, start)


def test_a_reused_batch_is_one_fault_however_many_rows_it_is_split_into():
    memory, reused = guarded(Keeps, adapt=["split"]), np.zeros((2, 4), "f")
    memory.push(np.ones((2, 4), "f"), reused, np.zeros(2, bool))
    reused += 1
    with pytest.raises(ValidationError, match="1 field has a reused array"):
        memory.push(np.ones((2, 4), "f"), reused, np.zeros(2, bool))


def test_a_buffer_may_hold_settings_whose_attributes_are_their_keys():
    class Settings(dict):
        __getattr__ = dict.__getitem__

    memory = guarded(Keeps)
    memory.settings = Settings(gamma=0.9)
    memory.push(fresh(), fresh(1))
    assert specguard.stats(memory).inserts == 1


@pytest.mark.parametrize("envs", [1, 3, 4, 64, 1000])
@pytest.mark.parametrize("make", [np.zeros, lambda shape, dtype: [fresh() for _ in range(shape[0])]])
def test_envs_that_reuse_their_arrays_are_caught_however_many_there_are(envs, make):
    memory, rows = guarded(Keeps), make((envs, 4), "f")
    with pytest.raises(ValidationError, match="reused array"):
        for time in range(4):
            for row in rows:
                row[:] = time
                memory.push(fresh(), row)


class Ring(Keeps):
    def __init__(self, capacity):
        self.steps, self.position = [None] * capacity, 0

    def push(self, obs, next_obs, done=False):
        self.steps[self.position] = (obs, next_obs, done)
        self.position = (self.position + 1) % len(self.steps)


@pytest.mark.parametrize("spare", [0, 1, 50])
@pytest.mark.parametrize("capacity", [4, 300])
def test_arrays_may_be_recycled_once_their_steps_leave_the_buffer(capacity, spare):
    memory = specguard.guard(Ring(capacity), SPEC, insert="push")
    pool = [fresh() for _ in range(capacity + spare)]
    for time in range(3 * len(pool)):
        pool[time % len(pool)][:] = time
        memory.push(fresh(time - 1), pool[time % len(pool)])
    assert len({step[1][0] for step in memory.steps}) == capacity


def test_an_array_may_be_changed_once_the_buffer_was_emptied_in_any_way():
    memory, reused = guarded(Keeps), fresh()
    for _ in range(5):
        memory.push(fresh(), reused)
        memory.steps.clear()
        reused += 1
    memory.push(fresh(), reused)
    reused += 1
    with pytest.raises(ValidationError, match="reused array"):
        memory.push(fresh(), reused)


@pytest.mark.parametrize("adapt", [False, True])
def test_a_loaded_ring_is_still_watched_wherever_its_cursor_is(adapt):
    ring = Ring(40_000)
    for _ in range(60_000):
        ring.push(fresh(), fresh())
    memory, reused = (
        pickle.loads(pickle.dumps(specguard.guard(ring, SPEC, insert="push", adapt=adapt))),
        fresh(),
    )
    memory.push(fresh(), reused)
    reused += 1
    if adapt:
        memory.push(fresh(), reused)
        assert [step[1][0] for step in memory.steps[20_000:20_002]] == [0, 1]
    else:
        with pytest.raises(ValidationError, match="reused array"):
            memory.push(fresh(), reused)


@pytest.mark.parametrize("values", [False, 3])
def test_the_copy_adapter_works_where_values_are_not_read(values):
    memory, reused = guarded(Keeps, adapt=["copy"], values=values), fresh()
    for time in range(8):
        reused[:] = time
        memory.push(fresh(), reused)
    assert [step[1][0] for step in memory.steps] == list(range(8))


def test_threads_do_not_excuse_or_blame_each_other():
    def in_turn(*actors):
        memory, threads = guarded(Copies), [concurrent.futures.ThreadPoolExecutor(1) for _ in actors]
        for steps in zip(*actors, strict=True):
            for thread, step in zip(threads, steps, strict=True):
                thread.submit(memory.push, *step).result()
        return len(memory.steps)

    def stays_put_once():
        obs = fresh()
        for time in range(6):
            yield obs, (obs := obs if time == 3 else obs + 1)

    def steps_in_place():
        table = np.zeros((2, 4), "f")
        for _ in range(6):
            table += 1
            yield table[0], table[0]

    assert in_turn(stays_put_once(), stays_put_once()) == 12
    with pytest.raises(ValidationError, match="shared memory"):
        in_turn(steps_in_place(), steps_in_place())


@pytest.mark.parametrize("inserts", [1, 9])
def test_the_guard_keeps_neither_the_buffer_nor_the_callers_table_alive(inserts):
    class Steps(collections.deque):
        def push(self, obs, next_obs, done, owner):
            self.append((obs.copy(), next_obs.copy()))

    memory, table = (
        guarded(Steps, Spec(SPEC.fields, extra="allow")),
        np.random.default_rng(0).random((10, 4), "f"),
    )
    for time in range(inserts):
        memory.push(table[time], table[time + 1], False, memory)
    alive = weakref.ref(table), weakref.ref(memory)
    del table
    assert alive[0]() is None
    del memory
    gc.collect()
    assert alive[1]() is None


def test_a_wall_is_still_excused_after_a_lost_step_and_from_another_thread():
    memory, at_the_wall = guarded(Copies), fresh(1)
    memory.push(fresh(), fresh(2))
    with pytest.raises(ValidationError, match="non_finite"):
        memory.push(fresh(np.nan), at_the_wall)
    memory.push(at_the_wall, at_the_wall)
    concurrent.futures.ThreadPoolExecutor(1).submit(memory.push, at_the_wall, at_the_wall).result()
    assert len(memory.steps) == 3


def test_a_clear_that_leaves_old_references_behind_frees_the_arrays_and_the_usual_mistake_still_shows():
    class Cursor(Ring):
        def clear(self):
            self.position = 0

    memory, pool = specguard.guard(Cursor(2000), SPEC, insert="push"), [fresh() for _ in range(500)]
    for time in range(3):
        for array in pool:
            array[:] = time
            memory.push(fresh(), array)
        memory.clear()
    memory.push(fresh(), pool[0])
    pool[0] += 1
    with pytest.raises(ValidationError, match="reused array"):
        memory.push(fresh(), pool[0])


VIEW = {"fields": {"board": "float32[4]", "position": "float32[4]"}}
VIEWS = Spec({"obs": VIEW, "next_obs": VIEW, "done": "bool"})


def play(memory, changes, length=None, steps=40):
    """`board` is one array throughout, which changes at the steps that `changes` picks."""
    board = fresh()
    for time in range(steps):
        board += changes(time)
        views = [{"board": board, "position": fresh(time + ahead)} for ahead in (0, 1)]
        memory.push(*views, length is not None and time % length == length - 1)


class Forgets(Keeps):
    def push(self, obs, next_obs, done=False):
        pass


@pytest.mark.parametrize("spec", [VIEWS, None])
@pytest.mark.parametrize(("cls", "adapt"), [(Forgets, False), (Keeps, True)])
def test_one_live_array_among_fresh_ones_is_shared_memory_which_copying_does_not_hide(cls, adapt, spec):
    with pytest.raises(ValidationError, match=r"(?s)insert 4 .*next_obs.board +expected an array of its own"):
        play(guarded(cls, spec, adapt=adapt), lambda time: 1)


def test_copying_is_not_offered_for_such_an_array():
    with pytest.raises(ValidationError, match="reused array") as caught:
        play(guarded(Keeps, VIEWS), lambda time: 1)
    assert "adapter" not in str(caught.value)


@pytest.mark.parametrize(("every", "length"), [(99, None), (3, 3), (12, None)])
def test_a_shared_part_may_stay_as_it_is_or_change_with_each_episode(every, length):
    memory = guarded(Forgets, VIEWS)
    play(memory, lambda time: time % every == 0, length)
    assert specguard.stats(memory).inserts == 40


SYMMETRIES = {"mirrored": np.fliplr, "transposed": np.transpose, "rotated": np.rot90}


@pytest.mark.parametrize("side", [3, 10, 40])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("view", SYMMETRIES)
def test_a_board_may_go_in_again_in_another_symmetry_until_it_changes(view, order, side):
    board = f"float64[{side}, {side}]"
    memory = guarded(Keeps, Spec({"obs": board, "next_obs": board, "done": "bool"}))
    boards = [np.array(x, order=order) for x in np.random.default_rng(0).random((10, side, side))]
    for obs, then in itertools.pairwise(boards):
        memory.push(obs, then)
        memory.push(SYMMETRIES[view](obs), SYMMETRIES[view](then))
    boards[-1] += 1
    with pytest.raises(ValidationError, match="reused array"):
        memory.push(boards[-1], boards[0].copy())


@pytest.mark.parametrize("size", [4, 100, 2048])
def test_a_board_that_changes_sides_in_place_is_caught(size):
    spec = Spec({"obs": f"float64[{size}]", "next_obs": f"float64[{size}]", "done": "bool"})
    memory, board = guarded(Keeps, spec), np.ones(size)
    memory.push(np.zeros(size), board)
    board *= -1
    with pytest.raises(ValidationError, match="reused array"):
        memory.push(np.zeros(size), board)
