"""rsl_rl's storages, used by hand."""

import contextlib
import gc

import pytest
import torch
from rsl_rl.storage import ReplayBuffer, RolloutStorage
from tensordict import TensorDict

import specguard
from specguard import Field, Spec, SpecError, SpecWarning, ValidationError
from specguard.guarding.attachment import attached
from tests.support.point_masses import DEVICES

ENVS, STEPS = 4, 12


def groups(policy):
    return TensorDict(policy=policy, batch_size=[len(policy)])


def rollout(spec=None, envs=ENVS, dtype=torch.float32, device="cpu", cls=RolloutStorage, **options):
    storage = cls("rl", envs, STEPS, groups(torch.zeros(envs, 3, dtype=dtype)), [2], device)
    return specguard.guard(storage, spec, **options)


def step(envs=ENVS, cls=RolloutStorage, **changes):
    transition = cls.Transition()
    fields = {
        "observations": groups(torch.randn(envs, 3)),
        "next_observations": groups(torch.randn(envs, 3)),
        "actions": torch.randn(envs, 2),
        "rewards": torch.randn(envs),
        "values": torch.randn(envs, 1),
        "actions_log_prob": torch.randn(envs),
        "distribution_params": (torch.randn(envs, 2), torch.ones(envs, 2)),
        **dict.fromkeys(("dones", "terminated"), torch.zeros(envs, dtype=torch.bool)),
    }
    vars(transition).update(fields | changes)
    return transition


def filled(storage, count=STEPS, **changes):
    for _ in range(count):
        storage.add_transition(step(**changes))
    return storage


def poked(*shape, at, value=torch.nan):
    tensor = torch.ones(shape)
    tensor[at] = value
    return tensor


@pytest.mark.parametrize(
    "changes",
    [
        {
            "rewards": torch.ones(ENVS, 1),
            "dones": torch.zeros(ENVS, 1),
            "actions_log_prob": torch.ones(ENVS, 1),
        },
        {
            "rewards": torch.full((ENVS,), 0.1, dtype=torch.float64),
            "dones": torch.zeros(ENVS, dtype=torch.long),
        },
        {
            "actions": torch.ones(ENVS, 2, dtype=torch.long),
            "values": torch.ones(ENVS, 1, dtype=torch.bfloat16),
        },
        {"distribution_params": (poked(ENVS, 5, at=(0, 1), value=-torch.inf),)},
        {
            "observations": TensorDict(
                policy=torch.rand(ENVS, 3).half(), unused=torch.ones(ENVS), batch_size=[ENVS]
            )
        },
    ],
)
def test_what_the_storage_takes_without_harm_is_quiet(changes):
    storage = filled(rollout(strict=True), **changes)
    assert len(list(storage.mini_batch_generator(2, 2))) == specguard.stats(storage).samples == 4


@pytest.mark.parametrize(
    ("changes", "code", "path"),
    [
        ({"actions": torch.ones(2)}, "batch_axis", ("actions",)),
        ({"actions": torch.ones(ENVS, 1)}, "shape", ("actions",)),
        ({"values": None}, "structure", ("values",)),
        ({"dones": torch.full((ENVS,), 2)}, "bounds", ("dones",)),
        ({"rewards": torch.full((ENVS,), 1e300, dtype=torch.float64)}, "bounds", ("rewards",)),
        (
            {"observations": TensorDict(other=torch.ones(ENVS, 3))},
            "missing_field",
            ("observations", "policy"),
        ),
        (
            {"distribution_params": (torch.ones(ENVS, 2), torch.ones(ENVS, 1))},
            "shape",
            ("distribution_params", 1),
        ),
        (
            {"distribution_params": (torch.ones(ENVS, 2), poked(ENVS, 2, at=(1, 0)))},
            "non_finite",
            ("distribution_params", 1),
        ),
        (
            {"hidden_states": (None, poked(1, ENVS, 6, at=(0, 3, 5)))},
            "non_finite",
            ("hidden_states", "critic", 0),
        ),
    ],
)
def test_what_it_would_broadcast_or_lose_is_a_fault(changes, code, path):
    storage = filled(rollout(), 10)
    with pytest.raises(ValidationError) as caught:
        storage.add_transition(step(**changes))
    assert [(fault.code, fault.path) for fault in caught.value.report.violations] == [(code, path)]
    assert filled(storage, 1).step == 11


def test_a_nan_is_placed_by_env_and_element_also_in_a_hidden_state():
    with pytest.raises(ValidationError) as caught:
        filled(
            rollout(),
            observations=groups(poked(ENVS, 3, at=(2, 1))),
            hidden_states=(poked(1, ENVS, 6, at=(0, 3, 5)), None),
        )
    assert [fault.index for fault in caught.value.report.violations] == [(2, 1), (3, 0, 5)]


def test_observations_are_judged_by_what_the_storage_makes_of_them():
    with pytest.warns(SpecWarning, match="float64"):
        filled(rollout(), 1, observations=groups(torch.rand(ENVS, 3).double()))
    images = filled(rollout(dtype=torch.uint8), 1, observations=groups(torch.full((ENVS, 3), 255)))
    for lost, code in ((256, "bounds"), (0.5, "dtype")):
        with pytest.raises(ValidationError, match=code):
            filled(images, 1, observations=groups(torch.full((ENVS, 3), lost)))


def test_one_env_may_leave_out_its_axis():
    storage = filled(
        rollout(envs=1), envs=1, rewards=torch.tensor(2.0), values=torch.ones(1), actions=torch.ones(2)
    )
    assert storage.rewards.eq(2).all()


def test_a_graph_is_a_fault_only_where_the_copy_would_keep_it():
    storage, values = rollout(), torch.ones(ENVS, 1, requires_grad=True)
    with torch.no_grad():
        filled(storage, 10, values=values)
    with pytest.raises(ValidationError, match="autograd"):
        filled(storage, 1, values=values)


def test_adapters_reach_hidden_states_and_leave_the_programs_transition():
    state = torch.rand(2, ENVS, 6, requires_grad=True)
    storage, transition = rollout(adapt=True), step(hidden_states=(state, None))
    storage.add_transition(transition)
    assert transition.hidden_states[0] is state and not storage.saved_hidden_state_a[0].requires_grad
    assert torch.equal(storage.saved_hidden_state_a[0][0], state)


def test_returns_come_through_no_insert_and_are_checked_before_the_first_batch():
    storage = filled(rollout())
    storage.returns[7, 2] = torch.inf
    with pytest.raises(ValidationError, match=r"(?s)sample 1 from .*returns.*\[7, 2, 0\].*last observation"):
        next(storage.mini_batch_generator(2))


def test_a_rollout_that_is_not_full_gets_a_warning():
    with pytest.warns(SpecWarning, match=r"(?s)12 steps of each env +got 9.*unwritten_rows"):
        next(filled(rollout(), 9).mini_batch_generator(2))


def test_a_spec_may_describe_a_part_and_the_storage_describes_the_rest():
    storage = rollout(
        Spec({"values": Field("float32", max=9), "distribution_params": Field(items=["float32[2]"] * 2)})
    )
    for changes, code in (
        ({"values": torch.full((ENVS, 1), 10.0)}, "bounds"),
        ({"actions": torch.ones(ENVS, 1)}, "shape"),
    ):
        with pytest.raises(ValidationError, match=code):
            filled(filled(storage, 2), 1, **changes)
    with pytest.raises(SpecError, match="reward: the spec says float32, the buffer has no such field"):
        rollout(Spec({"reward": "float32"}))


def test_ordinary_inserts_go_past_the_intercept(monkeypatch):
    storage = filled(rollout(), 10)
    monkeypatch.setattr(attached(storage).guard, "insert", None)
    assert specguard.stats(filled(storage, 1)).inserts == 11


def test_the_fields_have_roles():
    assert attached(filled(rollout(), 1)).guard.roles.keys() >= {"observation", "action", "reward"}
    coverage = specguard.stats(filled(rollout())).coverage
    assert "rsl_rl adds time-outs" in coverage.idle["time_limit"]


def test_a_subclass_that_stores_steps_its_own_way_gets_only_warnings_but_for_nan():
    class Doubling(RolloutStorage):
        def add_transition(self, transition):
            transition.actions = transition.actions.repeat(1, 2)
            super().add_transition(transition)

    storage = rollout(cls=Doubling)
    with pytest.warns(SpecWarning, match="actions"):
        filled(storage, 2, actions=torch.ones(ENVS, 1))
    with pytest.raises(ValidationError, match="non_finite"):
        filled(storage, 1, rewards=poked(ENVS, at=0))


def loop(storage, device, style, count=STEPS):
    live, staging = torch.rand(ENVS, 3, device=device), torch.zeros(ENVS, 3, device=device)
    with torch.inference_mode():
        for _ in range(count):
            transition = step()
            transition.observations = groups(staging.copy_(live) if style == "staged" else live)
            if style != "still":
                live += 1
            if style == "replaced afterwards":
                live = live.clamp(max=50)
            storage.add_transition(transition)


@pytest.mark.parametrize("device", DEVICES)
class TestOverwriting:
    @pytest.mark.parametrize("style", ["in place", "replaced afterwards"])
    def test_it_gets_one_warning(self, device, style):
        with pytest.warns(SpecWarning, match="insert 3 into RolloutStorage") as heard:
            loop(rollout(device=device), device, style)
        assert ["overwritten between act and the insert" in str(each.message) for each in heard] == [True]

    @pytest.mark.parametrize("style", ["staged", "still"])
    def test_one_tensor_that_holds_the_right_observation_is_quiet(self, device, style):
        loop(storage := rollout(device=device, strict=True), device, style)
        assert storage.step == STEPS

    def test_it_can_be_silenced_or_made_a_fault(self, device):
        loop(quiet := rollout(device=device, ignore="reused_array"), device, "in place")
        with pytest.raises(ValidationError, match="overwritten"):
            loop(strict := rollout(device=device, strict=True), device, "in place")
        assert (quiet.step, strict.step) == (STEPS, 2)


@pytest.mark.parametrize("is_reused", [True, False])
def test_a_new_tensor_in_the_observation_is_a_mistake_only_if_the_env_reuses_its_tensordict(is_reused):
    storage, observation = rollout(strict=True), groups(torch.randn(ENVS, 3))
    with pytest.raises(ValidationError, match="overwritten") if is_reused else contextlib.nullcontext():
        for _ in range(STEPS):
            transition = step()
            transition.observations = observation if is_reused else groups(torch.randn(ENVS, 3))
            transition.observations["policy"] = torch.randn(ENVS, 3)
            storage.add_transition(transition)
    assert storage.step == (2 if is_reused else STEPS)


def test_the_transition_class_is_left_as_it_was():
    gc.collect()
    storage = filled(rollout(), 2)
    assert "observations" in vars(RolloutStorage.Transition)
    del storage
    gc.collect()
    assert "observations" not in vars(RolloutStorage.Transition)
    storage = filled(rollout(), 2)
    for _ in range(70):  # an evaluation, which never inserts
        step().observations = groups(torch.ones(ENVS, 3))
    assert "observations" not in vars(RolloutStorage.Transition) and filled(storage, 1).step == 3


def test_a_step_that_a_graph_wrote_is_checked_when_the_buffer_advances():
    buffer = filled(specguard.guard(ReplayBuffer(ENVS, 5 * ENVS)), 3, cls=ReplayBuffer)
    for write in (type(buffer).write_transition, ReplayBuffer.write_transition) * 3:
        write(buffer, step(cls=ReplayBuffer))  # the bare method stands for a replayed graph
        buffer.advance()
    assert specguard.stats(buffer).inserts == 9
    ReplayBuffer.write_transition(buffer, step(cls=ReplayBuffer, rewards=poked(ENVS, at=3)))
    with pytest.raises(ValidationError, match=r"(?s)insert 10 .*rewards.*\[3\].*the buffer holds this step"):
        buffer.advance()
