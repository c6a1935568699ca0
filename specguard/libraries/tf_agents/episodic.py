"""`EpisodicReplayBuffer`, and the stateful wrapper around it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from specguard.arrays import tf_graph
from specguard.checking import Layout, Order
from specguard.guarding import Call, Interceptor, intercepts
from specguard.guarding.guard import NO_ADAPTERS
from specguard.guarding.objects import guard_object
from specguard.libraries.tf_agents.buffers import ROWS, Buffer


class Episodic(Buffer):
    attributes = ("data_spec", "_gather_all")

    def setup(self, buffer: Any) -> None:
        super().setup(buffer)
        self.guard.sample_rules.cannot_trace(
            "it sorts steps into episodes by ids that the guard does not follow"
        )

    @intercepts
    def add_batch(self, buffer: Any, call: Call, items: Any, episode_ids: Any) -> Any:
        layout = Layout(
            (episode_ids.shape[0] or "env",) if episode_ids.shape.rank == 1 else ("env",), order=Order.LIVE
        )
        return self.guard.insert(items, layout, lambda checked: call.using(items=checked))

    @intercepts
    def add_sequence(self, buffer: Any, call: Call, items: Any) -> Any:
        # Sequences of different episodes come in any order, so each is judged alone.
        return self._add_converted(call, items, Layout(("time",), order=Order.LIVE, follows=False))

    @intercepts
    def extend_episodes(
        self, buffer: Any, call: Call, episode_ids: Any, episode_ids_indices: Any, episodes: Any
    ) -> Any:
        rows = _rows(episodes, buffer.data_spec)
        return self.guard.insert(rows, ROWS, lambda _: call(), NO_ADAPTERS)

    @intercepts
    def extract(self, buffer: Any, call: Call) -> Any:
        episodes = call()
        return self._after(_rows(episodes, buffer.data_spec), episodes)

    @intercepts
    def gather_all(self, buffer: Any, call: Call) -> Any:
        result = call()
        return self._after(_flat(result, buffer.data_spec), result)

    def _unstacked(self, result: Any, rank: int) -> Any:
        return self._checked(result, 1)

    def _after(self, rows: Any, result: Any) -> Any:
        import tensorflow as tf

        checked = self.guard.sample(rows, ROWS, NO_ADAPTERS)
        return tf_graph.after(tf.nest.flatten(checked)[0], result) if tf_graph.tracing() else result

    def contents(self, buffer: Any) -> Iterator[tuple[Any, Layout]]:
        yield _flat(buffer._gather_all()[0], buffer.data_spec), ROWS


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


class Stateful(Interceptor):
    """It passes everything on to an episodic buffer, so that is the one to guard."""

    attributes = ("_replay_buffer",)
    automatic = False

    def setup(self, buffer: Any) -> None:
        guard_object(buffer._replay_buffer, self.guard.settings, self.guard)

    def contents(self, buffer: Any) -> Iterator[tuple[Any, Layout]]:
        return Episodic(self.guard).contents(buffer._replay_buffer)
