"""An env that writes its observation in place makes rsl_rl store action t with observation t+1. Needs rsl_rl."""

import warnings

import torch
from rsl_rl.storage import RolloutStorage
from tensordict import TensorDict

import specguard

ENVS, STEPS = 256, 24


class Env:
    def __init__(self, copies):
        self.obs_buf, self.copies = torch.randn(ENVS, 3), copies

    def get_observations(self):
        # The slip: without the copy, the next step changes the tensor that the policy has acted on.
        return TensorDict(policy=self.obs_buf.clone() if self.copies else self.obs_buf, batch_size=[ENVS])

    def step(self, actions):
        self.obs_buf += 0.5 * actions
        return self.get_observations(), -self.obs_buf.norm(dim=1), torch.zeros(ENVS, dtype=torch.long)


def policy(obs):
    return torch.distributions.Normal(-0.5 * obs["policy"], 0.3)


def collect(env, wrap=lambda storage: storage):
    """One rollout, as rsl_rl's PPO collects it. Returns how far PPO's ratio is from 1 before any learning."""
    obs, transition = env.get_observations(), RolloutStorage.Transition()
    storage = wrap(RolloutStorage("rl", ENVS, STEPS, obs, [3]))
    for _ in range(STEPS):
        distribution = policy(obs)
        transition.observations, transition.actions = obs, distribution.sample()
        transition.actions_log_prob = distribution.log_prob(transition.actions).sum(1)
        transition.distribution_params = distribution.mean, distribution.stddev
        transition.values = torch.zeros(ENVS, 1)
        obs, transition.rewards, transition.dones = env.step(transition.actions)
        storage.add_transition(transition)
        transition.clear()
    batch = next(storage.mini_batch_generator(1))
    log_prob = policy(batch.observations).log_prob(batch.actions).sum(1, keepdim=True)
    return ((log_prob - batch.old_actions_log_prob).exp() - 1).abs().mean()


def main():
    torch.manual_seed(0)
    print("\n== Unguarded ==")
    error = collect(Env(copies=False))
    print(f"No error. But before any learning, PPO's ratio is off by {error:.0%} on average.")

    print("\n== Guarded ==")
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        collect(Env(copies=False), specguard.guard)
    for warning in heard:
        print(f"{warning.category.__name__}: {warning.message}")

    print("\n== Guarded, with the fix ==")
    print(f"No warning, and the ratio is off by {collect(Env(copies=True), specguard.guard):.0%}.")


if __name__ == "__main__":
    main()
