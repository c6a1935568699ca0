"""How the fields of a spec look inside a Tianshou buffer."""

from __future__ import annotations

from typing import NamedTuple

from specguard.libraries._spaces import FLAG, without_goal_bounds
from specguard.report import Path
from specguard.spec import Field
from specguard.spec.editing import changed, map_arrays, unbounded, without_leading
from specguard.spec.widening import also, as_float64, is_float, widened

#: Keys that collectors and buffers add by themselves.
ADDED: frozenset[Path] = frozenset({("done",), ("info",), ("info", "env_id"), ("policy",)})
_OBSERVATIONS = ("obs", "obs_next")
_FLAGS = ("terminated", "truncated", "done")
_STACKED = (*_OBSERVATIONS, "info", "policy")
#: All that a vector buffer keeps of a step.
_RESERVED = (*_STACKED, *_FLAGS, "act", "rew")


class View(NamedTuple):
    """The spec as one method of one buffer sees it. Equal views share a checker."""

    #: Whether actions may be a policy's own output, which the collector stores unbounded and unscaled.
    raw_actions: bool = True
    #: Whether a collector's `VectorEnvNormObs` made the observations.
    normalised: bool = False
    #: Whether an `AsyncCollector` made the actions, all of which it turns into float64.
    float_actions: bool = False
    #: Whether the spec is a guess. A policy's floats then do not rule out the integers of `collect(random=True)`.
    guessed: bool = False
    #: Whether the buffer keeps `obs_next`.
    keeps_next: bool = True
    #: Whether the data has been in the buffer, and what the buffer did to it.
    stored: bool = False
    last_frame: bool = False
    stack: int = 1
    vector: bool = False
    relabels: bool = False
    #: Whether a multi-agent algorithm has put one agent's rewards in place of everyone's, as it does to update.
    one_agent: bool = False

    def __call__(self, root: Field) -> Field:
        if root.fields is None:
            return root
        own = {name: f for name, f in root.fields.items() if name in _RESERVED or not self.vector}
        fields = {name: self._field(name, field) for name, field in own.items()}
        # Samples bring weights along, and whatever hooks have set.
        return changed(root, fields=fields, extra="allow" if self.stored else root.extra)

    def _field(self, name: str, field: Field) -> Field:
        if name == "rew":
            if self.one_agent and field.kind == "array" and len(field.shape) == 1:
                field = without_leading(field, 1)
            return as_float64(field)
        if name == "act":
            return map_arrays(field, self._action)
        if name in _FLAGS and field.dtype:
            return changed(FLAG, shape=field.shape, optional=field.optional)
        if name in _OBSERVATIONS:
            field = without_goal_bounds(field) if self.relabels else field
            field = also(unbounded(field), "float") if self.normalised else field
            if self.last_frame:
                field = map_arrays(field, lambda array: without_leading(array, min(len(array.shape), 1)))
            if name == "obs_next" and not self.keeps_next:
                field = changed(field, optional=True)
        if name in _STACKED and self.stack > 1:
            field = map_arrays(field, lambda array: changed(array, shape=(self.stack, *array.shape)))
        return field

    def _action(self, array: Field) -> Field:
        if not is_float(array):
            return also(array, "float64") if self.float_actions else array
        if self.guessed and self.raw_actions:
            array = also(array, "int")
        # Exploration noise is float64.
        return also(unbounded(array), "float32", "float64") if self.raw_actions else widened(array, -1, 1)
