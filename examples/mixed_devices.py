"""One tensor of an RLlib batch stays on the CPU, and the error comes from deep inside the network.

It uses CUDA where there is one. Elsewhere torch's meta device, which has shapes and no values, stands in for
the GPU. Needs torch, Gymnasium and RLlib; it starts no Ray cluster.
"""

import gymnasium
import numpy as np
import torch
from ray.rllib.policy.sample_batch import SampleBatch

import specguard

DEVICE = "cuda" if torch.cuda.is_available() else "meta"
SPACE = gymnasium.spaces.MultiBinary(24, seed=0)
SPEC = specguard.Spec({"obs": specguard.as_spec(SPACE), "actions": "int64", "advantages": "float32"})


class Policy(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = torch.nn.Sequential(torch.nn.Linear(24, 64), torch.nn.Tanh())
        self.logits = torch.nn.Linear(64, 4)

    def forward(self, obs):
        return self.logits(self.encoder(obs.float()))


def training_batch(size=32):
    batch = SampleBatch(
        obs=np.stack([SPACE.sample() for _ in range(size)]),
        actions=np.zeros(size, np.int64),
        advantages=np.ones(size, np.float32),
    )
    for key, column in batch.items():
        tensor = torch.from_numpy(column)
        batch[key] = tensor if tensor.dtype == torch.int8 else tensor.to(DEVICE)  # the bug: int8 is not moved
    return batch


def main():
    policy, batch = Policy().to(DEVICE), training_batch()

    print(f"== Without specguard, on {DEVICE}")
    try:
        policy(batch["obs"])
    except RuntimeError as error:
        print(f"RuntimeError: {error}")

    print("\n== specguard.check names the field")
    print(specguard.check(batch, SPEC, leading=("batch",)))

    print("\n== specguard.watch names the layer")
    try:
        with specguard.watch(policy):
            policy(batch["obs"])
    except specguard.ValidationError as error:
        print(f"ValidationError: {error}")


if __name__ == "__main__":
    main()
