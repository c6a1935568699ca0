"""What TF-Agents' buffers share, and the uniform ones: TFUniform, PyUniform and PyHashed."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

from specguard.arrays import containers, tf_graph
from specguard.guarding import Interceptor, Port, intercepts
from specguard.libraries.tf_agents import declared

ROWS = Port(("rows",), ordered=False, fixed=True)
_AS_DATASET = (
    "sample_batch_size",
    "num_steps",
    "num_parallel_calls",
    "sequence_preprocess_fn",
    "single_deterministic_pass",
)


class Buffer(Interceptor):
    """What all of TF-Agents' buffers share."""

    def setup(self, buffer: Any) -> None:
        import tensorflow as tf

        self.guard.refuse_drop("a dropped step would leave a gap in the sequences that it samples")
        self.guard.declare(declared.of_data_spec(buffer.data_spec), "the data_spec")
        self._ranks = [len(spec.shape) for spec in tf.nest.flatten(buffer.data_spec)]

    def _checked(self, result: Any, rank: int) -> Any:
        """A sample, which some methods give bare and others as (data, info)."""
        import tensorflow as tf

        if len(tf.nest.flatten(result)) > len(self._ranks):
            data, *info = result
            return tf.nest.pack_sequence_as(result, tf.nest.flatten([self._checked(data, rank), *info]))
        return self.guard.sample(result, self._port(result, rank))

    def _port(self, data: Any, rank: int) -> Port:
        """`rank` is the number of leading axes, for data whose own is not known yet."""
        import tensorflow as tf

        # The leading axes are the library's own doing, and vary by method and buffer: count them.
        shape = tf.TensorShape(tf.nest.flatten(data)[0].shape)
        rank = rank if shape.rank is None else max(shape.rank - self._ranks[0], 0)
        return Port(("batch", "time", "rows")[:rank])

    def _checked_steps(self, steps: Any, rank: int) -> Any:
        """One sample whose steps come as a sequence."""
        if tf_graph.tracing():  # each step has a check of its own in the graph
            return type(steps)(self._checked(step, rank) for step in steps)
        return type(steps)(self.guard.sample_steps(steps, self._port(steps[0], rank)))

    @intercepts
    def get_next(
        self,
        buffer: Any,
        call: Any,
        sample_batch_size: Any = None,
        num_steps: Any = None,
        time_stacked: Any = True,
    ) -> Any:
        result = call(sample_batch_size, num_steps, time_stacked)
        if self._is_empty(buffer):
            return result
        rank = sample_batch_size is not None
        if num_steps is None or time_stacked:
            return self._checked(result, rank + (num_steps is not None))
        return self._unstacked(result, rank)

    def _unstacked(self, result: Any, rank: int) -> Any:
        steps, info = result
        return self._checked_steps(steps, rank), info

    def _is_empty(self, buffer: Any) -> bool:
        return False

    @intercepts
    def as_dataset(self, buffer: Any, call: Any, *args: Any, **kwargs: Any) -> Any:
        # The signature differs by class, and gin may fill in what the call leaves out.
        parameters = inspect.signature(call).parameters
        names = _AS_DATASET if any(p.kind is p.VAR_POSITIONAL for p in parameters.values()) else parameters
        given = {**dict(zip(names, args, strict=False)), **kwargs}
        preprocess = given.get("sequence_preprocess_fn")
        if preprocess is not None:  # what it returns is the user's own, so check what it is given

            @tf_graph.unconverted
            def checked_first(data: Any) -> Any:
                return tf_graph.converted(preprocess)(self._checked(data, 1))

            return call(**{**given, "sequence_preprocess_fn": checked_first})
        dataset = call(*args, **kwargs)
        rank = sum(given.get(name) is not None for name in ("sample_batch_size", "num_steps"))
        spread = type(dataset.element_spec) is tuple  # tf.data passes a plain tuple as several arguments
        return dataset.map(
            tf_graph.unconverted(lambda *parts: self._checked(parts if spread else parts[0], rank))
        )

    @intercepts
    def clear(self, buffer: Any, call: Any, *args: Any, **kwargs: Any) -> Any:
        self.guard.forget()
        return call(*args, **kwargs)


class TFUniform(Buffer):
    targets = ("tf_agents.TFUniformReplayBuffer",)

    def setup(self, buffer: Any) -> None:
        super().setup(buffer)
        self._batch = Port((int(buffer._batch_size),))

    @intercepts
    def add_batch(self, buffer: Any, call: Any, items: Any) -> Any:
        return self.guard.insert(items, self._batch, call)

    @intercepts
    def gather_all(self, buffer: Any, call: Any) -> Any:
        return self._checked(call(), 2)

    def contents(self, buffer: Any) -> Iterator[tuple[Any, Port]]:
        yield buffer._gather_all(), Port(("env", "rows"))


class PyUniform(Buffer):
    targets = ("tf_agents.PyUniformReplayBuffer",)

    def setup(self, buffer: Any) -> None:
        super().setup(buffer)
        if hasattr(buffer, "_frame_buffer"):  # PyHashed keeps views of the caller's frames
            self.guard.may_keep_references(buffer, {("observation",)})

    @intercepts
    def add_batch(self, buffer: Any, call: Any, items: Any) -> Any:
        return self.guard.insert(items, Port((1,)), call)

    def _is_empty(self, buffer: Any) -> bool:
        return bool(buffer.size == 0)  # it then samples uninitialised memory, for its shapes

    def _unstacked(self, result: Any, rank: int) -> Any:
        return self._checked_steps(result, rank)

    @intercepts
    def gather_all(self, buffer: Any, call: Any) -> Any:
        result = call()
        self.guard.sample(
            containers.map_leaves(result, lambda _, x: x[0, : buffer.size]), ROWS
        )  # the rest is unfilled
        return result

    def contents(self, buffer: Any) -> Iterator[tuple[Any, Port]]:
        for row in range(buffer.size):
            yield buffer._decode(buffer._storage.get(row)), Port()
