"""What TF-Agents' buffers share, and the uniform ones: TFUniform, PyUniform and PyHashed."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any, ClassVar

from specguard.arrays import containers, tf_graph
from specguard.checking import Layout, Order
from specguard.guarding import Call, Interceptor, intercepts
from specguard.guarding.guard import NO_ADAPTERS
from specguard.libraries.tf_agents import declared
from specguard.sources import rings

ROWS = Layout(("rows",))
_AS_DATASET = (
    "sample_batch_size",
    "num_steps",
    "num_parallel_calls",
    "sequence_preprocess_fn",
    "single_deterministic_pass",
)


class Buffer(Interceptor):
    """What all of TF-Agents' buffers share."""

    attributes: ClassVar[tuple[str, ...]] = ("data_spec",)
    empties = ("clear",)
    _converts = True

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
        return self.guard.sample(result, self._layout(result, rank))

    def _layout(self, data: Any, rank: int) -> Layout:
        """`rank` is the number of leading axes, for data whose own is not known yet."""
        import tensorflow as tf

        # The leading axes are the library's own doing, and vary by method and buffer: count them.
        shape = tf.TensorShape(tf.nest.flatten(data)[0].shape)
        rank = rank if shape.rank is None else max(shape.rank - self._ranks[0], 0)
        return Layout(("batch", "time", "rows")[:rank])

    def _checked_steps(self, steps: Any, rank: int) -> Any:
        """One sample whose steps come as a sequence."""
        if tf_graph.tracing():  # each step has a check of its own in the graph
            return type(steps)(self._checked(step, rank) for step in steps)
        return type(steps)(self.guard.sample_steps(list(steps), self._layout(steps[0], rank)))

    @intercepts
    def get_next(
        self,
        buffer: Any,
        call: Call,
        sample_batch_size: Any = None,
        num_steps: Any = None,
        time_stacked: Any = True,
    ) -> Any:
        was_empty, result = self._is_empty(buffer), call()
        if was_empty or self._is_empty(buffer):  # another thread may fill or clear it meanwhile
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
    def as_dataset(self, buffer: Any, call: Call) -> Any:
        # The signature differs by class, and gin may fill in what the call leaves out.
        parameters = inspect.signature(call.func).parameters
        names = _AS_DATASET if any(p.kind is p.VAR_POSITIONAL for p in parameters.values()) else parameters
        given = {**dict(zip(names, call.args, strict=False)), **call.keywords}
        preprocess = given.get("sequence_preprocess_fn")
        if preprocess is not None:  # what it returns is the user's own, so check what it is given

            @tf_graph.unconverted
            def checked_first(data: Any) -> Any:
                return tf_graph.converted(preprocess)(self._checked(data, 1))

            return call.func(**{**given, "sequence_preprocess_fn": checked_first})
        dataset = call()
        rank = sum(given.get(name) is not None for name in ("sample_batch_size", "num_steps"))
        spread = type(dataset.element_spec) is tuple  # tf.data passes a plain tuple as several arguments
        checked = dataset.map(
            tf_graph.unconverted(lambda *parts: self._checked(parts if spread else parts[0], rank))
        )
        return self._unless_empty(buffer, checked, dataset)

    def _unless_empty(self, buffer: Any, checked: Any, bare: Any) -> Any:
        return checked

    def _add(self, call: Call, items: Any, layout: Layout) -> Any:
        self.expect(call, layout, lambda buffer, call, items: items)
        return self._add_converted(call, items, layout)

    def _add_converted(self, call: Call, items: Any, layout: Layout) -> Any:
        """For a method that converts NumPy arrays to the dtypes of the data_spec."""
        record, settings = items, self.guard.settings
        if self._converts and settings.spec is None and "cast" not in settings.adapt:
            assert self.guard.spec is not None
            record = declared.converted_exactly(items, self.guard.spec.root)
        return self.guard.insert(
            record, layout, lambda new: call() if new is record else call.using(items=new)
        )


def _has_written(buffer: Any) -> bool:
    import tensorflow as tf

    # In a `tf.compat.v1` graph the variable cannot be read, and a checkpoint may have been restored.
    return not tf.executing_eagerly() or bool(buffer._last_id.numpy() >= 0)


class TFUniform(Buffer):
    attributes = ("data_spec", "_batch_size", "_gather_all")

    def setup(self, buffer: Any) -> None:
        super().setup(buffer)
        self.watch_samples(buffer, _has_written)
        self._batch = Layout((int(buffer._batch_size),), order=Order.LIVE)

    @intercepts
    def add_batch(self, buffer: Any, call: Call, items: Any) -> Any:
        return self._add(call, items, self._batch)

    @intercepts
    def gather_all(self, buffer: Any, call: Call) -> Any:
        return self._checked(call(), 2)

    def contents(self, buffer: Any) -> Iterator[tuple[Any, Layout]]:
        yield buffer._gather_all(), Layout(("env", "time"), order=Order.STORED)


class PyUniform(Buffer):
    attributes = ("data_spec", "size", "_decode", "_storage", "_np_state")

    def setup(self, buffer: Any) -> None:
        super().setup(buffer)
        self.watch_samples(buffer, lambda own: own.size)
        if hasattr(buffer, "_frame_buffer"):  # PyHashed keeps views of the caller's frames
            self.guard.may_keep_references(buffer)
            self._converts = False

    @intercepts
    def add_batch(self, buffer: Any, call: Call, items: Any) -> Any:
        return self._add(call, items, Layout((1,), order=Order.LIVE))

    def _is_empty(self, buffer: Any) -> bool:
        return bool(buffer.size == 0)  # it then samples uninitialised memory, for its shapes

    def _unless_empty(self, buffer: Any, checked: Any, bare: Any) -> Any:
        """Each element comes from `bare` if the buffer is empty when it is asked for."""
        import tensorflow as tf

        if checked.element_spec != bare.element_spec:  # adapted, so the two cannot be mixed
            return checked
        choices = tf.data.Dataset.from_generator(
            lambda: iter(lambda: int(self._is_empty(buffer)), None),
            output_signature=tf.TensorSpec((), tf.int64),
        )
        return tf.data.Dataset.choose_from_datasets([checked, bare], choices)

    def _unstacked(self, result: Any, rank: int) -> Any:
        return self._checked_steps(result, rank)

    @intercepts
    def gather_all(self, buffer: Any, call: Call) -> Any:
        result = call()
        self.guard.sample(containers.map_leaves(result, lambda _, x: x[0, : buffer.size]), ROWS, NO_ADAPTERS)
        return result

    def contents(self, buffer: Any) -> Iterator[tuple[Any, Layout]]:
        for run in rings.ring(int(buffer.size), int(buffer._np_state.cur_id)):
            for row in range(run.start, run.stop):
                yield buffer._decode(buffer._storage.get(row)), Layout(order=Order.STORED)
