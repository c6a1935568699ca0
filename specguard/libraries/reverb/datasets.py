"""`TrajectoryDataset` and `TimestepDataset`, which talk to the server without a client."""

from __future__ import annotations

from typing import Any

from specguard.arrays import tf_graph
from specguard.guarding import Interceptor
from specguard.guarding.subclass import bare
from specguard.libraries.reverb import signatures
from specguard.libraries.reverb.open_ranks import table_for


class Dataset(Interceptor):
    attributes = ("_table", "element_spec", "_variant_tensor")

    def setup(self, buffer: Any) -> None:
        import tree

        self.guard.policy.subject = signatures.subject(buffer._table)
        table = table_for(buffer._table, buffer.element_spec.data, self.guard)
        # tf.data never calls back into a dataset's methods, so the check goes into its graph: the dataset
        # takes over the graph of a bare twin, mapped.
        twin: Any = object.__new__(bare(type(buffer)))
        vars(twin).update(vars(buffer))
        twin._variant_tensor_attr = vars(buffer).setdefault("_unguarded_variant", buffer._variant_tensor)

        @tf_graph.unconverted
        def checked(sample: Any) -> Any:
            return sample._replace(data=table.sample([sample.data], timesteps=False)[0])

        self._mapped = twin.map(checked)
        buffer._variant_tensor_attr = self._mapped._variant_tensor
        if self.guard.settings.adapt:
            buffer._dtypes = tree.map_structure(lambda spec: spec.dtype, self._mapped.element_spec)
            buffer._shapes = tree.map_structure(lambda spec: spec.shape, self._mapped.element_spec)
