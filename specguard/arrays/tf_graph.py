"""Running a Python check inside a TensorFlow graph. Safe to import without TensorFlow."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeVar

from specguard.arrays.containers import map_leaves
from specguard.report import Report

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


def defers(report: Report) -> bool:
    """Whether the report leaves something to be checked when the graph runs, and Python can run there."""
    return tracing() and not under_xla() and bool(report.unchecked)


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

    return tf.ensure_shape(tf.numpy_function(run, tensors, tf.bool, name="specguard"), ())


def after(verdict: Any, record: Any) -> Any:
    """The record, with tensors that cannot be used before `verdict` is known."""
    import tensorflow as tf

    with tf.control_dependencies([verdict]):
        return map_leaves(
            record, lambda _, x: tf.identity(x) if isinstance(x, tf.Tensor | tf.Variable) else x
        )


class _Slot:
    def __init__(self, index: int) -> None:
        self.index = index
