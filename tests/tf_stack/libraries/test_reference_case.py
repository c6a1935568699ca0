"""A batched environment writing into a Reverb table."""

import numpy as np
import pytest
import reverb
import tensorflow as tf
from tf_agents.environments import BatchedPyEnvironment, TFPyEnvironment
from tf_agents.replay_buffers import ReverbAddEpisodeObserver, ReverbAddTrajectoryObserver

import specguard
from examples import batched_env_reverb as case
from examples.batched_env_reverb import TABLE, Rover


@pytest.fixture(scope="module")
def agent():
    return case.make_agent(TFPyEnvironment(Rover()))


@pytest.fixture
def buffer(agent):
    with case.replay(agent) as buffer:
        yield buffer


def by_constructor(buffer, **options):
    return specguard.guard(ReverbAddEpisodeObserver, **options)(buffer.py_client, TABLE, 100)


def by_observer(buffer, **options):
    return specguard.guard(ReverbAddEpisodeObserver(buffer.py_client, TABLE, 100), **options)


def by_replay_buffer(buffer, **options):
    return ReverbAddEpisodeObserver(specguard.guard(buffer, **options).py_client, TABLE, 100)


def by_client(buffer, **options):
    client = specguard.guard(reverb.Client(buffer.py_client.server_address), **options)
    return ReverbAddEpisodeObserver(client, TABLE, 100)


def by_client_with_spec(buffer, **options):
    return by_client(buffer, spec=buffer.data_spec, **options)


FROM_THE_FIRST_STEP = [by_constructor, by_observer, by_replay_buffer, by_client_with_spec]


@pytest.mark.parametrize("observer", [*FROM_THE_FIRST_STEP, by_client])
def test_a_batched_env_is_stopped_and_the_table_stays_empty(agent, buffer, observer):
    with pytest.raises(specguard.ValidationError, match="insert 1 into") as caught:
        case.collect(TFPyEnvironment(Rover()).pyenv, agent, observer(buffer))
    assert [fault.code for fault in caught.value.report.violations] == ["batch_axis"] * 6
    assert "All 6 fields have an extra leading axis of size 1" in str(caught.value)
    assert ("adapt=True" in str(caught.value)) == (observer in FROM_THE_FIRST_STEP)
    assert buffer.num_frames() == 0


@pytest.mark.parametrize("observer", [*FROM_THE_FIRST_STEP, by_client])
def test_an_unbatched_env_raises_no_alarm(agent, buffer, observer):
    case.collect(Rover(), agent, observer(buffer))
    assert case.sample(buffer).observation.shape == [1, 92, 18]


@pytest.mark.parametrize("observer", FROM_THE_FIRST_STEP)
def test_with_adapt_it_trains(agent, buffer, observer):
    case.collect(TFPyEnvironment(Rover()).pyenv, agent, observer(buffer, adapt=True))
    episode = case.sample(buffer)
    assert episode.observation.shape == [1, 92, 18]
    assert np.isfinite(agent.train(episode).loss)


def items(buffer):
    found, count = {}, buffer.num_frames()
    while len(found) < count:
        for sample in buffer.py_client.sample(
            TABLE, 20, emit_timesteps=False, unpack_as_table_signature=True
        ):
            found[sample.info.key] = sample.data
    return list(found.values())


def three_envs():
    return BatchedPyEnvironment(
        [Rover(length, mark) for mark, length in enumerate((7, 9, 11))], multithreading=False
    )


def test_three_parallel_envs_are_refused_with_the_adapter_that_mends_it(agent, buffer):
    with pytest.raises(specguard.ValidationError, match=r"(?s)leading axis of size 3.*'split' adapter"):
        case.collect(three_envs(), agent, by_constructor(buffer))


def test_three_parallel_envs_give_three_unmixed_episodes(agent, buffer):
    roles = {"step_type": "step_type", "next_step_type": "next_step_type"}
    spec = specguard.Spec(specguard.as_spec(buffer.data_spec).root, roles=roles)
    case.collect(three_envs(), agent, by_constructor(buffer, spec=spec, adapt=True), episodes=3)
    episodes = sorted(items(buffer), key=lambda episode: len(episode.reward))
    assert [len(episode.reward) for episode in episodes] == [7, 9, 11]
    for mark, episode in enumerate(episodes):
        np.testing.assert_allclose(episode.observation[:, 0], mark + np.arange(len(episode.reward)) / 100)


def test_split_windows_stay_inside_one_env_and_one_episode(agent, buffer):
    observer = specguard.guard(ReverbAddTrajectoryObserver, adapt=True)(buffer.py_client, TABLE, 3)
    case.collect(three_envs(), agent, observer, episodes=3)
    windows = items(buffer)
    assert {int(window.observation[0, 0]) for window in windows} == {0, 1, 2}
    np.testing.assert_allclose([np.diff(window.observation[:, 0]) for window in windows], 0.01)


def test_reinforce_stores_the_same_episodes_guarded_and_bare():
    def run(observer):
        tf.keras.utils.set_random_seed(0)
        agent = case.make_agent(TFPyEnvironment(Rover(12)))
        with case.replay(agent) as buffer:
            stored = []
            for _ in range(3):
                case.collect(Rover(12), agent, observer(buffer))
                stored.append(case.sample(buffer))
                agent.train(stored[-1])
                buffer.clear()
        return [np.asarray(x) for x in tf.nest.flatten([stored, agent.trainable_variables])]

    def with_roles(buffer):
        roles = {name: name for name in ("observation", "reward", "discount", "step_type", "next_step_type")}
        spec = specguard.Spec(specguard.as_spec(buffer.data_spec).root, roles=roles)
        return by_constructor(specguard.guard(buffer, spec), spec=spec)

    bare = run(lambda buffer: ReverbAddEpisodeObserver(buffer.py_client, TABLE, 100))
    np.testing.assert_equal(run(with_roles), bare)


def test_the_example_shows_the_failure_the_catch_and_the_mend(capsys):
    case.main()
    bare, guarded, mended = capsys.readouterr().out.split("\n== ")[1:]
    assert "flattened index 0" in bare
    assert "[batch_axis]" in guarded and "holds 0 items" in guarded
    assert "[1, 92, 18]" in mended
