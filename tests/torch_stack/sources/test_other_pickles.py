import collections
import pickle

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.support.commands import Checked


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_jax_arrays_are_read_as_columns_and_in_steps(tmp_path, protocol, dtype):
    obs, source = jnp.zeros((5, 3), dtype).at[3, 1].set(jnp.nan), tmp_path / "memory.pkl"
    for memory in ({"obs": obs, "key": jax.random.key(0)}, [{"obs": row} for row in obs]):
        source.write_bytes(pickle.dumps(memory, protocol))
        result = Checked(tmp_path, f"fields: {{obs: '{dtype}[3]'}}", source)
        assert [(*key, v["first"]) for key, v in result.faults.items()] == [
            ("non_finite", "obs", [{"row": 3}])
        ]


def test_classes_that_cloudpickle_saves_by_value_are_read_as_their_data(tmp_path):
    step = collections.namedtuple("Step", "obs action")

    class Memory:
        def __init__(self):
            self.steps = [step(np.zeros(3), 1)] * 4

    (tmp_path / "memory.pkl").write_bytes(cloudpickle.dumps(Memory()))
    assert (
        Checked(tmp_path, "fields: {obs: 'float64[3]', action: int64}", tmp_path / "memory.pkl").outcome == 4
    )
