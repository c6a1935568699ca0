"""An agent's Q-values turn to NaN. Which layer made it?

Here it is a layer that divides by its input's spread, which is zero for a blank observation. Needs torch.
"""

import torch
from torch import nn

import specguard


class Standardise(nn.Module):
    def forward(self, x):
        return (x - x.mean(-1, keepdim=True)) / x.std(-1, keepdim=True)  # the bug: no epsilon


class QNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(8, 32, bias=False), nn.ReLU(), Standardise(), nn.Linear(32, 32))
        self.head = nn.Linear(32, 4)

    def forward(self, obs):
        return self.head(self.body(obs))


def main():
    torch.manual_seed(0)
    network, obs = QNetwork(), torch.randn(16, 8)
    obs[11] = 0

    print("== Without specguard")
    q_values = network(obs)
    print(f"The loss is {q_values.square().mean().item()}, with no error and no hint of the layer.")

    print("\n== specguard.check names the field and the index")
    spec = specguard.Spec({"obs": "float32[8]", "q_values": "float32[4]"})
    print(specguard.check({"obs": obs, "q_values": q_values.detach()}, spec, leading=("batch",)))

    print("\n== specguard.watch names the layer")
    try:
        with specguard.watch(network):
            network(obs)
    except specguard.ValidationError as error:
        print(f"ValidationError: {error}")


if __name__ == "__main__":
    main()
