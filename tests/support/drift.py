"""Records that have drifted from their spec, and what `adapt` owes them."""

import collections
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import specguard
from specguard import Field, ValidationError, strategies
from specguard.arrays import containers, describe, dtypes
from tests.support.generated import conforming, in_framework, share, snapshot

_LOSSLESS = ["axes", "cast", "detach", "copy", "device", "transpose", "reshape"]
_ALLOW = st.sampled_from([None, None, _LOSSLESS, [*_LOSSLESS, "clip", "drop_extra"]])


def _drifted(draw, x, names):
    change = draw(st.sampled_from(["cast", "values", "add axis", "squeeze", "flatten", "channels"]))
    if change == "cast":
        with np.errstate(all="ignore"):
            return x.astype(draw(st.sampled_from(names)))
    if change == "values":
        return draw(strategies.records(Field(draw(st.sampled_from(names)), x.shape, finite=False)))
    if change == "add axis":
        return np.expand_dims(x, draw(st.integers(0, x.ndim)))
    if change == "channels" and x.ndim >= 3:
        return np.moveaxis(x, -1, -3)
    return x.squeeze() if change == "squeeze" else x.reshape(-1)


@st.composite
def drifted(draw, names):
    spec, leading, record = draw(conforming(strategies.specs(dtypes=names)))
    arrays = {path: np.asarray(leaf) for path, leaf in containers.leaves(record) if leaf is not None}
    if draw(st.integers(0, 4)) == 4:
        arrays = {path: x[None] for path, x in arrays.items()}
    for path in draw(st.lists(st.sampled_from(list(arrays)), min_size=1, max_size=2)) if arrays else ():
        arrays[path] = np.asarray(_drifted(draw, arrays[path], names))
    return spec, leading, containers.replace(record, arrays)


def _assert_same_values(old, new, in_order):
    before, after = old.numpy().ravel().tolist(), new.numpy().ravel().tolist()
    if new.dtype in dtypes.FLOAT_MAX and "float" in old.dtype:  # rounding is allowed, overflow is not
        assert list(map(math.isinf, before)).count(True) == list(map(math.isinf, after)).count(True)
        before = dtypes.rounded(np.array(before, float), new.dtype).tolist()
    # TensorFlow and JAX round subnormal numbers to zero.
    tiny = 1.2e-38 if new.backend.name in ("TensorFlow", "JAX") else 0
    before, after = ([math.pi if x != x else x * (abs(x) >= tiny) for x in side] for side in (before, after))
    assert before == after if in_order else sorted(before) == sorted(after)


def assert_adapting_keeps_values_and_settles(names, convert, fraction):
    """Runs the property on records of the dtypes `names`, with `convert` applied to each NumPy array."""
    tally = collections.Counter()

    @share(fraction)
    @given(drifted(names), _ALLOW)
    def run(case, allow):
        spec, leading, record = case
        record = in_framework(record, convert)
        before = snapshot(record)
        try:
            result = specguard.adapt(record, spec, leading, allow)
        except ValidationError:
            result = None
        assert snapshot(record) == before
        if result is None:
            tally["refused"] += 1
            with pytest.raises(ValidationError):
                specguard.validate(record, spec, leading)
            return
        tally["untouched" if result is record else "mended"] += 1
        assert specguard.check(result, spec, leading).ok
        assert (result is record) == specguard.check(record, spec, leading).ok
        assert specguard.adapt(result, spec, leading, allow) is result
        for path, leaf in containers.leaves(record) if "clip" not in (allow or ()) else ():
            if leaf is not None:
                old, new = describe(leaf), describe(containers.get(result, path))
                assert new.backend is old.backend or old.backend.name == "Python"
                _assert_same_values(old, new, in_order=allow is None)

    run()
    assert tally["mended"] and tally["refused"], tally
