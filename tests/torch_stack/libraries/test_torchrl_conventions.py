"""Data that TorchRL makes or moves by itself, which a guard must neither blame nor miss."""

import pickle

import pytest
import torch
from tensordict import TensorDict, lazy_stack
from torchrl import data as rl
from torchrl import envs
from torchrl.collectors.utils import split_trajectories
from torchrl.data.replay_buffers.her import HERReplayBuffer
from torchrl.envs.transforms import NextStateReconstructor

from specguard import Field, Spec, ValidationError, guard, stats
from specguard.testing import assert_buffer_conforms
from tests.support.commands import Checked

OBS = Field("float32[2]", min=1, max=9)
SPEC = Spec({"obs": OBS, "next": {"fields": {"obs": OBS}, "extra": "allow"}}, extra="allow")


def episodes(*lengths, value=2.0):
    ids = torch.repeat_interleave(torch.tensor(lengths))
    done = torch.cat([ids[1:] != ids[:-1], torch.tensor([True])])[:, None]
    obs = torch.full((len(ids), 2), value)
    after = {"obs": obs + 1, "done": done, "reward": torch.zeros(len(ids), 1)}
    return TensorDict({"obs": obs, "next": after, "collector": {"traj_ids": ids}}, [len(ids)])


def buffer_of(*batches, storage=rl.LazyTensorStorage, kind=rl.TensorDictReplayBuffer, **options):
    buffer = kind(storage=storage(20), **options)
    for batch in batches:
        buffer.extend(batch)
    return buffer


class TestPadding:
    @pytest.fixture(params=["collector", None])
    def padded(self, request):
        steps = episodes(2, 4)
        return split_trajectories(steps if request.param else steps.exclude("collector"))

    @pytest.mark.parametrize("storage", [rl.LazyTensorStorage, rl.ListStorage])
    def test_it_goes_in_and_comes_out_as_zeros(self, padded, storage):
        buffer = guard(buffer_of(storage=storage), SPEC)
        buffer.extend(padded)
        assert buffer[0]["obs"][:, 0].tolist() == [2, 2, 0, 0]
        assert buffer.sample(8).shape == (8, 4)
        assert_buffer_conforms(buffer, SPEC)

    def test_it_is_saved_checked_and_loaded(self, padded, tmp_path):
        buffer_of(padded).dumps(tmp_path / "dump")
        result = Checked(tmp_path, SPEC, tmp_path / "dump")
        assert (result.outcome, result.warnings) == (8, [])
        guard(buffer_of(), SPEC).loads(tmp_path / "dump")

    @pytest.mark.parametrize(
        ("time", "value", "code"), [(1, 0, "bounds"), (3, 0.5, "bounds"), (3, torch.nan, "non_finite")]
    )
    def test_only_zeros_outside_the_mask_are_excused(self, padded, time, value, code, tmp_path):
        padded["obs"][0, time, 1] = value
        with pytest.raises(ValidationError) as caught:
            guard(buffer_of(), SPEC).extend(padded)
        assert [(f.code, f.index) for f in caught.value.report.violations] == [(code, (0, time, 1))]
        buffer_of(padded).dumps(tmp_path / "dump")
        assert list(Checked(tmp_path, SPEC, tmp_path / "dump").faults) == [(code, "obs")]

    def test_an_adapter_leaves_it_zero(self, padded):
        padded["obs"] = padded["obs"].double()
        buffer = guard(buffer_of(), SPEC, adapt=True)
        buffer.extend(padded)
        obs = buffer.storage[0]["obs"]
        assert (obs.dtype, obs[:, 0].tolist()) == (torch.float32, [2, 2, 0, 0])


def test_hindsight_goals_have_no_bounds_in_samples_and_keep_them_in_inserts():
    steps = episodes(3, 5).set("reached", -torch.ones(8, 2))
    buffer = HERReplayBuffer(
        lambda rows: torch.zeros(*rows.shape, 1),
        goal_key="obs",
        achieved_goal_key="reached",
        storage=rl.LazyTensorStorage(20),
    )
    guard(buffer, SPEC).extend(steps)
    assert buffer.sample(16)["obs"].min() == -1
    with pytest.raises(ValidationError, match="bounds"):
        buffer.extend(steps.set("obs", steps["reached"]))


def test_a_rebuilt_next_state_may_be_nan_and_its_source_may_not():
    buffer = guard(buffer_of(episodes(3, 3), transform=NextStateReconstructor(["obs"])), SPEC)
    assert buffer[:]["next", "obs"].isnan().any()
    buffer.storage[:]["obs"][1] = torch.nan
    with pytest.raises(ValidationError, match="non_finite"):
        buffer[:]


def test_the_device_of_a_spec_binds_inserts_and_not_the_storage():
    spec = Spec({"obs": "float32[2]"}, device="cpu", extra="allow")
    buffer = guard(rl.ReplayBuffer(storage=rl.LazyTensorStorage(9, device="meta")), spec)
    buffer.extend(episodes(4))
    assert buffer.sample(2)["obs"].is_meta and buffer[0]["obs"].is_meta
    with pytest.raises(ValidationError, match="device"):
        buffer.extend(episodes(4).to("meta"))


def test_steps_for_another_device_load_from_files_on_the_cpu(tmp_path):
    spec, saved = Spec({"obs": "float32[2]"}, device="cuda", extra="allow"), buffer_of(episodes(4))
    saved.dumps(tmp_path)
    guard(buffer_of(), spec).loads(tmp_path)
    assert_buffer_conforms(saved, spec)


@pytest.mark.filterwarnings("ignore:include_info")
def test_return_info_is_found_wherever_a_subclass_takes_it():
    remote = guard(buffer_of(episodes(4), kind=rl.RemoteTensorDictReplayBuffer))
    assert remote.sample(8, True).shape == (8,)
    plain = guard(buffer_of(episodes(4)))
    for batch, info in (
        remote.sample(8, None, True),
        plain.sample(8, True),
        plain.sample(8, return_info=True),
    ):
        assert batch.shape == info["index"].shape == (8,)


def test_a_dataset_and_a_guarded_class_pickle_with_their_guard():
    buffer = guard(buffer_of(episodes(4), batch_size=2), SPEC)
    assert pickle.loads(pickle.dumps(type(buffer))) is type(buffer)
    assert b"specguard" not in pickle.dumps(rl.ReplayBuffer)
    dataset = pickle.loads(pickle.dumps(buffer.as_dataset(num_batches=1)))
    assert [batch.shape for batch in dataset] == [(2,)]
    dataset.replay_buffer.storage[:]["obs"].fill_(0)
    with pytest.raises(ValidationError, match="bounds"):
        list(dataset)


class TestEnsembles:
    @pytest.mark.parametrize("storage", [rl.LazyTensorStorage, rl.ListStorage])
    @pytest.mark.parametrize("spec", [SPEC, None])
    def test_each_guarded_member_checks_its_share(self, storage, spec):
        good, bad = (buffer_of(episodes(4, value=v), storage=storage) for v in (2.0, torch.nan))
        ensemble = rl.ReplayBufferEnsemble(guard(good, spec), bad, batch_size=4, sample_from_all=True)
        assert ensemble.sample()["obs"].shape == (2, 2, 2)
        assert (stats(good).samples, stats(good).unchecked) == (1, 0)
        guard(bad, spec)
        for each in (ensemble, pickle.loads(pickle.dumps(ensemble))):
            with pytest.raises(ValidationError, match="non_finite"):
                each.sample()

    def test_a_members_transform_may_leave_the_bounds(self):
        scaling = envs.ObservationNorm(0.0, 100.0, in_keys=["obs"])
        member = guard(buffer_of(episodes(4), transform=scaling), SPEC)
        assert rl.ReplayBufferEnsemble(member, batch_size=2).sample()["obs"].max() == 200
        assert stats(member).samples == 1


def test_a_list_that_was_filled_before_its_guard_teaches_the_spec():
    buffer = guard(buffer_of(episodes(2), episodes(2, value=torch.nan), storage=rl.ListStorage))
    assert buffer[:2].shape == (2,)
    assert stats(buffer).unchecked == 0
    with pytest.raises(ValidationError, match="non_finite"):
        buffer[2:4]


@pytest.mark.filterwarnings("ignore::specguard.SpecWarning")
def test_unlike_agents_in_a_lazy_stack_are_stored_and_watched():
    def agents(value):
        return lazy_stack([TensorDict(obs=torch.full((5, n), value), batch_size=5) for n in (3, 4)], 1)

    buffer = guard(buffer_of(kind=rl.ReplayBuffer))
    for _ in range(2):
        buffer.extend(agents(1.0))
    assert buffer.sample(3).shape == (3, 2)
    with pytest.raises(ValidationError, match="non_finite"):
        buffer.extend(agents(torch.nan))


@pytest.mark.parametrize("items", [range(3), {0, 1, 2}])
def test_a_list_storage_takes_a_range_or_a_set_item_by_item(items):
    buffer = guard(rl.ReplayBuffer(storage=rl.ListStorage(9)), Spec(Field("int", max=2)))
    buffer.extend(items)
    assert (len(buffer), stats(buffer).unchecked) == (3, 0)
    with pytest.raises(ValidationError, match="bounds"):
        buffer.extend(range(4))


def test_a_sample_with_none_of_the_fields_is_still_checked_or_else_counted():
    def renaming(finite):
        spec = Spec({"obs": Field("float32[2]", finite=finite)}, extra="allow")
        steps = episodes(4, value=torch.nan)
        return guard(buffer_of(steps, kind=rl.ReplayBuffer, collate_fn=lambda rows: {"x": rows["obs"]}), spec)

    with pytest.raises(ValidationError, match="non_finite"):
        renaming(finite=True).sample(2)
    lenient = renaming(finite=False)
    lenient.sample(2)
    assert stats(lenient).unchecked == 1


@pytest.mark.parametrize("filled_before", [False, True])
def test_with_no_spec_a_tensor_storage_takes_on_new_keys_and_they_are_checked(filled_before):
    buffer = guard(buffer_of(*[episodes(2)] * filled_before))
    buffer.extend(episodes(2))
    buffer.extend(episodes(2).set(("next", "value"), torch.ones(2)))
    buffer.extend(episodes(2))
    for key in (("next", "value"), "logits"):
        with pytest.raises(ValidationError, match="non_finite"):
            buffer.extend(episodes(2).set(key, torch.full((2,), torch.nan)))


def test_with_no_spec_one_run_of_steps_may_be_written_over_that_of_each_env():
    buffer = guard(rl.ReplayBuffer(storage=rl.LazyTensorStorage(20, ndim=2)))
    buffer.extend(TensorDict({"x": torch.ones(2, 8)}, [2, 8]))
    buffer[:, 2:5] = TensorDict({"x": torch.zeros(3)}, [3])
    assert buffer[:]["x"].sum() == 10
