"""What the guards of environments share: the names of their fields, and what envs take and give."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from specguard.arrays import containers, sketch
from specguard.checking import Layout
from specguard.guarding import Guard, Interceptor
from specguard.libraries._classes import is_a
from specguard.report import Path, Report, Violation
from specguard.spec import Field, Spec, roles
from specguard.spec.editing import map_fields, unbounded
from specguard.spec.widening import also

#: The name of each role's field in a guard with no spec.
NAMES = {
    "observation": "obs",
    "next_observation": "next_obs",
    "action": "action",
    "reward": "reward",
    "terminated": "terminated",
    "truncated": "truncated",
}
#: Fields that an env need not return, though its spec has them because it also serves a buffer.
BUFFER_FIELDS = (
    "done",
    "info",
    "infos",
    "episode_start",
    "value",
    "log_prob",
    "advantage",
    "return",
    "policy",
)
_NUMBERS = (int, float, np.floating, np.integer, np.bool_)
#: An end flag as an env returns it, with no bounds.
END_FLAG = Field(("bool", "int", "float"))
NO_FIELD = "its space has no counterpart in a spec"
_FLOAT64 = np.dtype("float64")
_RESULTS = {2: "(obs, info)", 5: "(obs, reward, terminated, truncated, info)"}


class EnvInterceptor(Interceptor):
    """The base of every guard of an environment. `specguard run` adds these only with `--envs`."""

    automatic = False

    def setup(self, env: Any) -> None:
        self.guard.refuse_drop("an environment's step cannot be skipped")


def field_names(spec: Spec | None) -> dict[str, str]:
    """The name of each role's field. Under a spec with no next observation, every one is an observation."""
    known = {**roles.by_name(spec.root), **spec.roles} if spec else {}
    names = {role: str(path[0]) if len(path := known.get(role, ())) == 1 else NAMES[role] for role in NAMES}
    if spec is not None and names["next_observation"] not in spec.fields:
        names["next_observation"] = names["observation"]
    return names


def check_result(guard: Guard, result: Any, length: int, library: str) -> bool:
    """Whether `reset` or `step` has returned as many things as it should. If not, that is a fault."""
    if isinstance(result, tuple | list) and len(result) == length:
        return True
    hint = f"Fix: return what {library}'s API asks for. An env written for the older gym needs porting."
    fault = Violation("structure", (), _RESULTS[length], sketch(result), hint, None, "the wrong form")
    guard.apply_policy(Report((fault,)), result, Layout(), "sample")
    return False


def as_reward(reward: Any) -> Any:
    """Any kind of number, as a float or in float64."""
    if isinstance(reward, _NUMBERS):
        return float(reward)
    if type(reward) is np.ndarray and reward.dtype is not _FLOAT64 and reward.dtype.kind in "fiub":
        return reward.astype(_FLOAT64)
    if hasattr(reward, "__dlpack__") and not isinstance(reward, np.ndarray):
        return np.array(reward.tolist(), _FLOAT64)
    return reward


def with_arrays(action: Any, paths: Iterable[Path]) -> Any:
    """Envs take a list for an array."""
    for path in paths:
        if type(part := containers.get(action, path)) in (list, tuple):
            try:
                action = containers.replace(action, {path: np.asarray(part)})
            except (ValueError, TypeError, RuntimeError):  # ragged, or tensors: the check says so
                break
    return action


def accepted_actions(action: Field, space: Any) -> Field:
    """The actions that an env takes: numbers of any width, and for a Box any size, since envs clip them."""

    def one(path: Any, field: Field) -> Field:
        if field.dtype is None or field.dtype == ("string",):
            return field
        inner = space
        for key in path:
            try:
                inner = inner.spaces[int(key) if is_a(inner, "OneOf") else key]
            except (AttributeError, LookupError):  # the spec has more than the space
                inner = None
        if is_a(inner, "Box"):
            return also(unbounded(field), "float", "int")
        return also(field, "int", "float", "bool") if is_a(inner, "MultiBinary") else also(field, "int")

    return map_fields(action, one)
