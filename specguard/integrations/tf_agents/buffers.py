"""TFUniform, PyUniform, PyHashed, Episodic and Reverb replay buffers."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np

from specguard.arrays import containers, tf_graph
from specguard.guarding import Guard, Integration, Port, door
from specguard.guarding.objects import guard_object
from specguard.integrations.reverb import signatures
from specguard.integrations.tf_agents import declared
from specguard.spec.editing import unbounded
from specguard.spec.field import walk

_ROWS = Port(("rows",), ordered=False, fixed=True)


class _Buffer(Integration):
    _sampled = Port()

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
        # The leading axes are the library's own doing, and vary by method and buffer: count them.
        shape = tf.TensorShape(tf.nest.flatten(result)[0].shape)
        rank = rank if shape.rank is None else max(shape.rank - self._ranks[0], 0)
        return self.guard.sample(result, self._sampled._replace(leading=("batch", "time", "rows")[:rank]))

    @door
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
        return type(steps)(self._checked(step, rank) for step in steps), info

    def _is_empty(self, buffer: Any) -> bool:
        return False

    @door
    def as_dataset(self, buffer: Any, call: Any, *args: Any, **kwargs: Any) -> Any:
        # The signature differs by class, and gin may fill in what the call leaves out.
        given = inspect.signature(call).bind(*args, **kwargs).arguments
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

    @door
    def clear(self, buffer: Any, call: Any, *args: Any, **kwargs: Any) -> Any:
        self.guard.forget()
        return call(*args, **kwargs)


class TFUniform(_Buffer):
    targets = ("tf_agents.TFUniformReplayBuffer",)

    def setup(self, buffer: Any) -> None:
        super().setup(buffer)
        self._batch = Port((int(buffer._batch_size),))

    @door
    def add_batch(self, buffer: Any, call: Any, items: Any) -> Any:
        return self.guard.insert(items, self._batch, call)

    @door
    def gather_all(self, buffer: Any, call: Any) -> Any:
        return self._checked(call(), 2)

    def contents(self, buffer: Any) -> Iterator[tuple[Any, Port]]:
        yield buffer._gather_all(), Port(("env", "rows"))


class PyUniform(_Buffer):
    targets = ("tf_agents.PyUniformReplayBuffer",)

    def setup(self, buffer: Any) -> None:
        super().setup(buffer)
        if hasattr(buffer, "_frame_buffer"):  # PyHashed keeps views of the caller's frames
            self.guard.may_keep_references(buffer, {("observation",)})

    @door
    def add_batch(self, buffer: Any, call: Any, items: Any) -> Any:
        return self.guard.insert(items, Port((1,)), call)

    def _is_empty(self, buffer: Any) -> bool:
        return bool(buffer.size == 0)  # it then samples uninitialised memory, for its shapes

    def _unstacked(self, result: Any, rank: int) -> Any:
        return type(result)(self._checked(step, rank) for step in result)

    @door
    def gather_all(self, buffer: Any, call: Any) -> Any:
        result = call()
        self.guard.sample(
            containers.map_leaves(result, lambda _, x: x[0, : buffer.size]), _ROWS
        )  # the rest is unfilled
        return result

    def contents(self, buffer: Any) -> Iterator[tuple[Any, Port]]:
        for row in range(buffer.size):
            yield buffer._decode(buffer._storage.get(row)), Port()


class Episodic(_Buffer):
    targets = ("tf_agents.EpisodicReplayBuffer",)

    @door
    def add_batch(self, buffer: Any, call: Any, items: Any, episode_ids: Any) -> Any:
        port = Port((episode_ids.shape[0] or "env",) if episode_ids.shape.rank == 1 else ("env",))
        return self.guard.insert(items, port, lambda checked: call(checked, episode_ids))

    @door
    def add_sequence(self, buffer: Any, call: Any, items: Any, episode_id: Any) -> Any:
        # Sequences of different episodes come in any order, so each is judged alone.
        return self.guard.insert(
            items, Port(("time",), alone=True), lambda checked: call(checked, episode_id)
        )

    @door
    def extend_episodes(
        self, buffer: Any, call: Any, episode_ids: Any, episode_ids_indices: Any, episodes: Any
    ) -> Any:
        rows = _rows(episodes, buffer.data_spec)
        return self.guard.insert(rows, _ROWS, lambda _: call(episode_ids, episode_ids_indices, episodes))

    @door
    def extract(self, buffer: Any, call: Any, *args: Any, **kwargs: Any) -> Any:
        episodes = call(*args, **kwargs)
        return self._after(_rows(episodes, buffer.data_spec), episodes)

    @door
    def gather_all(self, buffer: Any, call: Any) -> Any:
        result = call()
        return self._after(_flat(result, buffer.data_spec), result)

    def _unstacked(self, result: Any, rank: int) -> Any:
        return self._checked(result, 1)

    def _after(self, rows: Any, result: Any) -> Any:
        import tensorflow as tf

        checked = self.guard.sample(rows, _ROWS)
        return tf_graph.after(tf.nest.flatten(checked)[0], result) if tf_graph.tracing() else result

    def contents(self, buffer: Any) -> Iterator[tuple[Any, Port]]:
        yield _flat(buffer._gather_all()[0], buffer.data_spec), _ROWS


def _flat(data: Any, data_spec: Any) -> Any:
    """Steps as [rows, ...]: an empty buffer gives them one leading axis, and any other two."""
    import tensorflow as tf

    specs = tf.nest.flatten(data_spec)
    leaves = tf.nest.flatten(data)
    rows = tf.reduce_prod(tf.shape(leaves[0])[: tf.rank(leaves[0]) - len(specs[0].shape)])
    return tf.nest.pack_sequence_as(
        data, [tf.reshape(x, [rows, *spec.shape]) for x, spec in zip(leaves, specs, strict=True)]
    )


def _rows(episodes: Any, data_spec: Any) -> Any:
    """The steps of `Episodes`, which holds a tensor list for each field and episode, end to end."""
    import tensorflow as tf
    from tensorflow.python.ops import list_ops

    def joined(lists: Any, spec: Any) -> Any:
        def append(at: Any, rows: Any) -> Any:
            return at + 1, tf.concat(
                [rows, list_ops.tensor_list_stack(lists[at], spec.dtype, element_shape=spec.shape)], 0
            )

        start = (tf.constant(0), tf.zeros([0, *spec.shape], spec.dtype))
        shapes = (tf.TensorShape([]), tf.TensorShape([None, *spec.shape]))
        return tf.while_loop(lambda at, _: at < tf.size(lists), append, start, shapes)[1]

    flat = map(joined, tf.nest.flatten(episodes.tensor_lists), tf.nest.flatten(data_spec))
    return tf.nest.pack_sequence_as(episodes.tensor_lists, list(flat))


class Stateful(Integration):
    """It passes everything on to an episodic buffer, so that is the one to guard."""

    targets = ("tf_agents.StatefulEpisodicReplayBuffer",)
    automatic = False

    def setup(self, buffer: Any) -> None:
        guard_object(buffer._replay_buffer, self.guard.settings, self.guard)

    def contents(self, buffer: Any) -> Iterator[tuple[Any, Port]]:
        return Episodic(self.guard).contents(buffer._replay_buffer)


class Reverb(_Buffer):
    """Data enters through its two clients, which get guards that share this one's spec and counters."""

    targets = ("tf_agents.ReverbReplayBuffer",)

    def setup(self, buffer: Any) -> None:
        guard, table = self.guard, signatures.subject(buffer._table_name)
        guard.policy.subject = table
        super().setup(buffer)
        assert guard.spec is not None
        if guard.settings.spec is None and not all(
            map(_holds_zero, (field for _, field in walk(guard.spec.root)))
        ):
            self._sampled = Port(view=unbounded)  # an observer may pad episodes with zeros
        signature = buffer._table_info.signature
        if signature is not None:
            own = dataclasses.replace(guard.settings, spec=declared.of_data_spec(buffer.data_spec))
            probe = Guard(own, table)
            probe.policy.spec_name = "the data_spec"
            probe.declare(declared.of_signature(signature, table, buffer._sequence_length), "the signature")
        settings = dataclasses.replace(guard.settings, spec=guard.spec)
        for client in (buffer.py_client, buffer.tf_client):
            child = Guard(settings, table, guard.counters)
            child.use(guard.spec, guard.policy.spec_name)
            guard_object(client, settings, child)
            child.policy.subject = table


def _holds_zero(field: Any) -> bool:
    return bool(np.all(np.asarray(field.min or 0) <= 0) and np.all(np.asarray(field.max or 0) >= 0))
