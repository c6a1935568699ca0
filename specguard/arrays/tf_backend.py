"""TensorFlow tensors and variables. Imported only once one has been seen."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from numpy.typing import NDArray

from specguard.arrays import tf_graph
from specguard.arrays.base import Array, Backend, Shape
from specguard.arrays.callbacks import Judge, Run, Tracing
from specguard.arrays.numpy_backend import NUMPY
from specguard.arrays.tf_graph import IN_GRAPH, UNDER_XLA, under_xla


class GraphTracing(Tracing):
    """A graph calls the check on every run, since only then are all of its shapes known."""

    def calls_back(self) -> bool:
        return not under_xla()

    def gate(self, record: Any, judge: Judge, suspect: Callable[[], Any], decides: bool = False) -> Any:
        return tf_graph.gate(record, lambda values: judge(values, Run()))

    def after(self, verdict: Any, record: Any) -> Any:
        return tf_graph.after(verdict, record)

    def when(self, verdict: Any, write: Callable[[], Any], dropped: Callable[[], Any] | None) -> Any:
        return tf_graph.when(verdict, write, may_fail=dropped is not None)


class TensorFlow(Backend):
    name = "TensorFlow"

    def describe(self, x: Any) -> Array:
        shape = None if x.shape.rank is None else tuple(x.shape.as_list())
        eager = tf.executing_eagerly() if isinstance(x, tf.Variable) else hasattr(x, "_numpy")
        if not eager:
            hidden = UNDER_XLA if under_xla() else IN_GRAPH
            return Array(x, self, x.dtype.base_dtype.name, shape, "any", hidden=hidden)
        kind, _, index = x.device.rpartition("device:")[2].lower().partition(":")
        device = "cpu" if kind in ("cpu", "") else f"{'cuda' if kind == 'gpu' else kind}:{index}"
        return Array(x, self, x.dtype.base_dtype.name, shape, device)

    def to_numpy(self, x: Any) -> NDArray[Any]:
        return NUMPY.to_numpy(x.numpy())

    def tracing(self, x: Any) -> Tracing | None:
        return TRACING if tf_graph.tracing() else None

    def reshape(self, x: Any, shape: Shape) -> Any:
        # Sizes that the graph does not know keep their order.
        unknown = (tf.shape(x)[axis] for axis, size in enumerate(x.shape) if size is None)
        return tf.reshape(x, [next(unknown) if size is None else size for size in shape])

    def permute(self, x: Any, axes: tuple[int, ...]) -> Any:
        return tf.transpose(x, axes)

    def cast(self, x: Any, dtype: str) -> Any:
        return tf.cast(x, dtype)

    def clip(self, x: Any, low: NDArray[Any], high: NDArray[Any]) -> Any:
        low, high = (tf.constant(bound.astype(x.dtype.as_numpy_dtype)) for bound in (low, high))
        return tf.minimum(tf.maximum(x, low), high)

    def copy(self, x: Any) -> Any:
        return tf.identity(x) if isinstance(x, tf.Variable) else x

    def move(self, x: Any, device: str) -> Any:
        with tf.device(device.upper().replace("CUDA", "GPU")):
            return tf.identity(x)


BACKEND, TRACING = TensorFlow(), GraphTracing()
