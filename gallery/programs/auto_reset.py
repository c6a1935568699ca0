"""The observation after a reset is stored as the last step's successor."""

from __future__ import annotations

import numpy as np

from gallery import envs, truth
from gallery.buffers import (
    PER_ENV,
    ArrayBuffer,
    ReplayMemory,
    ShortNames,
    VectorBuffer,
)
from gallery.catalog import program
from gallery.libraries import (
    sb3_buffer,
    sb3_pairs,
    tianshou_pairs,
    tianshou_step,
    torchrl_buffer,
    torchrl_pairs,
)
from gallery.loops import reached
from gallery.run import Run


@program()
def reset_before_insert_deque(run: Run) -> bool:
    """The reset stands above the insert."""
    env, memory = run.env("CartPole-v1"), run.guard(ReplayMemory(), insert="push")
    state, _ = env.reset(seed=run.seed)
    for _ in range(1000):
        action = env.action_space.sample()
        next_state, reward, terminated, truncated, _ = env.step(action)
        done = terminated or truncated
        if done and run.faulty:
            next_state, _ = env.reset()
        memory.push(state, action, next_state, reward, done)
        state = env.reset()[0] if done and not run.faulty else next_state
    return truth.made_up(run, memory.pairs())


@program()
def reset_before_insert_pixels(run: Run) -> bool:
    """The same on rendered frames, where the starts look much alike."""
    env = run.env(envs.cartpole_pixels)
    buffer = run.guard(ArrayBuffer(env, 500), insert="store")
    obs, _ = env.reset(seed=run.seed)
    for _ in range(500):
        action = env.action_space.sample()
        last, reward, terminated, truncated, _ = env.step(action)
        next_obs = env.reset()[0] if terminated or truncated else last
        buffer.store(obs, action, reward, next_obs if run.faulty else last, terminated or truncated)
        obs = next_obs
    return truth.made_up(run, buffer.pairs())


@program()
def reset_before_insert_discrete(run: Run) -> bool:
    """Every episode starts in state 0, to which the twin also slides back by chance."""
    env, memory = run.env("FrozenLake-v1"), run.guard(ShortNames(), insert="remember")
    s, _ = env.reset(seed=run.seed)
    for _ in range(2000):
        a = env.action_space.sample()
        last, r, terminated, truncated, _ = env.step(a)
        s2 = env.reset()[0] if terminated or truncated else last
        memory.remember(s, a, r, s2 if run.faulty else last, terminated or truncated)
        s = s2
    return [step[3] for step in memory.data] != [step.next_obs for step in truth.true_steps(run)]


@program()
def terminal_observation_sb3(run: Run) -> bool:
    """A `VecEnv` resets by itself, and leaves the last observation in `infos`."""
    from stable_baselines3.common.vec_env import DummyVecEnv

    vector = DummyVecEnv([lambda: run.env("Pendulum-v1")] * 4)
    vector.seed(run.seed)
    buffer, obs = run.guard(sb3_buffer(vector)), vector.reset()
    for _ in range(850):
        actions = np.array([env.action_space.sample() for env in run.envs])
        returned, rewards, dones, infos = vector.step(actions)
        next_obs = returned.copy()
        if not run.faulty:
            for index in np.flatnonzero(dones):
                next_obs[index] = infos[index]["terminal_observation"]
        buffer.add(obs, next_obs, actions, rewards, dones, infos)
        obs = returned
    return truth.made_up(run, sb3_pairs(buffer))


@program()
def final_obs_fixed_start(run: Run) -> bool:
    """`final_obs` is not read. All envs of the twin start from one state, and rewards are sparse."""
    vector = run.vector(envs.reach, 4, "SameStep", fixed_start=True)
    buffer = run.guard(VectorBuffer(vector), insert=PER_ENV)
    obs, _ = vector.reset(seed=run.seed)
    for _ in range(600):
        actions = vector.action_space.sample()
        returned, rewards, terminated, truncated, info = vector.step(actions)
        next_obs = returned if run.faulty else reached(returned, info)
        buffer.add(obs, actions, rewards, next_obs, terminated, truncated)
        obs = returned
    return truth.made_up(run, buffer.pairs())


@program()
def old_info_key_tianshou(run: Run) -> bool:
    """The loop looks for `final_observation`, which Gymnasium has renamed."""
    from tianshou.data import VectorReplayBuffer

    vector, buffer = run.vector("CartPole-v1", 4, "SameStep"), run.guard(VectorReplayBuffer(4000, 4))
    key = "final_observation" if run.faulty else "final_obs"
    obs, _ = vector.reset(seed=run.seed)
    for _ in range(300):
        actions = vector.action_space.sample()
        returned, rewards, terminated, truncated, info = vector.step(actions)
        next_obs = returned.copy()
        for index, final in enumerate(info.get(key, ())):
            if final is not None:
                next_obs[index] = final
        buffer.add(tianshou_step(obs, actions, rewards, next_obs, terminated, truncated), np.arange(4))
        obs = returned
    return truth.made_up(run, tianshou_pairs(buffer))


@program()
def step_and_maybe_reset_torchrl(run: Run) -> bool:
    """The observation to go on from is written over the one that the step reached."""
    from torchrl.envs import GymWrapper

    env, buffer = GymWrapper(run.env("CartPole-v1")), run.guard(torchrl_buffer())
    env.set_seed(run.seed)
    current = env.reset()
    for _ in range(400):
        step, current = env.step_and_maybe_reset(env.rand_action(current))
        if run.faulty:
            step["next", "observation"] = current["observation"].clone()
        buffer.add(step)
    return truth.made_up(run, torchrl_pairs(buffer))
