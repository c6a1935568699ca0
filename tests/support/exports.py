"""What it means for a spec to survive `export` and `as_spec`."""

import math

import numpy as np

import specguard
from specguard.arrays import dtypes
from specguard.spec.field import walk

#: Features that no target has a word for.
INEXPRESSIBLE = ("optional", "dtype_choices")


def essence(spec):
    """Each array's dtype, shape and effective range, however they are spelled. Axis names are not kept."""
    arrays = {}
    for path, field in walk(spec._sized):
        if field.kind == "array":
            shape = tuple(dim if isinstance(dim, int) else None for dim in field.shape)
            arrays[path] = (field.dtype, shape, _range(field, shape))
    return arrays


def _range(field, shape):
    (dtype,) = field.dtype
    if dtype == "string" or dtype in dtypes.COMPLEX:
        return None
    edge = dtypes.FLOAT_MAX.get(dtype)
    least, most = (-edge, edge) if edge else dtypes.INT_RANGE.get(dtype, (0, 1))
    ends = []
    for bound, pick, unset in ((field.min, min, -math.inf), (field.max, max, math.inf)):
        bound = bound if bound is not None else pick(field.values or [unset])
        cells = np.broadcast_to(np.array(bound, object), [1 if dim is None else dim for dim in shape])
        held = [min(max(number, least), most) for number in cells.ravel().tolist()]
        ends.append(dtypes.rounded(np.array(held, float), dtype).tolist() if edge else held)
    return ends


def assert_survives(spec, to, leading):
    back = specguard.as_spec(specguard.export(spec, to, leading), leading)
    assert essence(back) == essence(spec)


def assert_exported_or_refused(spec, to):
    try:
        exported = specguard.export(spec, to)
    except specguard.SpecError as error:
        assert f"{to} cannot express" in str(error)
    else:
        assert isinstance(specguard.as_spec(exported), specguard.Spec)
