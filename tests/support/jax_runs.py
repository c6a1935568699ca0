"""Running JAX programs to their end, on whichever device JAX has chosen."""

import contextlib

import jax
import numpy as np
import pytest


def finished(result):
    """Wait for a program and its callbacks. On an accelerator, only then does an error or a warning arrive."""
    jax.block_until_ready(result)
    jax.effects_barrier()
    return result


@contextlib.contextmanager
def stops(match):
    """The program must fail with this text. The error's class is JAX's own, and varies."""
    with pytest.raises(Exception, match=match) as caught:
        yield caught
    # JAX would repeat the error at each later barrier, until another program with a callback has run.
    jax.jit(lambda x: jax.debug.callback(lambda _: None, x))(0)
    jax.effects_barrier()


def assert_same_bits(a, b):
    assert jax.tree.structure(a) == jax.tree.structure(b)
    for x, y in zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True):
        assert (x.dtype, x.shape, np.asarray(x).tobytes()) == (y.dtype, y.shape, np.asarray(y).tobytes())
