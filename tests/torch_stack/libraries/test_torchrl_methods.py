"""Each way into and out of a TorchRL buffer, and the forms that data takes there."""

import contextlib
import pickle
import threading

import pytest
import torch
from tensordict import TensorDict, lazy_stack, tensorclass
from torchrl import data as rl
from torchrl import envs

import specguard
from specguard import Field, Spec, SpecError, SpecWarning, ValidationError

NAN = float("nan")
SPEC = Spec({"obs": Field("float32[3]", min=0, max=9), "next": {"fields": {"reward": "float32[1]"}}})
STORAGES = ["LazyTensorStorage", "LazyMemmapStorage", "ListStorage"]


def steps(*batch, value=1.0, dtype=torch.float32, **more):
    obs = torch.full((*batch, 3), value, dtype=dtype)
    return TensorDict({"obs": obs, "next": {"reward": torch.ones(*batch, 1)}, **more}, batch)


def bare(storage="LazyTensorStorage", ndim=None, kind=rl.ReplayBuffer, **options):
    return kind(storage=getattr(rl, storage)(20, **({"ndim": ndim} if ndim else {})), **options)


def filled(storage="LazyTensorStorage", spec=SPEC, **options):
    buffer = specguard.guard(bare(storage), spec, **options)
    buffer.extend(steps(4))
    return buffer


def observations(buffer):
    return [buffer.storage.get(row)["obs"].flatten()[0].item() for row in range(len(buffer))]


@contextlib.contextmanager
def rejected(code, *path):
    with pytest.raises(ValidationError) as caught:
        yield caught
    assert (code, path) in [(fault.code, fault.path) for fault in caught.value.report.violations]


#: Each writes `value` to the observations of some of four stored steps.
EDITS = {
    "[i] =": lambda buffer, **how: buffer.__setitem__(1, steps(**how)),
    "[a:b] =": lambda buffer, **how: buffer.__setitem__(slice(1, 3), steps(2, **how)),
    "[tensor] =": lambda buffer, **how: buffer.__setitem__(torch.tensor([0, 2]), steps(2, **how)),
    "[mask] =": lambda buffer, **how: buffer.__setitem__(torch.arange(20) < 3, steps(3, **how)),
    "[i] = some keys": lambda buffer, **how: buffer.__setitem__(1, steps(**how).select("obs")),
    "write_all": lambda buffer, **how: buffer.write_all(steps(4, **how)),
    "set_": lambda buffer, **how: buffer.set_("obs", steps(4, **how)["obs"]),
    "set_at_": lambda buffer, **how: buffer.set_at_("obs", steps(2, **how)["obs"], torch.tensor([0, 3])),
    "update_": lambda buffer, **how: buffer.update_(steps(4, **how).select("obs")),
    "update_ from a dict": lambda buffer, **how: buffer.update_({"obs": steps(4, **how)["obs"]}),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_of_stored_steps_is_checked_and_adapted(edit):
    buffer, unguarded, mending = filled(), bare(), filled(adapt=True)
    with rejected("bounds", "obs"):
        EDITS[edit](buffer, value=10)
    with rejected("dtype", "obs"):
        EDITS[edit](buffer, value=2, dtype=torch.float64)
    assert observations(buffer) == [1] * 4
    unguarded.extend(steps(4))
    EDITS[edit](unguarded, value=2)
    EDITS[edit](buffer, value=2)
    EDITS[edit](mending, value=2, dtype=torch.float64)
    assert observations(buffer) == observations(mending) == observations(unguarded) != [1] * 4


@pytest.mark.parametrize("edit", ["[i] =", "[a:b] =", "write_all"])
def test_an_edit_of_a_list_storage_is_checked(edit):
    buffer = filled("ListStorage")
    with rejected("non_finite", "obs"):
        EDITS[edit](buffer, value=NAN)
    EDITS[edit](buffer, value=2)
    assert observations(buffer)[1] == 2


def test_one_row_is_not_broadcast_over_several():
    with rejected("batch_axis", "obs"):
        filled()[:3] = steps(1)


def test_a_number_fills_a_field_if_the_field_can_hold_it():
    buffer = filled()
    assert buffer.set_at_(("next", "reward"), 3.0, 1) is buffer
    assert buffer["next", "reward"].flatten().tolist() == [1, 3, 1, 1]
    with rejected("bounds", "obs"):
        buffer.set_at_("obs", 10.0, 1)
    with rejected("non_finite", "obs"):
        buffer["obs"] = steps(4, value=NAN)["obs"]


def test_update_passes_over_the_keys_that_it_is_told_to_leave():
    buffer = filled()
    buffer.update_(steps(4, value=NAN), keys_to_update=[("next", "reward")])
    assert observations(buffer) == [1] * 4


def test_without_a_spec_stored_steps_may_gain_keys():
    buffer = filled(spec=None)
    buffer.write_all(steps(4, advantage=torch.ones(4)))
    assert buffer.sample(2)["advantage"].tolist() == [1, 1]


READS = {
    "sample": lambda buffer: buffer.sample(2)["obs"],
    "sample with info": lambda buffer: buffer.sample(2, True)[0]["obs"],
    "iteration": lambda buffer: next(iter(buffer))["obs"],
    "[i]": lambda buffer: buffer[0]["obs"],
    "[:]": lambda buffer: buffer[:]["obs"],
    "[key]": lambda buffer: buffer["obs"],
    "read_all_in_order": lambda buffer: buffer.read_all_in_order()["obs"],
}


@pytest.mark.parametrize("storage", [*STORAGES, "LazyStackStorage"])
@pytest.mark.parametrize("read", READS)
def test_what_leaves_is_checked_and_adapted(read, storage):
    def holding(value, **options):
        buffer = bare(storage, batch_size=2)
        buffer.extend(steps(4, value=value))
        return specguard.guard(buffer, SPEC, **options)

    assert (READS[read](holding(2)) == 2).all()
    with rejected("bounds", "obs"):
        READS[read](holding(12))
    mending = holding(12, adapt=["clip"])
    assert (READS[read](mending) == 9).all()
    assert observations(mending) == [12] * 4


def by_folder(source, target, folder):
    source.dumps(folder)
    target.loads(folder)


def by_state_dict(source, target, folder):
    target.load_state_dict(source.state_dict())


LOADS = [
    *((storage, by_state_dict) for storage in STORAGES),
    *((storage, by_folder) for storage in STORAGES[:2]),
]


@pytest.mark.parametrize(("storage", "load"), LOADS)
@pytest.mark.parametrize(
    ("how", "code"), [({"value": NAN}, "non_finite"), ({"dtype": torch.float64}, "dtype")]
)
def test_a_rejected_load_changes_nothing(storage, load, how, code, tmp_path):
    bad, good, buffer = bare(storage), bare(storage), filled(storage)
    bad.extend(steps(6, **how))
    good.extend(steps(6, value=2))
    with rejected(code, "obs"):
        load(bad, buffer, tmp_path / "bad")
    assert observations(buffer) == [1] * 4
    load(good, buffer, tmp_path / "good")
    assert observations(buffer) == [2] * 6


@pytest.mark.parametrize("load", [by_folder, by_state_dict])
@pytest.mark.parametrize("batch", [(4,), (2, 3)])
def test_rows_that_were_never_written_are_not_judged_on_loading(load, batch, tmp_path):
    source, buffer = bare(ndim=len(batch)), specguard.guard(bare(ndim=len(batch)), SPEC)
    source.extend(steps(*batch))
    source.storage._storage["obs"][batch[-1] :] = NAN
    load(source, buffer, tmp_path)
    assert buffer[:].batch_size == batch


def test_a_saved_pytree_is_checked_before_it_is_copied_in(tmp_path):
    source, buffer = bare(), specguard.guard(bare(), SPEC)
    source.extend(steps(4, value=0.5, dtype=torch.float64).to_dict())
    buffer.extend(steps(4).to_dict())
    with rejected("dtype", "obs"):
        by_folder(source, buffer, tmp_path / "bad")
    assert observations(buffer) == [1] * 4
    buffer.dumps(tmp_path / "own")
    buffer.extend(steps(2).to_dict())
    buffer.loads(tmp_path / "own")
    assert len(buffer) == 4


@pytest.mark.parametrize("value", [2, NAN])
def test_a_checkpointers_own_format_is_checked_before_loading(value, tmp_path):
    def flat():
        return bare(checkpointer=rl.FlatStorageCheckpointer())

    flags = {name: torch.zeros(20, 1, dtype=torch.bool) for name in ("done", "terminated", "truncated")}
    data = steps(20, value=value, **flags).update({"next": {"obs": torch.full((20, 3), 2.0), **flags}})
    data["next", "done"] = data["next", "terminated"] = torch.arange(20)[:, None] % 10 == 9
    source, buffer = (
        flat(),
        specguard.guard(flat(), specguard.infer(data.apply(torch.zeros_like), leading=("batch",))),
    )
    source.extend(data)
    with contextlib.nullcontext() if value == 2 else rejected("non_finite", "obs"):
        by_folder(source, buffer, tmp_path)
    assert observations(buffer) == ([2] * 20 if value == 2 else [])


def test_a_compressed_storage_is_checked_as_it_decompresses(tmp_path):
    source, buffer = bare("CompressedListStorage"), filled("CompressedListStorage")
    source.extend(steps(2, value=10).select("obs"))  # TorchRL cannot save a nested one
    for load in (by_folder, by_state_dict):
        with rejected("bounds", "obs"):
            load(source, buffer, tmp_path)
    assert (buffer.sample(2)["obs"] == 1).all()


TRANSITION = [torch.zeros(4), torch.zeros(1), torch.ones(4), torch.ones(1)]
NAMED = Spec({"state": "float32[4]", "action": "float32[1]", "later": "float32[4]", "reward": "float32[1]"})
BY_POSITION = Spec(Field(items=list(NAMED.root.fields.values())))


@pytest.mark.parametrize(
    ("storage", "spec"),
    [*((name, spec) for name in STORAGES[::2] for spec in (NAMED, BY_POSITION)), ("LazyTensorStorage", None)],
)
def test_one_transition_given_to_extend_is_said_to_look_like_one_step(storage, spec):
    buffer = specguard.guard(bare(storage), spec)
    with pytest.raises(ValidationError, match=r"(?s)\[batch_axis\].*looks like one step"):
        buffer.extend(TRANSITION)
    assert len(buffer) == 0
    buffer.extend([tuple(TRANSITION)] * 2)
    assert [part.shape for part in buffer.sample(3)] == [(3, 4), (3, 1)] * 2


@pytest.mark.parametrize("storage", STORAGES)
def test_the_axes_adapter_makes_a_batch_of_one_step(storage):
    listed, keyed = (specguard.guard(bare(storage), spec, adapt=True) for spec in (NAMED, SPEC))
    listed.extend(TRANSITION)
    keyed.extend(steps())
    assert (len(listed), listed[0][2].tolist()) == (1, [1] * 4)
    assert (len(keyed), keyed[0].batch_size, keyed[0]["next"].batch_size) == (1, (), ())


def test_a_tuple_of_batches_and_a_bare_tensor_are_records():
    tuples = specguard.guard(bare(), NAMED)
    tuples.extend(tuple(part.expand(5, -1) for part in TRANSITION))
    with rejected("dtype", "reward"):
        tuples.add((*TRANSITION[:3], torch.ones(1, dtype=torch.int64)))
    tensors = specguard.guard(bare(), Spec(Field("float32[4]")))
    tensors.extend(torch.ones(5, 4))
    with rejected("shape"):
        tensors.add(torch.ones(1))
    assert (tuples[:2][0].shape, tensors.sample(2).shape, tensors[0].shape) == ((2, 4), (2, 4), (4,))
    assert len(pickle.loads(pickle.dumps(tuples)).sample(2)) == 4


def test_a_list_with_one_bad_step_is_not_written_at_all():
    buffer = filled()
    with rejected("bounds", "obs"):
        buffer.extend([steps(), steps(value=10)])
    assert len(buffer) == 4


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("kind", [rl.ReplayBuffer, rl.TensorDictReplayBuffer])
def test_a_batch_given_to_add_is_rejected_or_split(kind, size):
    with rejected("batch_axis", "obs"):
        specguard.guard(bare(kind=kind), SPEC).add(steps(size))
    buffer = specguard.guard(bare(kind=kind), SPEC, adapt=True)
    buffer.add(steps(size))
    assert buffer[:].batch_size == (size,)


def test_add_takes_trajectories_whose_time_axis_is_named():
    buffer = specguard.guard(bare("LazyStackStorage"), SPEC)
    for length in (2, 5):
        buffer.add(steps(length).refine_names("time"))
    assert [len(member) for member in buffer[:].tensordicts] == [2, 5]


def test_a_batch_is_not_split_into_rows_that_are_sampled_as_sequences():
    buffer = specguard.guard(bare(sampler=rl.SliceSampler(slice_len=2)), SPEC, adapt=True)
    with rejected("batch_axis", "obs"):
        buffer.add(steps(3))


def test_drop_is_refused_where_rows_are_sampled_as_sequences():
    with pytest.raises(ValueError, match="would leave a gap"):
        specguard.guard(bare(sampler=rl.SliceSampler(slice_len=2)), SPEC, on_violation="drop")
    buffer = filled(on_violation="drop")
    with pytest.warns(SpecWarning, match="dropped"):
        assert len(buffer.extend(steps(2, value=10))) == 0
    buffer.set_sampler(rl.SliceSampler(slice_len=2))
    with pytest.raises(ValueError, match="would leave a gap"):
        buffer.extend(steps(2))


@pytest.mark.parametrize(("dim_extend", "good", "bad"), [(None, (2, 3), (1, 3)), (0, (3, 2), (3, 1))])
def test_one_env_is_not_broadcast_over_a_storage_of_two(dim_extend, good, bad):
    buffer = specguard.guard(bare(ndim=2, dim_extend=dim_extend), SPEC)
    buffer.extend(steps(*good))
    buffer.add(steps(2))
    for batch in (bad, (3,)):
        with rejected("batch_axis", "obs"):
            buffer.extend(steps(*batch))
    buffer[:, :2] = steps(*buffer[:, :2].batch_size, value=2)
    assert (len(buffer), buffer.sample(5).batch_size, buffer[0, 1]["obs"].tolist()) == (8, (5,), [2] * 3)


def test_a_full_storage_of_two_axes_can_be_read_and_written_back():
    buffer = specguard.guard(bare(ndim=2), SPEC)
    buffer.extend(steps(2, 10))
    buffer.write_all(buffer.read_all_in_order().apply(lambda x: x + 1))
    with rejected("bounds", "obs"):
        buffer.write_all(steps(2, 10, value=10))
    assert (buffer["obs"] == 2).all()


def test_a_first_reward_that_is_a_python_int_does_not_set_the_storages_dtype():
    spec, first = Spec({"reward": "float32"}), TensorDict({"reward": 0})
    with rejected("dtype", "reward"):
        specguard.guard(bare(), spec).add(first)
    mending, learning = specguard.guard(bare(), spec, adapt=True), specguard.guard(bare())
    for buffer in (mending, learning):
        buffer.add(first)
    mending.add(TensorDict({"reward": 0.5}))
    assert mending["reward"].tolist() == [0, 0.5]
    with rejected("dtype", "reward"):
        learning.add(TensorDict({"reward": 0.5}))


def test_a_priority_with_its_graph_is_rejected():
    buffer = specguard.guard(bare(kind=rl.TensorDictReplayBuffer))
    with rejected("autograd", "td_error"):
        buffer.extend(steps(2, td_error=torch.ones(2, requires_grad=True) * 2))


def test_a_storage_with_a_layout_is_the_spec_or_contradicts_it():
    def preallocated():
        return rl.ReplayBuffer(storage=rl.TensorStorage(steps(5, dtype=torch.float64)))

    with pytest.raises(SpecError, match=r"obs: the spec says float32\[3\].*float64\[3\]"):
        specguard.guard(preallocated(), SPEC)
    with rejected("dtype", "obs"):
        specguard.guard(preallocated()).add(steps())


def test_a_delayed_buffer_is_not_started_by_its_guard():
    buffer = specguard.guard(rl.ReplayBuffer, SPEC)(
        storage=lambda: rl.LazyTensorStorage(9), delayed_init=True
    )
    assert not buffer.initialized
    with rejected("bounds", "obs"):
        buffer.extend(data=steps(2, value=10))


def test_an_ensemble_is_refused_in_favour_of_its_members():
    member = filled()
    ensemble = rl.ReplayBufferEnsemble(member, filled(), batch_size=2)
    with pytest.raises(TypeError, match="Guard the buffers that it is made of"):
        specguard.guard(ensemble)
    assert (ensemble.sample()["obs"] == 1).all()


def test_each_member_of_a_lazy_stack_is_checked_and_adapted():
    mixed = lazy_stack([steps(), steps(dtype=torch.int64)])  # stacking would promote it to float32
    with rejected("dtype", "obs"):
        filled().extend(mixed)
    with rejected("unexpected_field", "more"):
        filled().extend(lazy_stack([steps(), steps(more=torch.ones(1))]))
    buffer = filled("LazyStackStorage", adapt=True)
    buffer.extend(mixed)
    assert buffer.storage.get(5)["obs"].dtype == torch.float32


def test_a_lazy_stack_may_hold_fields_of_varying_length():
    buffer = specguard.guard(bare("LazyStackStorage"), Spec({"tokens": "int64[length]"}))
    buffer.extend(lazy_stack([TensorDict(tokens=torch.arange(length)) for length in (2, 5)]))
    assert [len(member["tokens"]) for member in buffer[:].tensordicts] == [2, 5]


@pytest.mark.parametrize("storage", STORAGES[::2])
@pytest.mark.parametrize(
    "spec", [Spec({**SPEC.root.fields, "task": "string"}), None], ids=["spec", "no spec"]
)
def test_entries_that_are_no_tensors_pass_through(storage, spec):
    buffer = specguard.guard(bare(storage), spec, adapt=True)
    buffer.extend(steps(2, task="open"))
    buffer.add(steps(task="close", dtype=torch.float64))
    copy = pickle.loads(pickle.dumps(buffer))
    assert [copy[row]["task"] for row in range(3)] == ["open", "open", "close"]
    assert len(copy.sample(4)) == 4
    assert copy["task"] == ["open", "open", "close"]


@tensorclass
class Step:
    obs: torch.Tensor


def test_a_tensorclass_is_checked_and_stays_one():
    buffer = specguard.guard(bare(), Spec({"obs": "float32[3]"}), adapt=True)
    buffer.extend(Step(torch.ones(2, 3, dtype=torch.float64), batch_size=[2]))
    with rejected("non_finite", "obs"):
        buffer.add(Step(torch.full((3,), NAN)))
    assert (type(buffer.sample(2)), buffer[0].obs.dtype) == (Step, torch.float32)


def test_a_sample_can_be_stored_again_with_the_keys_that_sampling_added():
    buffer = specguard.guard(bare(kind=rl.TensorDictReplayBuffer), SPEC)
    buffer.extend(steps(4))
    buffer.extend(buffer.sample(2))
    assert len(buffer) == 6


def times_ten(data):
    return data.set("obs", data["obs"] * 10)


@pytest.mark.parametrize("kind", [rl.ReplayBuffer, rl.TensorDictReplayBuffer])
def test_the_spec_describes_what_an_inverse_transform_stores(kind):
    buffer = specguard.guard(bare(kind=kind), SPEC).append_transform(times_ten, invert=True)
    buffer.extend(steps(2, value=0.5))
    buffer.add(steps(value=0.25))
    buffer[0] = steps(value=0.75)
    with rejected("bounds", "obs"):
        buffer.extend(steps(2, value=1))
    assert observations(buffer) == [7.5, 5, 2.5]
    assert "inv" not in vars(buffer.transform)


def test_threads_each_apply_an_inverse_transform_once():
    buffer = specguard.guard(rl.ReplayBuffer(storage=rl.LazyTensorStorage(400)), SPEC)
    buffer.append_transform(times_ten, invert=True)
    threads = [
        threading.Thread(target=lambda: [buffer.add(steps(value=0.5)) for _ in range(50)]) for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert observations(buffer) == [5] * 200
    assert specguard.stats(buffer).inserts == 200


@pytest.mark.parametrize("spec", [SPEC, None], ids=["spec", "no spec"])
def test_a_transformed_sample_may_have_any_form_but_must_be_finite(spec):
    buffer = filled(spec=spec).append_transform(times_ten).append_transform(envs.ExcludeTransform("next"))
    buffer.append_transform(lambda data: data.set("obs", data["obs"].double()[..., None]))
    assert buffer.sample(2)["obs"].tolist() == [[[10]] * 3] * 2
    buffer.append_transform(lambda data: data.set("obs", data["obs"] * NAN))
    with rejected("non_finite", "obs"):
        buffer.sample(2)


def test_a_collate_function_may_return_the_steps_as_a_list():
    buffer = bare("ListStorage", collate_fn=lambda items: items)
    buffer.add(steps())
    assert len(specguard.guard(buffer, SPEC).sample(3)) == 3
    buffer.storage.get(0)["obs"].fill_(NAN)
    with rejected("non_finite", "obs"):
        buffer.sample(3)


def test_a_compiled_function_still_inserts_and_rejects():
    buffer = specguard.guard(
        rl.ReplayBuffer(storage=rl.LazyTensorStorage(20, compilable=True), compilable=True), SPEC
    )

    @torch.compile(backend="eager")
    def store(data):
        buffer.extend(data)
        return buffer.sample(2)

    assert (store(steps(4))["obs"] == 1).all()
    with rejected("non_finite", "obs"):
        store(steps(4, value=NAN))
    assert len(buffer) == 4


ROLES = Spec(
    {"obs": "float32[1]", "id": "int64", "next": {"fields": {"obs": "float32[1]", "done": "bool[1]"}}},
    roles={"observation": "obs", "next_observation": "next.obs", "done": "next.done", "episode_id": "id"},
)


def rollout(env_count=2, length=6):
    """[env, time], each env in an episode of its own."""
    states = torch.rand(env_count, length + 1, 1, generator=torch.Generator().manual_seed(0))
    following = {"obs": states[:, 1:].clone(), "done": torch.zeros(env_count, length, 1, dtype=torch.bool)}
    ids = torch.arange(env_count)[:, None].expand(-1, length)
    return TensorDict({"obs": states[:, :-1].clone(), "id": ids, "next": following}, (env_count, length))


def test_interleaved_envs_are_a_fault_only_where_rows_are_sampled_as_sequences():
    interleaved = rollout().transpose(0, 1).reshape(-1)
    specguard.guard(bare(), ROLES).extend(interleaved)
    sliced = specguard.guard(bare(sampler=rl.SliceSampler(slice_len=2, traj_key="id")), ROLES)
    with rejected("trajectory", "id"):
        sliced.extend(interleaved)
    sliced.extend(rollout().reshape(-1))
    assert len(sliced) == 12


@pytest.mark.parametrize("way", ["named", "two axes", "add", "lazy stack"])
def test_steps_that_do_not_follow_on_are_a_fault(way):
    def store(data):
        buffer = specguard.guard(bare(ndim=2 if way == "two axes" else None), ROLES)
        match way:
            case "named":
                buffer.extend(data.refine_names(None, "time"))
            case "two axes":
                buffer.extend(data)
            case "add":
                for step in data[0]:
                    buffer.add(step)
            case "lazy stack":
                buffer.extend(lazy_stack(data[0].unbind(0)).refine_names("time"))
        return len(buffer)

    assert store(rollout()) > 0
    with rejected("trajectory", "obs"):
        store(rollout().set("obs", torch.zeros(2, 6, 1)))


def test_an_observation_that_is_its_own_successor_is_a_fault():
    frames = torch.rand(1)
    step = TensorDict({"obs": frames, "id": 0, "next": {"obs": frames, "done": torch.tensor([False])}})
    with rejected("aliasing", "next", "obs"):
        specguard.guard(bare(), ROLES).add(step)
