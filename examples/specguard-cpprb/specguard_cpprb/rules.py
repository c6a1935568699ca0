"""A rule of our own. It runs on the steps of any buffer or dataset, not only on cpprb's."""

import numpy as np

from specguard.extend import Rule

#: It takes this many episodes of this many steps on average to rule out chance.
EPISODES, LENGTH = 4, 8


class RunningReturn(Rule):
    name = "example.running_return"
    needs = ("reward",)
    across_steps = True
    min_steps = EPISODES * LENGTH
    problem = "the return so far in place of the reward"
    hint = (
        "The learner adds up rewards by itself, and so counts each of them many times.\n"
        "Fix: store the reward that env.step() gave, and not the episode's total.\n"
        "A task whose reward truly grows at every step looks the same."
    )

    def check(self, steps):
        if isinstance(steps["reward"], dict):  # one for each agent
            return
        size = np.abs(steps["reward"].astype(float)).reshape(*steps.follows.shape, -1).sum(axis=2)
        grows = size > np.roll(size, 1, axis=0)
        starts = ~steps.follows
        starts[0] = False  # nothing is known of the step before these
        episodes = np.count_nonzero(starts)
        if episodes < EPISODES or np.count_nonzero(steps.follows) < LENGTH * episodes:
            return
        if grows[steps.follows].all() and not grows[starts].any():
            actual = f"a total that grows at every step, and starts afresh in each of {episodes} episodes"
            steps.warn("reward", steps.follows, expected="the reward of one step", actual=actual)
