"""From what a Tianshou buffer is given to what it would store."""

from __future__ import annotations

from typing import Any

import numpy as np

from specguard.arrays import containers
from specguard.libraries._classes import is_a
from specguard.spec import Spec

_FLOAT64 = np.dtype("float64")


def of_batch(batch: Any, spec: Spec | None) -> dict[str, Any]:
    record = dict(vars(batch))
    if getattr(record.get("rew"), "dtype", _FLOAT64) is not _FLOAT64:
        record["rew"] = as_reward(record["rew"])
    # A sample has an empty Batch for a key that was never given.
    if type(record.get("obs_next")) is type(batch) and not vars(record["obs_next"]):
        del record["obs_next"]
    obs = record.get("obs")
    if type(obs) is np.ndarray and obs.shape == (2,) and type(obs[1]) is dict:
        record["obs"] = tuple(obs)  # what Batch makes of the (obs, info) that reset returns
    if "done" not in record and spec is not None and "done" in (spec.root.fields or ()):
        flags: list[Any] = [record.get("terminated"), record.get("truncated")]
        alike = type(flags[0]) is type(flags[1]) is np.ndarray and flags[0].shape == flags[1].shape
        record["done"] = np.logical_or(*flags) if alike else flags[0]
    return record


def squeeze_flags(record: dict[str, Any], spec: Spec | None) -> None:
    """In a batch of one step, a flag of shape [1, 1] is stored just as one of shape [1] is."""
    for name in ("terminated", "truncated"):
        field = (spec.root.fields or {}).get(name) if spec else None
        if field is not None and not field.shape and getattr(record.get(name), "shape", None) == (1, 1):
            record[name] = record[name][0]


def as_reward(reward: Any) -> Any:
    """The buffer stores rewards as float64, whatever they come as."""
    if type(reward) is np.ndarray and reward.dtype is not _FLOAT64 and reward.dtype.kind in "fiub":
        return reward.astype(_FLOAT64)
    return reward


def as_array(values: Any, stored: Any) -> Any:
    """`values` as NumPy reads them. Python numbers have no dtype, and take that of `stored` if it holds them."""
    if is_a(values, "Tensor"):
        return values.numpy(force=True)
    if not isinstance(values, list | tuple | int | float):
        return values
    try:
        array = np.asarray(values)
    except ValueError:  # rows of different lengths
        return np.fromiter(values, object)  # type: ignore[arg-type]
    plain = all(type(leaf) in (bool, int, float) for _, leaf in containers.leaves(values))
    if not plain or type(stored) is not np.ndarray or stored.dtype.kind not in "fiub":
        return array
    with np.errstate(all="ignore"):
        cast = array.astype(stored.dtype)
    return cast if stored.dtype.kind == "f" or (cast == array).all() else array
