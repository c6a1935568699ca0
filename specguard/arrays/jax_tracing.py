"""Running a Python check inside a JAX program. Imported only once a JAX array has been seen.

Calling the host on every step would slow a compiled loop many times over. So the program tests its values on the
device, and a `cond` calls the host only if that test fails. The host then judges, as it does any record.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap

from specguard.arrays import containers
from specguard.arrays.callbacks import Judge, Run, Tracing
from specguard.arrays.numpy_backend import Fetched
from specguard.report import Path
from specguard.report.errors import calling_line
from specguard.report.text import brackets

_SEVERAL_DEVICES = (
    "The program runs on several devices, and was not stopped: the others would wait for this one for ever."
)
_Arrays = list[Any]


class JaxTracing(Tracing):
    screens = True
    numpy = jnp

    def gate(self, record: Any, judge: Judge, suspect: Callable[[], Any], decides: bool = False) -> Any:
        flag = suspect()
        if flag is False:
            return True
        paths, arrays, template = _taken_apart(record)
        run = _run_of(arrays)

        def host(flags: Any, *values: Any) -> Any:
            """Each axis of `flags` is a `vmap`, and leads in each of the values."""
            verdicts, values = np.ones(np.shape(flags), bool), tuple(map(np.asarray, values))
            for lane in map(tuple, np.argwhere(np.asarray(flags)).tolist()):
                own = {path: np.array(x[lane]).view(Fetched) for path, x in zip(paths, values, strict=True)}
                here = run.noting(f"At index {brackets(lane)} of vmap.") if lane else run
                verdicts[lane] = judge(containers.replace(template, own), here)
            return verdicts

        return _call_where(jnp.asarray(flag), arrays, lambda own: own, host, decides)

    def glance(
        self, when: Any, record: Any, part: Callable[[Path, Any], Any], look: Callable[[Any, Run], object]
    ) -> bool:
        if not _has_host_device():
            return False
        paths, arrays, template = _taken_apart(record)
        run = _run_of(arrays)

        def host(_: Any, *values: Any) -> None:
            look(containers.replace(template, dict(zip(paths, map(np.array, values), strict=True))), run)

        _call_where(when, arrays, lambda own: list(map(part, paths, own)), host, False, first_lane=True)
        return True

    def when(self, verdict: Any, write: Callable[[], Any], dropped: Callable[[], Any] | None) -> Any:
        if dropped is None or verdict is True:
            return write()
        try:
            return jax.lax.cond(verdict, write, dropped)
        except TypeError:  # under `shard_map`, only what was written may vary by device. This costs a copy
            return jax.tree.map(lambda new, old: jnp.where(verdict, new, old), write(), dropped())


def _taken_apart(record: Any) -> tuple[list[Path], _Arrays, Any]:
    """The record's JAX arrays, and the rest of it. Random keys have no values to check, and are left out."""
    found = {path: x for path, x in containers.leaves(record) if isinstance(x, jax.Array)}
    paths = [path for path, x in found.items() if not jax.dtypes.issubdtype(x.dtype, jax.dtypes.extended)]
    arrays = [jax.lax.stop_gradient(found[path]) for path in paths]
    return paths, arrays, containers.replace(record, dict.fromkeys(found))


def _run_of(arrays: _Arrays) -> Run:
    """The stack of a callback does not show the user's line, so it is noted while tracing."""
    run = Run(f"Traced at {calling_line()}")
    return run.noting(_SEVERAL_DEVICES)._replace(can_stop=False) if _spans_devices(arrays) else run


def _spans_devices(arrays: _Arrays) -> bool:
    if jax.device_count() == 1:
        return False
    try:
        meshes = [jax.sharding.get_abstract_mesh(), *(jax.typeof(x).sharding.mesh for x in arrays)]
    except AttributeError:  # an older JAX, whose types do not say
        return True
    return any(mesh.size > 1 for mesh in meshes)


def _has_host_device() -> bool:
    """Callbacks need it, and `JAX_PLATFORMS=cuda` takes it away."""
    try:
        return bool(jax.local_devices(backend="cpu"))
    except RuntimeError:
        return False


def _call_where(
    flags: Any,
    arrays: _Arrays,
    select: Callable[[_Arrays], _Arrays],
    host: Callable[..., Any],
    decides: bool,
    first_lane: bool = False,
) -> Any:
    """Call `host(flags, *select(arrays))` if any flag is set. If it `decides`, return its verdicts.

    `vmap` would make a `cond` run both of its branches, and call the host for each lane of clean data. So this has
    a rule of its own, which keeps one `cond` for all lanes.
    """
    if not any(isinstance(x, jax.core.Tracer) for x in (flags, *arrays)):  # as under `grad` with no `jit`
        verdicts = host(flags, *select(arrays)) if np.any(flags) else ~np.asarray(flags)
        return jnp.asarray(verdicts) if decides else None

    def for_one(flags: Any, arrays: _Arrays) -> Any:
        def ask() -> Any:
            if not decides:
                return jax.debug.callback(host, flags, *select(arrays))
            verdicts = jax.ShapeDtypeStruct(flags.shape, bool)
            return ~flags | jax.pure_callback(host, verdicts, flags, *select(arrays))

        return jax.lax.cond(flags.any(), ask, lambda: ~flags if decides else None)

    def for_all_lanes(size: int, batched: Any, flags: Any, arrays: _Arrays) -> Any:
        if first_lane:

            def of_first(own: _Arrays) -> _Arrays:
                return select([x[0] if has else x for x, has in zip(own, batched[1], strict=True)])

            if size:
                _call_where(flags[0] if batched[0] else flags, arrays, of_first, host, False, True)
            return None, None
        flags = flags if batched[0] else jnp.broadcast_to(flags, (size, *flags.shape))
        of_each = jax.vmap(select, ([0 if has else None for has in batched[1]],), axis_size=size)
        return _call_where(flags, arrays, of_each, host, decides), decides or None

    call = custom_vmap(for_one)
    call.def_vmap(for_all_lanes)
    return call(flags, arrays)


TRACING = JaxTracing()
