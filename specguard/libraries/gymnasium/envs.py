"""The guard of an environment.

An action counts as an insert, and is checked before the env sees it. What `reset` and `step` return counts as
a sample.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from specguard.checking import Layout, Leading
from specguard.guarding import Call, intercepts
from specguard.libraries import _envs
from specguard.libraries._classes import is_a
from specguard.libraries._spaces import of_space, strays
from specguard.libraries.gymnasium import wrappers
from specguard.report import SpecError
from specguard.spec import Field, Spec
from specguard.spec.editing import changed, map_arrays, unbounded, without_leading
from specguard.spec.field import walk
from specguard.spec.widening import also, as_float64, widened

#: Where an env that resets within a step puts the episode's last observation: from 1.1, and before 1.0.
_FINAL = ("final_obs", "final_observation")


class Env(_envs.EnvInterceptor):
    optional = ("reset_wait", "step_async", "step_wait")

    def setup(self, env: Any) -> None:
        super().setup(env)
        given, self._vector = self.guard.settings.spec, wrappers.has_wrapper(env, "VectorEnv")
        own: Mapping[str, Field] = (given and given._sized.fields) or {}
        names = _envs.field_names(given)
        self._obs, self._next_obs, self._action, self._reward, self._terminated, self._truncated = (
            names.values()
        )

        observations, observation = self._read_space(env, "observation")
        actions, action = self._read_space(env, "action")
        observation = observation and wrappers.past_its_space(env, observation)
        owners = (layer for layer in wrappers.layers(env) if "reward_space" in dir(layer))
        reward_space = getattr(next(owners, None), "reward_space", None)
        spaces = {
            self._obs: observation,
            self._next_obs: observation,
            self._action: action,
            self._reward: Field(("float", "int"), getattr(reward_space, "shape", ())),
            self._terminated: _envs.END_FLAG,
            self._truncated: _envs.END_FLAG,
        }
        declared = {name: field for name, field in spaces.items() if field is not None}
        self._fields = {**declared, **own}
        # A spec need not repeat what the spaces say, and may serve a buffer too.
        ignored = {name: own[name] for name in (*_envs.BUFFER_FIELDS, *spaces) if name in own}
        compared = {name: field for name, field in declared.items() if given is None or name in own}
        self.guard.declare(Spec({**ignored, **compared}), "the spaces")
        self._resets_itself = self._vector or wrappers.has_wrapper(env, "Autoreset")
        inner = env.unwrapped
        self._prepare_layouts((wrappers.count(env),) if self._vector else (), actions)
        unknown = [(name,) for name in (self._obs, self._action) if name not in self._fields]
        if unknown:
            self.guard.policy.note_unchecked(_envs.NO_FIELD, unknown)
        # Wrappers further out leave final observations as they are.
        self._sees_final = env is inner if self._vector else is_a(env, "AutoResetWrapper")
        # SyncVectorEnv casts its envs' observations as it stacks them.
        self._sees_uncast = (
            is_a(inner, "SyncVectorEnv")
            and self._read_space(inner, "observation")[0] == observations
            and not wrappers.has_wrapper(env, "NormalizeObservation")
            and "cast" not in self.guard.settings.adapt
        )

    def _read_space(self, env: Any, kind: str) -> tuple[Any, Field | None]:
        """The space to go by, and the field of one env's share of it."""
        if not self._vector:
            return (space := getattr(env, f"{kind}_space")), self._field(space)
        single, batched = wrappers.vector_spaces(env, kind)
        field = None if batched is None else self._field(batched)
        if field is None or any(f.dtype and f.shape[:1] != (wrappers.count(env),) for _, f in walk(field)):
            return single, self._field(single)
        return batched, map_arrays(field, lambda array: without_leading(array, 1))

    def _field(self, space: Any) -> Field | None:
        try:
            field = of_space(space, lenient=self.guard.settings.spec is None)
        except SpecError:
            return None
        # A batch of these is a tuple of single values, with no leading axis.
        ragged = any(f.one_of or f.dtype == ("string",) or None in f.shape for _, f in walk(field))
        return None if ragged and self._vector else field

    def _prepare_layouts(self, leading: Leading, action_space: Any) -> None:
        def flag(field: Field) -> Field:
            return also(field, "bool")

        def dtype_only(field: Field) -> Field:
            return map_arrays(unbounded(field), lambda array: changed(array, finite=False))

        def with_filler(array: Field) -> Field:
            """The step in which an env resets by itself has a reward of 0."""
            return changed(widened(array, 0, 0), values=array.values and (*array.values, 0))

        def reward(field: Field) -> Field:
            return map_arrays(as_float64(field), with_filler) if self._resets_itself else as_float64(field)

        outcome = {self._reward: reward, self._terminated: flag, self._truncated: flag}
        self._action_layout = self._layout(
            leading, {self._action: lambda field: _envs.accepted_actions(field, action_space)}
        )
        self._reset_layout = self._layout(leading, {self._obs: _same})
        self._step_layout = self._layout(leading, {self._next_obs: _same, **outcome, "info": _same})
        self._final_layout = self._layout((), {self._next_obs: _same})
        self._uncast_layouts = {
            name: self._layout((), {name: dtype_only}) for name in (self._obs, self._next_obs)
        }
        # A vector env's info has masks among its keys, and gaps in its arrays.
        self._checks_info = "info" in self._fields and not self._vector
        action = self._fields.get(self._action)
        self._action_arrays = (
            [path for path, field in walk(action) if field.shape or (leading and field.dtype)]
            if action
            else []
        )

    def _layout(self, leading: Leading, views: Mapping[str, Callable[[Field], Field]]) -> Layout:
        fields = {name: view(self._fields[name]) for name, view in views.items() if name in self._fields}
        if self._vector:
            fields.pop("info", None)

        def view(root: Field) -> Field:
            return Field(fields=fields, device=root.device)

        spec = self.guard.spec
        assert spec is not None
        doubts = None if self.guard.settings.spec else strays(spec._sized, self._obs, self._next_obs)
        ignore = frozenset((name,) for name in views if name not in fields)
        return Layout(leading, view, ignore=ignore, doubts=doubts)

    @intercepts
    def reset(self, env: Any, call: Call) -> Any:
        result = self._run(env, call, self._obs)
        if not _envs.check_result(self.guard, result, 2, "Gymnasium"):
            return result
        record = {self._obs: wrappers.as_array(result[0])}
        new = self.guard.sample(record, self._reset_layout)
        return result if new is record else (new[self._obs], result[1])

    reset_wait = reset

    @intercepts
    def step(self, env: Any, call: Call, action: Any) -> Any:
        return self._outcome(self._run(env, lambda: self.step_async(env, call, action), self._next_obs))

    @intercepts
    def step_async(self, env: Any, call: Call, action: Any) -> Any:
        record = {
            self._action: action
            if type(action) is np.ndarray
            else _envs.with_arrays(action, self._action_arrays)
        }
        return self.guard.insert(
            record,
            self._action_layout,
            lambda new: call() if new is record else call.using(action=new[self._action]),
        )

    @intercepts
    def step_wait(self, env: Any, call: Call) -> Any:
        return self._outcome(self._run(env, call, self._next_obs))

    def _outcome(self, result: Any) -> Any:
        if not _envs.check_result(self.guard, result, 5, "Gymnasium"):
            return result
        obs, reward, terminated, truncated, info = result
        record = {
            self._next_obs: wrappers.as_array(obs),
            self._reward: _envs.as_reward(reward),
            self._terminated: terminated,
            self._truncated: truncated,
        }
        if self._checks_info:
            record["info"] = info
        if self._sees_final and isinstance(info, dict):
            self._check_final(info)
        new = self.guard.sample(record, self._step_layout)
        if new is record:
            return result
        adapted = (
            old if new[name] is record[name] else new[name] for name, old in zip(record, result, strict=False)
        )
        return (*adapted, *result[len(record) :])

    def _run(self, env: Any, method: Callable[[], Any], name: str) -> Any:
        """Call a method, and check what each env of a `SyncVectorEnv` returned in it, before the cast."""
        if not self._sees_uncast:
            return method()
        inner = env.unwrapped
        if hasattr(inner, "_env_obs"):
            result, uncast = method(), inner._env_obs
        else:
            with wrappers.recording(inner, uncast := [None] * inner.num_envs):
                result = method()
        for obs in uncast:
            if obs is not None:
                self.guard.check({name: wrappers.as_array(obs)}, self._uncast_layouts[name], "sample")
        return result

    def _check_final(self, info: dict[str, Any]) -> None:
        """An env that resets within the same step puts the episode's last observation in its info."""
        for key in info.keys() & _FINAL:
            holder: Any = info[key] if self._vector else info
            for at in np.flatnonzero(info.get(f"_{key}", ())) if self._vector else [key]:
                record = {self._next_obs: wrappers.as_array(holder[at])}
                if not self.guard.settings.adapt:
                    self.guard.check(record, self._final_layout, "sample")
                elif (new := self.guard.sample(record, self._final_layout)) is not record:
                    holder[at] = new[self._next_obs]


def _same(field: Field) -> Field:
    return field
