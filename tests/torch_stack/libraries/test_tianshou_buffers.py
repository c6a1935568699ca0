"""What is particular to Tianshou, beyond the conformance suite."""

import numpy as np
import pytest
import torch
from tianshou.data import Batch, CachedReplayBuffer, ReplayBuffer, ReplayBufferManager, VectorReplayBuffer

import specguard
from specguard import Field, Spec, ValidationError, testing
from tests.support.sessions import counts, guarding

OBS = Field("float32[3]", min=1, max=9)
ROLES = {
    "observation": "obs",
    "next_observation": "obs_next",
    "terminated": "terminated",
    "truncated": "truncated",
}


def spec(obs=OBS, roles=None, **more):
    usual = {
        "obs": obs,
        "obs_next": obs,
        "act": "int64",
        "rew": "float32",
        "terminated": "bool",
        "truncated": "bool",
    }
    return Spec({**usual, **more}, roles=roles)


def step(value=1, shape=(3,), **changes):
    obs = np.full(shape, value, np.float32)
    usual = {"obs": obs, "obs_next": obs + 1, "act": 0, "rew": 0, "terminated": 0, "truncated": False}
    return Batch({key: value for key, value in {**usual, **changes}.items() if value is not None})


def filled(buffer, *steps):
    for each in steps or [step(1), step(2), step(3)]:
        buffer.add(each)
    return buffer


def faults(call, *args, **kwargs):
    with pytest.raises(ValidationError) as caught:
        call(*args, **kwargs)
    return [(fault.code, ".".join(fault.path)) for fault in caught.value.report.violations]


@pytest.mark.parametrize("given", [None, spec(Field("float32[11, 14, 14]"))])
def test_a_wrong_shape_on_the_last_step_only_is_named(given):
    buffer = filled(specguard.guard(ReplayBuffer, given)(9), step(1, (11, 14, 14)))
    last = step(2, (11, 14, 14), obs_next=np.ones((44, 14, 14), np.float32), terminated=True)
    assert (faults(buffer.add, last), len(buffer)) == ([("shape", "obs_next")], 1)


def test_the_tuple_that_reset_returns_is_named():
    buffer = specguard.guard(ReplayBuffer, spec())(9)
    assert faults(buffer.add, step(obs=(np.ones(3, np.float32), {}))) == [("structure", "obs")]


def test_a_first_integer_reward_is_harmless_and_a_first_integer_action_is_not():
    buffer = filled(specguard.guard(ReplayBuffer)(9), step(rew=0), step(rew=0.5, terminated=True))
    assert buffer.rew[:2].tolist() == [0, 0.5]
    assert faults(buffer.add, step(act=0.7)) == [("dtype", "act")]


def test_one_step_is_not_copied_to_every_env_and_rows_must_match_the_ids():
    buffer = specguard.guard(VectorReplayBuffer, spec())(9, 3)
    assert ("batch_axis", "obs") in faults(buffer.add, step())
    assert ("batch_axis", "obs") in faults(buffer.add, Batch.stack([step()] * 3), buffer_ids=[0, 1])
    assert len(buffer) == 0


def test_each_buffer_id_is_a_stream_of_its_own():
    buffer = specguard.guard(VectorReplayBuffer, spec(roles=ROLES))(90, 3)
    for ids, values in (
        ([0, 1, 2], [1, 3, 5]),
        ([2, 0], [6, 2]),
        ([0], [3]),
        ([1, 2], [4, 7]),
        ([2, 1], [8, 5]),
    ):
        buffer.add(Batch.stack([step(value) for value in values]), ids)
    buffer.add(Batch.stack([step(4), step(5)]), [0, 0])

    def stuck():
        for _ in range(4):
            buffer.add(Batch.stack([step(1)]), [1])

    assert faults(stuck) == [("trajectory", "obs")]


def test_added_keys_are_passed_over_unless_the_spec_has_them():
    info = {"env_id": 0, "lives": 3, "note": "x"}
    filled(specguard.guard(ReplayBuffer, spec())(9), step(info=info, policy={"h": np.ones(2)}), step(info={}))
    buffer = specguard.guard(ReplayBuffer, spec(done="bool", info=Field(fields={"lives": "int64"})))(9)
    assert faults(buffer.add, step(info={"env_id": 0, "lives": 0.5})) == [("dtype", "info.lives")]
    assert filled(buffer, step(info={"env_id": 0, "lives": 3}))[0].info.lives == 3


def test_an_action_of_ones_own_is_held_to_the_spec_or_to_the_scaled_range():
    buffer = specguard.guard(ReplayBuffer, spec(act=Field("float32[1]", min=2, max=5)))(9)
    filled(buffer, step(act=np.float32([-1])), step(act=np.float32([5])))
    assert faults(buffer.add, step(act=np.float32([6]))) == [("bounds", "act")]


@pytest.mark.parametrize("given", [None, spec(Field("float32[4, 3]", min=1, max=9))])
@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({}, (4, 3)),
        ({"stack_num": 2, "sample_avail": True}, (2, 4, 3)),
        ({"stack_num": 4, "save_only_last_obs": True, "ignore_obs_next": True}, (4, 3)),
    ],
)
def test_every_way_to_index_and_to_stack_raises_no_alarm(given, options, shape):
    buffer = filled(specguard.guard(ReplayBuffer, given)(9, **options), *(step(n, (4, 3)) for n in (1, 2, 3)))
    for index, leading in (
        (1, ()),
        (slice(1, 3), (2,)),
        (np.array([0, 2]), (2,)),
        (np.array([[0, 1]]), (1, 2)),
    ):
        assert buffer[index].obs.shape == (*leading, *shape)
    assert buffer.sample(5)[0].obs_next.shape == (5, *shape)
    assert not buffer.hasnull()
    assert specguard.stats(buffer).samples == 5
    testing.assert_buffer_conforms(buffer, spec(Field("float32[4, 3]", min=1, max=9)))


def test_obs_next_may_be_left_out_where_it_is_not_kept():
    assert (
        len(filled(specguard.guard(ReplayBuffer, spec())(9, ignore_obs_next=True), step(obs_next=None))[:])
        == 1
    )
    assert faults(specguard.guard(ReplayBuffer, spec())(9).add, step(obs_next=None)) == [
        ("missing_field", "obs_next")
    ]


def test_indexing_is_checked_and_can_be_mended():
    def bad():
        return filled(ReplayBuffer(9), step(obs=np.ones(3)))

    assert faults(specguard.guard(bad(), spec()).__getitem__, 0) == [("dtype", "obs")]
    batch, indices = specguard.guard(bad(), spec(), adapt=True).sample(2)
    assert (type(batch), batch.obs.dtype, indices.tolist()) == (Batch, np.float32, [0, 0])


def test_update_checks_the_other_buffers_steps():
    buffer = specguard.guard(ReplayBuffer, spec())(9)
    assert faults(buffer.update, filled(ReplayBuffer(5), step(1), step(np.nan)))[0] == ("non_finite", "obs")
    assert len(buffer) == 0
    assert buffer.update(filled(ReplayBuffer(2))).tolist() == [0, 1]
    assert buffer.obs[:2, 0].tolist() == [2, 3]


def test_update_can_be_mended_and_leaves_the_other_buffer():
    other = filled(ReplayBuffer(2), *(step(obs=np.full(3, float(n))) for n in (1, 2, 3)))
    buffer = specguard.guard(ReplayBuffer, spec(), adapt=True)(9)
    buffer.update(other)
    assert (buffer.obs.dtype, buffer.obs[:2, 0].tolist(), other.obs.dtype) == (np.float32, [2, 3], np.float64)


def test_a_batch_is_split_into_steps_when_asked():
    buffer = specguard.guard(ReplayBuffer, spec(), adapt=True)(9)
    buffer.add(Batch.stack([step(n, info={"lives": n}) for n in (1, 2, 3, 4)]))
    assert buffer.obs[: len(buffer), 0].tolist() == buffer.info.lives[:4].tolist() == [1, 2, 3, 4]


def test_set_array_at_key_is_checked_for_a_key_of_the_spec():
    buffer = filled(specguard.guard(ReplayBuffer, spec())(9))
    assert faults(buffer.set_array_at_key, np.array([np.nan]), "rew", [1]) == [("non_finite", "rew")]
    buffer.set_array_at_key(np.ones(3), "returns", index=[0, 1, 2], default_value=0.0)
    assert buffer[:].returns.tolist() == [1, 1, 1]


def test_load_hdf5_and_from_data_check_what_they_load(tmp_path):
    bad, cls = filled(ReplayBuffer(2), step(1), step(9)), specguard.guard(ReplayBuffer, spec())
    bad.save_hdf5(tmp_path / "bad.hdf5")
    assert faults(cls.load_hdf5, tmp_path / "bad.hdf5") == [("bounds", "obs_next")]
    columns = [
        getattr(bad, key) for key in ("obs", "act", "rew", "terminated", "truncated", "done", "obs_next")
    ]
    assert faults(cls.from_data, *columns) == [("bounds", "obs_next")]


def test_a_guarded_buffer_saves_a_file_that_a_bare_one_loads(tmp_path):
    filled(specguard.guard(ReplayBuffer, spec())(9)).save_hdf5(tmp_path / "good.hdf5")
    assert len(ReplayBuffer.load_hdf5(tmp_path / "good.hdf5")) == 3


def test_a_cached_buffer_counts_its_caches_as_envs():
    buffer = specguard.guard(CachedReplayBuffer(ReplayBuffer(9), 2, 5), spec())
    buffer.add(Batch.stack([step(1), step(2, terminated=1)]))
    assert (len(buffer.main_buffer), len(buffer.sample(0)[0])) == (1, 2)
    testing.assert_buffer_conforms(buffer, spec())


@pytest.mark.parametrize("form", [list, tuple, np.array, torch.tensor])
@pytest.mark.parametrize("index", [[0, 2], slice(0, 2), np.arange(3) > 0], ids=["list", "slice", "mask"])
def test_set_array_at_key_reads_any_sequence(form, index):
    buffer = filled(specguard.guard(ReplayBuffer, spec())(3))
    assert faults(buffer.set_array_at_key, form([1.0, np.nan]), "rew", index) == [("non_finite", "rew")]
    assert faults(buffer.set_array_at_key, form([0.5, 1.0]), "act", index) == [("dtype", "act")]
    assert faults(buffer.set_array_at_key, form([1.0]), "rew", index) != []
    buffer.set_array_at_key(form([2.0, 2.0]), "rew", index)
    assert buffer.rew.sum() == 4


def test_set_array_at_key_takes_plain_numbers_one_row_and_a_whole_column():
    buffer = filled(specguard.guard(ReplayBuffer, spec())(4))
    buffer.set_array_at_key([[2.5] * 3], "obs", [0])
    buffer.set_array_at_key([3, 3, 3], "obs", 1)
    buffer.set_array_at_key(4, "obs", [2])
    buffer.set_array_at_key([1.0, 1.0, 1.0, np.nan], "rew")  # the last slot is not filled
    assert buffer[:].obs[:, 0].tolist() == [2.5, 3, 4]
    assert faults(buffer.set_array_at_key, 10, "obs", [2]) == [("bounds", "obs")]
    assert faults(buffer.set_array_at_key, [np.nan] * 4, "rew") == [("non_finite", "rew")]


def test_a_guarded_buffer_can_be_the_main_one_of_a_cached_buffer():
    main = specguard.guard(ReplayBuffer(9), spec())
    cached = CachedReplayBuffer(main, 1, 5)
    cached.add(Batch.stack([step(terminated=1)]))
    assert (len(main), specguard.stats(main).inserts) == (1, 1)


def test_buffers_made_of_others_are_guarded_automatically_as_a_whole():
    with guarding() as rows:
        for buffer in CachedReplayBuffer(ReplayBuffer(9), 2, 5), ReplayBufferManager([ReplayBuffer(9)]):
            buffer.add(Batch.stack([step(terminated=1)]), buffer_ids=[0])
            assert faults(buffer.add, Batch.stack([step(rew=np.nan)]), [0]) == [("non_finite", "rew")]
    assert counts(rows) == [("CachedReplayBuffer", 1, 0), ("ReplayBufferManager", 1, 0)]


@pytest.mark.parametrize("options", [{}, {"stack_num": 2, "save_only_last_obs": True}])
def test_a_buffer_that_is_only_sampled_is_checked_by_its_first_step(options):
    steps = [step(value, (2, 3)) for value in (1, 2, np.nan)]
    buffer = specguard.guard(filled(ReplayBuffer(9, **options), *steps))
    assert len(buffer[:2]) == 2
    assert ("non_finite", "obs") in faults(buffer.sample, 0)
    assert specguard.stats(buffer).unchecked == 0
    buffer.add(step(1, (2, 3), act=np.int32(1)))  # what was loaded does not bind what is added


def test_with_no_spec_random_actions_may_follow_a_policys_floats():
    guessed, written = specguard.guard(ReplayBuffer(9)), specguard.guard(ReplayBuffer(9), spec(act="float64"))
    filled(guessed, step(act=1.0, policy={}), step(act=1, policy={}))
    assert faults(written.add, step(act=1, policy={})) == [("dtype", "act")]


def test_with_no_spec_one_steps_flag_may_have_an_axis_of_its_own():
    buffer = filled(specguard.guard(ReplayBuffer(9)))
    buffer.add(Batch.stack([step(4, truncated=np.array([True]))]), buffer_ids=[0])
    assert buffer.sample(0)[0].truncated.tolist() == [False, False, False, True]


@pytest.mark.parametrize("warm_up", [0, 6])
def test_with_no_spec_nan_is_found_in_what_the_policy_adds(warm_up):
    buffer = specguard.guard(ReplayBuffer(9))
    for value in range(warm_up):
        buffer.add(step(value, policy={"hidden_state": np.ones(2)} if value else {}))
    with pytest.raises(ValidationError, match=r"policy\.hidden_state .*nan"):
        buffer.add(step(policy={"hidden_state": np.full(2, np.nan)}))
    assert len(buffer) == warm_up


def test_with_no_spec_an_action_of_another_width_is_judged_by_what_the_storage_does():
    def add_both(first, second):
        buffer = specguard.guard(ReplayBuffer(4))
        for dtype in (first, second):
            buffer.add(Batch(obs=np.ones(2), act=np.ones(2, dtype), rew=0, terminated=False, truncated=False))
        return specguard.stats(buffer)

    assert add_both("float64", "float32").notes == ("act also comes as float32",)
    with pytest.warns(specguard.SpecWarning, match="float64"):
        assert add_both("float32", "float64").inserts == 2
