"""A step does not start where the one before ended."""

from __future__ import annotations

import random
from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from gallery import envs, truth
from gallery.buffers import (
    ArrayBuffer,
    DictBuffer,
    Experience,
    ExperienceBuffer,
    ReplayMemory,
    ShortNames,
    TensorBuffer,
    TupleBuffer,
)
from gallery.catalog import program
from gallery.libraries import (
    sb3_buffer,
    sb3_infos,
    sb3_pairs,
    tianshou_pairs,
    tianshou_step,
)
from gallery.loops import play, reached
from gallery.run import Run


@program()
def stale_obs_deque(run: Run) -> bool:
    """`state = next_state` is forgotten."""
    env, memory = run.env("CartPole-v1"), run.guard(ReplayMemory(), insert="push", sample="sample")
    state, _ = env.reset(seed=run.seed)
    for step in range(1000):
        action = env.action_space.sample()
        next_state, reward, terminated, truncated, _ = env.step(action)
        memory.push(state, action, next_state, reward, terminated)
        if not run.faulty:
            state = next_state
        if terminated or truncated:
            state, _ = env.reset()
        if step > 100 and step % 20 == 0:
            memory.sample(32)
    return truth.made_up(run, memory.pairs())


@program()
def stale_obs_discrete(run: Run) -> bool:
    """The same in tabular Q-learning with replay. A taxi often stays where it is."""
    env, memory = run.env("Taxi-v3"), run.guard(ShortNames(), insert="remember")
    for episode in range(8):
        s, _ = env.reset(seed=run.seed + episode)
        over = False
        while not over:
            a = env.action_space.sample()
            s2, r, terminated, truncated, _ = env.step(a)
            memory.remember(s, a, r, s2, terminated)
            over = terminated or truncated
            if not run.faulty:
                s = s2
    return truth.made_up(run, memory.pairs())


@program()
def stale_obs_vector_sb3(run: Run) -> bool:
    """With a vector env nothing else assigns `obs`, so it stays the very first one."""
    vector = run.vector("Pendulum-v1", 4, "SameStep")
    buffer = run.guard(sb3_buffer(vector))
    obs, _ = vector.reset(seed=run.seed)
    for _ in range(450):
        actions = vector.action_space.sample()
        returned, rewards, terminated, truncated, info = vector.step(actions)
        dones = terminated | truncated
        buffer.add(obs, reached(returned, info), actions, rewards, dones, sb3_infos(terminated, truncated))
        if not run.faulty:
            obs = returned
    return truth.made_up(run, sb3_pairs(buffer))


@program()
def stale_obs_frame_stack(run: Run) -> bool:
    """The twin's observations overlap in three frames of four, and start as one frame repeated."""
    env = run.env(lambda: gym.wrappers.FrameStackObservation(envs.room(), 4))
    buffer = run.guard(TupleBuffer(), insert="add")
    frames, _ = env.reset(seed=run.seed)
    for _ in range(800):
        action = env.action_space.sample()
        next_frames, reward, terminated, truncated, _ = env.step(action)
        buffer.add((frames, action, reward, next_frames, terminated))
        if terminated or truncated:
            frames, _ = env.reset()
        elif not run.faulty:
            frames = next_frames
    return truth.made_up(run, buffer.pairs())


@program()
def stale_obs_paused_evaluation(run: Run) -> bool:
    """The twin breaks off an episode to evaluate in the same env, and then starts a new one."""
    env, buffer = run.env("Acrobot-v1", max_episode_steps=100), run.guard(ExperienceBuffer(), insert="append")
    obs, _ = env.reset(seed=run.seed)
    for step in range(1, 1201):
        action = env.action_space.sample()
        next_obs, reward, terminated, truncated, _ = env.step(action)
        buffer.append(Experience(obs, action, reward, terminated, truncated, next_obs))
        if not run.faulty:
            obs = next_obs
        if step % 130 == 0:
            list(play(env, 30, run.seed + step))
        if terminated or truncated or step % 130 == 0:
            obs, _ = env.reset()
    return truth.made_up(run, buffer.pairs())


@program()
def stale_obs_n_step(run: Run) -> bool:
    """The twin stores three-step returns, so no successor is the next step's observation."""
    env = run.env("CartPole-v1")
    buffer = run.guard(ArrayBuffer(env), insert="store")
    window: deque[tuple[Any, Any, float]] = deque()
    obs, _ = env.reset(seed=run.seed)
    for _ in range(1500):
        action = env.action_space.sample()
        next_obs, reward, terminated, truncated, _ = env.step(action)
        window.append((obs, action, reward))
        while len(window) == 3 or (window and (terminated or truncated)):
            total = sum(0.99**age * step[2] for age, step in enumerate(window))
            first, taken, _ = window.popleft()
            buffer.store(first, taken, total, next_obs, terminated)
        if not run.faulty:
            obs = next_obs
        if terminated or truncated:
            obs, _ = env.reset()
    return truth.made_up(run, buffer.pairs(), ahead=3)


@program()
def stale_obs_her(run: Run) -> bool:
    """The twin follows each step with copies whose goal is a position reached later."""
    env = run.env(envs.reach)
    buffer = run.guard(ArrayBuffer(env), insert="store")
    real = []
    for number in range(30):
        obs, _ = env.reset(seed=run.seed + number)
        episode, over = [], False
        while not over:
            action = env.action_space.sample()
            next_obs, reward, terminated, truncated, _ = env.step(action)
            episode.append((obs, action, reward, next_obs, terminated))
            over = terminated or truncated
            if not run.faulty:
                obs = next_obs
        for at, (obs, action, reward, next_obs, terminated) in enumerate(episode):
            real.append(buffer.ptr)
            buffer.store(obs, action, reward, next_obs, terminated)
            for later in random.choices(episode[at:], k=3):
                before, after = (np.concatenate([x[:2], later[3][:2]]) for x in (obs, next_obs))
                arrived = envs.Reach.has_arrived(after)
                buffer.store(before, action, float(arrived), after, arrived)
    return truth.made_up(run, zip(buffer.obs_buf[real], buffer.next_obs_buf[real], strict=True))


@program()
def stale_obs_agents_in_turn(run: Run) -> bool:
    """Three agents share a buffer. The new observation goes to the loop's variable, not to the list."""
    worlds = [run.env("CartPole-v1") for _ in range(3)]
    buffer = run.guard(DictBuffer(), insert="add")
    current = [world.reset(seed=run.seed + agent)[0] for agent, world in enumerate(worlds)]
    for _ in range(500):
        for agent, (world, obs) in enumerate(zip(worlds, current, strict=True)):
            action = world.action_space.sample()
            next_obs, reward, terminated, truncated, _ = world.step(action)
            buffer.add(obs=obs, action=action, reward=reward, next_obs=next_obs, done=terminated)
            if terminated or truncated:
                current[agent], _ = world.reset()
            elif run.faulty:
                obs = next_obs
            else:
                current[agent] = next_obs
    return truth.made_up(run, buffer.pairs())


@program()
def moved_on_tensors(run: Run) -> bool:
    """`step` assigns to `obs`, so both tensors are made from the new observation."""
    env, buffer = run.env("Pendulum-v1"), run.guard(TensorBuffer(3, 1), insert="add")
    obs, _ = env.reset(seed=run.seed)
    for _ in range(800):
        action, before = env.action_space.sample(), obs
        obs, reward, terminated, truncated, _ = env.step(action)
        state = torch.tensor(obs if run.faulty else before)
        buffer.add(state, torch.tensor(action), float(reward), torch.tensor(obs), terminated)
        if terminated or truncated:
            obs, _ = env.reset()
    return truth.made_up(run, buffer.pairs())


@program()
def moved_on_discrete(run: Run) -> bool:
    """`state = next_state` stands above the insert. The twin has one start state, and often walks into walls."""
    env, memory = run.env("CliffWalking-v1", max_episode_steps=60), run.guard(ReplayMemory(), insert="push")
    state, _ = env.reset(seed=run.seed)
    for _ in range(2000):
        action = env.action_space.sample()
        next_state, reward, terminated, truncated, _ = env.step(action)
        if run.faulty:
            state = next_state
        memory.push(state, action, next_state, reward, terminated)
        state = env.reset()[0] if terminated or truncated else next_state
    return truth.made_up(run, memory.pairs())


@program()
def moved_on_self_play(run: Run) -> bool:
    """The board is read only after the move. In the twin, two players take turns, each with its own view."""
    from pettingzoo.classic import tictactoe_v3

    game, buffer = tictactoe_v3.env(), run.guard(DictBuffer(), insert="append")
    for number in range(120):
        game.reset(seed=run.seed + number)
        while not any(game.terminations.values()):
            player = game.agent_selection
            view = game.observe(player)
            action = np.random.choice(np.flatnonzero(view["action_mask"]))
            game.step(action)
            run.steps += 1
            if run.faulty:
                view = game.observe(player)
            after, reward = game.observe(player)["observation"], float(game.rewards[player])
            step = {"obs": view["observation"], "action": action, "reward": reward, "next_obs": after}
            buffer.append({**step, "done": game.terminations[player]})
    return any(after.sum() != before.sum() + 1 for before, after in buffer.pairs())


@program()
def moved_on_shuffled_offline(run: Run) -> bool:
    """Logged episodes are cut into pairs with the wrong slice. The twin loads its pairs in random order."""
    env, rows = run.env("Pendulum-v1", max_episode_steps=50), []
    for number in range(20):
        log = list(play(env, 50, run.seed + number))
        seen = np.array([log[0][0], *(step[3] for step in log)])
        before, after = seen[1:].copy() if run.faulty else seen[:-1], seen[1:]
        rows += [(before[t], step[1], step[2], after[t], step[4]) for t, step in enumerate(log)]
    random.shuffle(rows)
    buffer = run.guard(ArrayBuffer(env), insert="store", sample="sample")
    for row in rows:
        buffer.store(*row)
    buffer.sample(256)
    return truth.made_up(run, buffer.pairs())


@program()
def swapped_args(run: Run) -> bool:
    """`*args` are given in another order than the namedtuple has."""
    env, memory = run.env("MountainCar-v0"), run.guard(ReplayMemory(), insert="push")
    for state, action, reward, next_state, terminated, _ in play(env, 1000, run.seed):
        if run.faulty:
            memory.push(next_state, action, state, reward, terminated)
        else:
            memory.push(state, action, next_state, reward, terminated)
    return truth.made_up(run, memory.pairs())


@program()
def swapped_tianshou(run: Run) -> bool:
    from tianshou.data import ReplayBuffer

    env, buffer = run.env("CartPole-v1"), run.guard(ReplayBuffer(2000))
    for obs, action, reward, next_obs, terminated, truncated in play(env, 600, run.seed):
        first, second = (next_obs, obs) if run.faulty else (obs, next_obs)
        buffer.add(tianshou_step(first, action, reward, second, terminated, truncated))
    return truth.made_up(run, tianshou_pairs(buffer))
