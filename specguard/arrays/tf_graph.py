"""Running a Python check inside a TensorFlow graph. Safe to import without TensorFlow."""

from __future__ import annotations

import atexit
import functools
import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar

from specguard.arrays.containers import leaves, map_leaves

IN_GRAPH = "values in a TensorFlow graph"
UNDER_XLA = "values under XLA"
_F = TypeVar("_F", bound=Callable[..., Any])


def unconverted(function: _F) -> _F:
    """Keep autograph from rewriting `function` and what it calls."""
    function.autograph_info__ = None  # type: ignore[attr-defined]
    return function


def tracing() -> bool:
    tf = sys.modules.get("tensorflow")
    return tf is not None and hasattr(tf, "executing_eagerly") and not tf.executing_eagerly()


def under_xla() -> bool:
    import tensorflow as tf

    return tf.__internal__.get_enclosing_xla_context() is not None


def is_symbolic(record: Any) -> bool:
    """Whether a graph is being built, and the record holds tensors of it."""
    if not tracing():
        return False
    import tensorflow as tf

    return any(isinstance(leaf, tf.Tensor | tf.Variable) for _, leaf in leaves(record))


def converted(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` as autograph would have called it, had no unconverted code stood in between."""
    import tensorflow as tf

    autograph = tf.__internal__.autograph
    return autograph.tf_convert(function, autograph.control_status_ctx(), convert_by_default=False)


def gate(record: Any, judge: Callable[[Any], bool]) -> Any:
    """A bool tensor: `judge` of the record's values, as NumPy arrays, each time that the graph runs.

    An error raised by `judge` stops the run, and with it every op that depends on the result.
    """
    import tensorflow as tf

    tensors: list[Any] = []

    def take(_: Any, leaf: Any) -> Any:
        if not isinstance(leaf, tf.Tensor | tf.Variable):
            return leaf
        tensors.append(tf.convert_to_tensor(leaf))
        return _Slot(len(tensors) - 1)

    template = map_leaves(record, take)

    def run(*arrays: Any) -> bool:
        return judge(map_leaves(template, lambda _, x: arrays[x.index] if isinstance(x, _Slot) else x))

    def call() -> Any:
        return tf.ensure_shape(tf.numpy_function(run, tensors, tf.bool, name="specguard"), ())

    # A prefetching dataset runs on after the program has ended, and entering Python then hangs the process.
    in_dataset = getattr(tf.compat.v1.get_default_graph(), "name", "").startswith("Dataset_")
    if not (in_dataset and tf.compat.v1.executing_eagerly_outside_functions()):
        return call()
    alive = tf.raw_ops.ReadVariableOp(resource=_alive(), dtype=tf.bool)
    return tf.cond(alive, call, lambda: tf.constant(True))


@functools.cache
def _alive() -> Any:
    """The handle of a flag that turns false when Python exits."""
    import tensorflow as tf

    with tf.init_scope(), tf.device("CPU:0"):
        # Not a tf.Variable, which tf.function and distribution strategies would treat as the user's.
        handle = tf.raw_ops.VarHandleOp(dtype=tf.bool, shape=[], shared_name="specguard_alive")
        tf.raw_ops.AssignVariableOp(resource=handle, value=True)

    @atexit.register
    def turn_off() -> None:
        tf.raw_ops.AssignVariableOp(resource=handle, value=False)
        time.sleep(0.25)  # for the checks that have already begun

    return handle


def after(verdict: Any, record: Any) -> Any:
    """The record, with tensors that cannot be used before `verdict` is known."""
    import tensorflow as tf

    with tf.control_dependencies([verdict]):
        return map_leaves(
            record, lambda _, x: tf.identity(x) if isinstance(x, tf.Tensor | tf.Variable) else x
        )


def when(verdict: Any, write: Callable[[], Any], may_fail: bool) -> Any:
    """Build `write` so that it runs after `verdict`; and, if that `may_fail` without raising, only on true."""
    import tensorflow as tf

    def written() -> None:
        write()

    if may_fail:
        return tf.cond(verdict, written, lambda: None)
    with tf.control_dependencies([verdict]):
        return write()


class _Slot:
    def __init__(self, index: int) -> None:
        self.index = index
