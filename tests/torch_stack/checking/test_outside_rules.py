"""A rule from outside gets NumPy arrays, wherever the steps were."""

import numpy as np
import pytest
import torch

from specguard import guard, stats
from specguard.extend import Rule, register
from tests.support.devices import on_each_device


@on_each_device
@pytest.mark.parametrize("values", [True, "deferred"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_steps_on_an_accelerator_reach_it_on_the_host(place, values, dtype):
    shown = []

    @register
    class Spy(Rule):
        name, needs, problem = "lab.spy", ("action",), ""

        def check(self, steps):
            shown.append(steps["action"])

    actions = torch.rand(150, 4, 2, generator=torch.Generator().manual_seed(0)).to(dtype)
    buffer = guard(list, insert={"append": 4}, values=values)()
    for action in actions:
        buffer.append({"action": place(action.clone()), "reward": place(torch.ones(4))})
    assert "lab.spy" in stats(buffer).coverage.rules and type(shown[-1]) is np.ndarray
    np.testing.assert_array_equal(shown[-1], actions[: len(shown[-1])].float().numpy())
