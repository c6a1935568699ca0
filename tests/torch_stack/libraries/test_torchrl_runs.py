"""Real collectors raise no alarm, and store and learn what they would without a guard."""

import functools

import pytest
import torch
from torchrl import data as rl
from torchrl import envs
from torchrl.collectors import Collector, MultiAsyncCollector, MultiSyncCollector

import specguard
from specguard import Field, Spec
from specguard.spec.editing import changed
from tests.support.subjects import torchrl_runs as runs

with_and_without_a_spec = pytest.mark.parametrize("given", [True, False], ids=["spec", "no spec"])


def buffer_of(storage="LazyTensorStorage", ndim=None, slices=None, transform=None, **options):
    def make():
        sampler = None if slices is None else rl.SliceSampler(slice_len=2, **slices)
        store = getattr(rl, storage)(100, **({} if ndim is None else {"ndim": ndim}))
        return rl.TensorDictReplayBuffer(
            storage=store, sampler=sampler, transform=transform and transform(), **options
        )

    return make


BY_ID = {"traj_key": ("collector", "traj_ids")}
#: name: (buffer, envs, whether batches are flattened)
LAYOUTS = {
    "one env": (buffer_of(), None, True),
    "one env, memmap, slices": (buffer_of("LazyMemmapStorage", slices=BY_ID), None, True),
    "one env, list": (buffer_of("ListStorage"), None, True),
    "three envs, flattened": (buffer_of(slices=BY_ID), 3, True),
    "three envs, lazy stack": (buffer_of("LazyStackStorage"), 3, True),
    "a batch of one env, rows of trajectories": (buffer_of(), 1, False),
    "two envs, two axes": (buffer_of(ndim=2), 2, False),
    "two envs, two axes, slices": (buffer_of(ndim=2, slices={"end_key": ("next", "done")}), 2, False),
    "slices with a time axis": (buffer_of(ndim=2, slices={**BY_ID, "output_layout": "batch_time"}), 2, False),
}


@with_and_without_a_spec
@pytest.mark.parametrize("layout", LAYOUTS)
def test_dqn_learns_the_same_weights(layout, given):
    make, count, flatten = LAYOUTS[layout]
    run = functools.partial(runs.train_dqn, count=count, flatten=flatten)
    runs.assert_same_run(make, runs.CARTPOLE if given else None, run)


def collect(make_env, count=None, direct=False, frames=12, **options):
    def run(buffer):
        env = runs.seeded(make_env, count)
        into = {"replay_buffer": buffer} if direct else {}
        for batch in Collector(
            env, env.rand_action, frames_per_batch=frames, total_frames=72, **into, **options
        ):
            if not direct:
                buffer.extend(batch)
        return dict(buffer.sample(4).flatten_keys())

    return run


def counted_pendulum():
    return envs.TransformedEnv(
        envs.GymEnv("Pendulum-v1"), envs.Compose(envs.StepCounter(7), envs.InitTracker())
    )


def lake():
    return envs.GymEnv("FrozenLake-v1", categorical_action_encoding=True)


def scaled():
    return envs.ObservationNorm(loc=5.0, scale=10.0, in_keys=["observation", ("next", "observation")])


def halved():
    keys = ["observation", ("next", "observation")]
    return envs.DTypeCastTransform(torch.float16, torch.float32, in_keys=keys, in_keys_inv=keys)


CARTPOLE = runs.spec_of("float32[4]", runs.ONE_HOT)
PENDULUM = runs.spec_of("float32[3]", "float32[1]", both={"step_count": "int64[1]", "is_init": "bool[1]"})
LAKE = runs.spec_of({"dtype": "int64", "min": 0, "max": 15}, "int64")
HALF = runs.spec_of("float16[3]", "float32[1]")
#: name: (buffer, spec, run)
COLLECTIONS = {
    "truncated episodes": (buffer_of(ndim=2), PENDULUM, collect(counted_pendulum, 2)),
    "few states": (buffer_of(), LAKE, collect(lake)),
    "one step a batch": (buffer_of(), runs.POSITIVE, collect(runs.positive, frames=1)),
    "a reset for each batch": (
        buffer_of(),
        CARTPOLE,
        collect(runs.cartpole, frames=3, reset_at_each_iter=True),
    ),
    "batches cut off": (buffer_of(slices={}), PENDULUM, collect(counted_pendulum, set_truncated=True)),
    "the collector extends": (buffer_of(ndim=2), CARTPOLE, collect(runs.cartpole, 2, direct=True)),
    "the collector adds": (
        buffer_of(),
        runs.POSITIVE,
        collect(runs.positive, direct=True, extend_buffer=False),
    ),
    "the collector adds for two envs": (
        buffer_of(),
        CARTPOLE,
        collect(runs.cartpole, 2, True, extend_buffer=False),
    ),
    "whole trajectories": (
        buffer_of(),
        runs.POSITIVE,
        collect(runs.positive, 2, True, replay_write_mode="trajectory"),
    ),
    "scaled samples": (buffer_of(transform=scaled), runs.POSITIVE, collect(runs.positive)),
    "stored at half width": (buffer_of(transform=halved), HALF, collect(runs.positive)),
}


@with_and_without_a_spec
@pytest.mark.parametrize("collection", COLLECTIONS)
def test_a_collector_stores_the_same_steps(collection, given):
    make, spec, run = COLLECTIONS[collection]
    runs.assert_same_run(make, spec if given else None, run)


@with_and_without_a_spec
def test_a_transform_with_a_memory_sees_each_batch_once(given):
    fields = {**CARTPOLE.root.fields, "next": changed(CARTPOLE.root.fields["next"], extra="allow")}
    spec = Spec(Field(fields=fields, extra="allow"), roles=runs.ROLES)
    make = buffer_of(transform=lambda: envs.transforms.MultiStepTransform(n_steps=3, gamma=0.9))
    runs.assert_same_run(make, spec if given else None, collect(runs.cartpole, frames=2))


@with_and_without_a_spec
def test_prefetched_samples_raise_no_alarm(given):
    """A prefetching thread draws from the global generator, so no two runs are alike, guarded or not."""
    buffer = specguard.guard(buffer_of(prefetch=1, batch_size=4)(), CARTPOLE if given else None)
    collect(runs.cartpole)(buffer)
    stats = specguard.stats(buffer)
    assert stats.inserts > 0 and stats.samples > 0 and stats.rejected == 0


def test_padded_trajectories_are_not_taken_for_broken_ones():
    buffer = specguard.guard(buffer_of("ListStorage")(), CARTPOLE)
    env = runs.seeded(runs.cartpole, 2)
    for batch in Collector(env, env.rand_action, frames_per_batch=80, total_frames=160, split_trajs=True):
        buffer.extend(batch)
    assert specguard.stats(buffer).inserts == 2


def workers(kind, buffer, makers):
    collector = kind(makers, runs.linear_policy(), frames_per_batch=12, total_frames=36, replay_buffer=buffer)
    try:
        for _ in collector:
            pass
    finally:
        collector.shutdown(timeout=20)
        # The collector leaves these to their finalisers, which wait for ever once Python is exiting.
        for scheme in collector._weight_sync_schemes.values():
            scheme.shutdown()


@pytest.mark.parametrize(("kind", "spec"), [(MultiSyncCollector, runs.POSITIVE), (MultiAsyncCollector, None)])
def test_worker_processes_fill_a_guarded_buffer_after_its_placeholder_of_zeros(kind, spec):
    buffer = specguard.guard(buffer_of()(), spec)
    workers(kind, buffer, [runs.positive])
    assert len(buffer) >= 36
    assert buffer.sample(8)["observation"].min() >= 1


def test_a_faulty_worker_says_what_was_wrong_and_writes_nothing(capfd):
    buffer = specguard.guard(buffer_of()(), runs.POSITIVE)
    workers(MultiSyncCollector, buffer, [runs.positive])
    stored = len(buffer)
    # One worker: TorchRL gives any others a tenth of a second to die, and fails otherwise on a busy machine.
    with pytest.raises(RuntimeError, match="process failed"):
        workers(MultiSyncCollector, buffer, [functools.partial(runs.positive, faulty=True)])
    printed = capfd.readouterr().err
    assert "[non_finite]" in printed and "next.reward" in printed
    assert len(buffer) == stored > 0 and buffer.storage[:]["next", "reward"].isfinite().all()


def test_a_placeholder_that_would_give_the_storage_another_dtype_is_rejected():
    buffer = specguard.guard(buffer_of()(), runs.spec_of("float64[3]", "float32[1]"))
    with pytest.raises(specguard.ValidationError, match=r"\[dtype\]"):
        workers(MultiSyncCollector, buffer, [runs.positive] * 2)
    assert not buffer.storage.initialized
