"""dm_env, TF-Agents and TensorFlow specs, and Reverb signatures: a shape, a dtype and perhaps bounds."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from specguard.arrays import dtypes
from specguard.checking import Leading
from specguard.conversion import common
from specguard.report import Path, SpecError
from specguard.spec import Field
from specguard.spec.editing import changed, map_fields
from specguard.spec.field import children

#: The fields of TF-Agents' Trajectory, in its order.
TRAJECTORY = ("step_type", "observation", "action", "policy_info", "next_step_type", "reward", "discount")


def read(source: Any, inner: Callable[[Any], Field]) -> Field | None:
    name, kinds = type(source).__name__, {base.__name__ for base in type(source).__mro__}
    if not kinds & {"Array", "ArraySpec", "DenseSpec"}:
        if "TypeSpec" in kinds:
            raise SpecError(f"a {name} has no counterpart in a spec")
        return None
    if getattr(source.shape, "rank", 0) is None:
        raise SpecError(f"a {name} with no fixed rank has no counterpart in a spec")
    dtype = "string" if source.dtype == object else source.dtype
    return common.bounded(
        dtype, source.shape, getattr(source, "minimum", None), getattr(source, "maximum", None)
    )


def as_stored(root: Field, of_tf_agents: bool = False) -> Field:
    """A declared spec, less the bounds that TF-Agents' policies declare and do not keep to.

    PPO leaves the clipping of actions to the environment. Nothing enforces the bounds of a policy's info, and
    every log-probability is declared as at most 0, which a density need not be.
    """

    def loosened(path: Path, field: Field) -> Field:
        if field.kind != "array":
            return field
        top = path[1:2] if path[:1] == ("action_step",) else path[:1]  # a Transition holds a PolicyStep
        is_info = top == ("policy_info",) or path[:2] == ("action_step", "info") or "log_probability" in path
        unclipped = top == ("action",) and field.dtype is not None and field.dtype[0] in dtypes.FLOAT_MAX
        return changed(field, min=None, max=None) if is_info or unclipped else field

    return map_fields(root, loosened) if of_tf_agents or children(root).keys() == set(TRAJECTORY) else root


def write(field: Field, leading: Leading, target: str) -> Any:
    import tensorflow as tf
    from tensorflow.python.framework.tensor_spec import BoundedTensorSpec

    if field.optional or field.kind == "union":
        common.refuse(target, "an optional field" if field.optional else "a union")
    if field.kind == "array":
        dtype = common.one_dtype(field, target)
        shape = [dim if isinstance(dim, int) else None for dim in (*leading, *field.shape)]
        bounds = common.bounds(field, dtype)
        return tf.TensorSpec(shape, dtype) if bounds is None else BoundedTensorSpec(shape, dtype, *bounds)
    inside = common.each_child(field, lambda child: write(child, leading, target))
    if field.kind == "tuple" or not inside:
        return tuple(inside.values())
    if inside.keys() == set(TRAJECTORY):
        # Reverb matches by position, and TF-Agents' Trajectory has another order than a dict's sorted keys.
        try:
            from tf_agents.trajectories import Trajectory
        except ImportError:
            return inside
        return Trajectory(**inside)
    return inside
