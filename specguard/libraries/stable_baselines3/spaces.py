"""How the fields of a spec, written in the env's terms, look inside a Stable-Baselines3 buffer."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from specguard.arrays import containers
from specguard.libraries._classes import is_a
from specguard.libraries._spaces import FLAG, of_space
from specguard.libraries.stable_baselines3.wrappers import (
    is_kept_by_normaliser,
    is_normalised_image,
    with_room_for_frames,
)
from specguard.report import Path
from specguard.spec import Field, Spec
from specguard.spec.editing import at, changed, map_fields, unbounded
from specguard.spec.widening import also, is_float, rearranged, retyped, widened

STORED_FLAG = Field("float32", min=0, max=1)
#: What a spec may hold for the sake of another kind of buffer, or of the env.
_ELSEWHERE = (
    *("next_obs", "done", "episode_start", "value", "log_prob", "advantage", "return"),
    *("terminated", "truncated", "info", "infos"),
)


class Spaces:
    """The spaces of one buffer."""

    def __init__(self, buffer: Any) -> None:
        self.envs: int = buffer.n_envs
        self.action_space = buffer.action_space
        space = self._observation_space = buffer.observation_space
        #: The space of each array of an observation, by its path inside the observation.
        self.parts: dict[Path, Any] = (
            {(key,): inner for key, inner in space.spaces.items()} if is_a(space, "Dict") else {(): space}
        )
        self.discrete_parts = [path for path, inner in self.parts.items() if is_a(inner, "Discrete")]
        self.discrete_action = is_a(self.action_space, "Discrete")
        self.column = (self.envs, 1)
        #: The Boxes whose `dtype` the program has replaced, so that the buffer stores them in that one.
        self.narrowed = {
            path for path, box in self.parts.items() if is_a(box, "Box") and box.low.dtype != box.dtype
        }
        # Up to 2.7.0 a rollout is float32 throughout, whatever the spaces say.
        stored = getattr(buffer, "observations", None)
        self._dtypes = {
            path: _dtypes(part, containers.get(stored, path)) for path, part in self.parts.items()
        }
        self._action_dtype: str = buffer.actions.dtype.name

    def declared(self, given: Spec | None, required: tuple[str, ...], extra: tuple[str, ...]) -> Spec:
        """The buffer's own spec. Where the user's is in other terms that are as right, it takes those."""
        own: Mapping[str, Field] = (given and given._sized.fields) or {}
        fields = {
            "obs": self._declared_observation(own.get("obs"), given is None),
            "next_obs": self._declared_observation(own.get("next_obs"), given is None),
            "action": of_space(self.action_space, given is None),
            "reward": Field(("float", "int")),
            "done": FLAG,
        }
        unused = {name: own[name] for name in (*_ELSEWHERE, *extra) if name in own}
        return Spec({**unused, **{name: fields[name] for name in required}})

    def _declared_observation(self, given: Field | None, lenient: bool) -> Field:
        def one(path: Path, field: Field) -> Field:
            wanted = given and at(given, path)
            if path not in self.parts:
                return field
            if lenient and not path and is_kept_by_normaliser(self.parts[path]):
                return also(unbounded(field), "float")
            if is_normalised_image(self.parts[path]):
                return also(unbounded(field), "uint8")
            if wanted is not None and self._is_transposed(path, wanted):
                return rearranged(field, lambda x: np.moveaxis(x, 0, -1), self.parts[path].shape)
            return field

        return map_fields(of_space(self._observation_space, lenient), one)

    def _is_transposed(self, path: Path, field: Field) -> bool:
        """Whether `field` is the channel-last image that `VecTransposeImage` turned into this space."""
        space = self.parts[path]
        if len(space.shape) != 3 or space.dtype != np.uint8 or _fits(field, space.shape):
            return False
        return space.shape[0] == min(space.shape) and _fits(field, (*space.shape[1:], space.shape[0]))

    def _each_part(self, field: Field, function: Callable[[Path, Field], Field]) -> Field:
        return map_fields(
            field, lambda path, inner: function(path, inner) if inner.dtype and path in self.parts else inner
        )

    def observation(self, field: Field) -> Field:
        """As `add` gets it."""

        def one(path: Path, array: Field) -> Field:
            if not self._is_transposed(path, array):
                return with_room_for_frames(array, self.parts[path])
            channels, *size = self.parts[path].shape
            return rearranged(array, lambda x: np.moveaxis(x, -1, 0), (*size, channels))

        return self._each_part(field, one)

    def stored_observation(self, field: Field) -> Field:
        def one(path: Path, array: Field) -> Field:
            array = retyped(array, *self._dtypes[path])
            return as_column(array) if path in self.discrete_parts else array

        return self._each_part(self.observation(field), one)

    def normalised(self, field: Field, keys: frozenset[Path], clip: float | None = None) -> Field:
        def one(path: Path, array: Field) -> Field:
            wide = retyped(unbounded(array), "float32")
            return changed(wide, min=clip and -clip, max=clip) if path in keys else array

        return self._each_part(field, one)

    def normalised_by(self, env: Any) -> frozenset[Path]:
        """The parts of an observation that a `VecNormalize` changes."""
        if env is None or not getattr(env, "norm_obs", True):
            return frozenset()
        keys = getattr(env, "norm_obs_keys", None)
        return frozenset(path for path in self.parts if not path or keys is None or path[0] in keys)

    def scaled_action(self, field: Field, surely: bool) -> Field:
        """Off-policy algorithms store a Box's actions scaled to [-1, 1]. A loop of the user's own may not."""
        space = self.action_space
        if not is_a(space, "Box"):
            return self._chosen_action(field)
        if not is_float(field) or not space.is_bounded():
            return field
        # An action of 1 is unscaled and scaled again, and may come back a rounding error above 1.
        width = space.high - space.low
        with np.errstate(all="ignore"):
            top = np.fmax(2.0 * ((space.low + width - space.low) / width) - 1.0, 1).max()
        return changed(field, min=-1, max=top, values=None) if surely else widened(field, -1, top)

    def policy_action(self, field: Field) -> Field:
        """On-policy algorithms store what the policy gave, before it is clipped to a Box."""
        if is_a(self.action_space, "Box"):
            return also(unbounded(field), "float32")
        if is_a(self.action_space, "MultiBinary"):
            return also(field, "float32", "int64")  # the second from sb3-contrib's masked policies
        return self._chosen_action(field)

    def _chosen_action(self, field: Field) -> Field:
        return field if is_a(self.action_space, "MultiBinary") else also(field, "int64")

    def stored_action(self, field: Field, *others: str) -> Field:
        if field.dtype is None or not _fits(field, self.action_space.shape):
            return field
        flat = rearranged(field, np.ravel, self.action_space.shape)
        return retyped(flat, *dict.fromkeys((*others, self._action_dtype)))

    def squeeze_action(self, action: Any) -> Any:
        """A discrete action may come as [n] or as [n, 1]."""
        return action[:, 0] if getattr(action, "shape", None) == self.column else action

    def squeeze_observation(self, observation: Any) -> Any:
        """A discrete observation may come as [n] or as [n, 1]."""
        if type(observation) is np.ndarray and () in self.parts:
            return observation[:, 0] if observation.shape == self.column else observation
        parts = ((path, containers.get(observation, path)) for path in self.discrete_parts)
        changes = {path: part[:, 0] for path, part in parts if getattr(part, "shape", None) == self.column}
        return changes[()] if () in changes else containers.replace(observation, changes)


def as_column(field: Field) -> Field:
    return changed(field, shape=(1,)) if field.dtype and not field.shape else field


def _dtypes(space: Any, storage: Any) -> tuple[str, ...]:
    """The dtype of the space and, if it is another, that of the numbers in the storage."""
    own = np.dtype(space.dtype)
    differs = isinstance(storage, np.ndarray) and storage.dtype.kind in "fiub" and storage.dtype != own
    return (own.name, storage.dtype.name) if differs else (own.name,)


def _fits(field: Field, shape: tuple[int, ...]) -> bool:
    sizes = zip(field.shape, shape, strict=False)
    return len(field.shape) == len(shape) and all(a == b or not isinstance(a, int) for a, b in sizes)
