import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from specguard import ValidationError, checked


@checked(x="float32[n, 2]", returns="float32[n]")
def total(x, keepdims=False):
    return x.sum(1, keepdims=keepdims)


def test_gradients_flow_through_a_checked_function():
    x = torch.ones(3, 2, requires_grad=True)
    total(x).sum().backward()
    assert x.grad.eq(1).all()


def test_arguments_share_a_device_but_the_result_may_move():
    move = checked(x="float32[n]", y="float32[n]", returns="float32[n]")(lambda x, y: x.to("meta"))
    assert move(torch.ones(2), torch.ones(2)).is_meta
    with pytest.raises(ValidationError, match=r"y +expected meta +got cpu"):
        move(torch.ones(2, device="meta"), torch.ones(2))


def test_under_jit_shapes_are_checked_while_tracing():
    jitted = jax.jit(total, static_argnames="keepdims")
    assert jitted(jnp.ones((3, 2))).shape == (3,)
    with pytest.raises(ValidationError, match="broadcast"):
        jitted(jnp.ones((3, 2)), keepdims=True)


def test_values_that_cannot_be_read_are_reported_as_not_checked(caplog):
    total(torch.ones(3, 2, device="meta"))
    assert "not checked for total()" in caplog.text


def test_a_checked_function_can_be_compiled_by_torch():
    compiled = torch.compile(lambda x, keepdims: total(x * 2, keepdims), backend="eager")
    assert compiled(torch.ones(3, 2), False).tolist() == [4, 4, 4]
    with pytest.raises(ValidationError, match="broadcast"):
        compiled(torch.ones(3, 2), True)


def test_a_space_is_taken_as_a_spec():
    act = checked(action=gymnasium.spaces.Discrete(3))(lambda action: action)
    assert act(np.int64(2)) == 2
    with pytest.raises(ValidationError, match="bounds"):
        act(3)
