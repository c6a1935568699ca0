"""Records in other containers, and every small change to a record, for testing the fast path."""

import collections
import contextlib
import dataclasses
import functools
import math
import types
import warnings

import numpy as np
from hypothesis import strategies as st

from specguard import strategies
from specguard.checking import Engine, Layout
from specguard.spec.editing import at
from tests.support.generated import LEADING

_EDGES = [0, 1, -1, 2, 0.5, -0.0, True, 255, 256, 257, 2049, 65504, 65520.0, 2**24 + 1, 2**31, 2**53 + 1]
_EDGES += [2**63, -(2**63) - 1, 2**64, 3.5e38, 1e308, 10**400, 5e-324, math.nan, math.inf, -math.inf]
_STORED_SCALARS = [(), (), ((float, "float64"), (int, "int64")), ((float, "float32"), (bool, "bool"))]
#: Those that the fast path has code for.
REAL_DTYPES = ["float32", "float64", "float16", "bool", "int64", "int32", "uint8", "int8", "uint64"]


@functools.cache
def _record_class(make, names):
    return make("Step", names)


def _named(make, group):
    plain = group and all(name.isascii() and name.isalpha() and len(name) < 9 for name in group)
    try:
        return _record_class(make, tuple(group))(**group) if plain else group
    except (TypeError, ValueError):  # a keyword
        return group


CONTAINERS = {
    "dict": dict,
    "OrderedDict": collections.OrderedDict,
    "defaultdict": lambda group: collections.defaultdict(float, group),
    "mappingproxy": types.MappingProxyType,
    "namespace": lambda group: types.SimpleNamespace(**group),
    "namedtuple": functools.partial(_named, collections.namedtuple),
    "dataclass": functools.partial(_named, dataclasses.make_dataclass),
}
SCALARS = {
    "NumPy": lambda leaf: leaf,
    "Python": lambda leaf: leaf.item(),
    "0-d": np.asarray,
}


def dressed(record, group, sequence, scalar):
    """A record of dicts and tuples in other container and scalar types."""
    if type(record) is dict:
        return group({key: dressed(child, group, sequence, scalar) for key, child in record.items()})
    if type(record) is tuple:
        return sequence(dressed(child, group, sequence, scalar) for child in record)
    return scalar(record) if isinstance(record, np.generic) else record


def mutants(root, node, path=()):
    """Records of dicts and tuples that differ from `node` in one place."""
    yield from (None, (), {}, 0.0, "text", [node], {"value": node})
    if type(node) is dict:
        absent = list(getattr(at(root, path), "fields", None) or ())
        for stranger in ("extra", "index", 0, *absent):
            if stranger not in node:
                yield from ({**node, stranger: value} for value in (math.nan, None))
        yield dict(reversed(node.items()))
        for key, child in node.items():
            rest = {name: value for name, value in node.items() if name != key}
            yield from (rest, {**rest, "index": child}, {**rest, "extra": child})
            yield from ({**node, key: mutant} for mutant in mutants(root, child, (*path, key)))
    elif type(node) is tuple:
        yield from (node[1:], (*node, 0), node[::-1], dict(enumerate(node)))
        for place, child in enumerate(node):
            for mutant in mutants(root, child, (*path, place)):
                yield (*node[:place], mutant, *node[place + 1 :])
    elif isinstance(node, np.ndarray | np.generic):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            changed = list(_array_mutants(np.asarray(node), at(root, path)))
        yield from changed


def _array_mutants(x, field):
    yield from (x, x[None], x[..., None], x.T, x.reshape(-1), x.tolist(), np.ma.masked_array(x))
    yield from (x.astype(x.dtype.newbyteorder()), x.astype(object))
    yield from in_odd_memory(x) if x.dtype.kind in "biuf" else ()
    for axis in range(x.ndim):
        yield from (np.repeat(x, 2, axis), np.repeat(x, 40, axis), x.take([], axis), np.flip(x, axis))
    if x.dtype.kind not in "biuf":
        return
    yield from (x.astype(dtype)[()] for dtype in REAL_DTYPES)
    numbers = [*_EDGES, *_beside_limits(field, x.dtype)]
    yield from numbers if not x.ndim else ()
    for number in numbers:
        for position in {0, x.size - 1} if x.size else ():
            with contextlib.suppress(OverflowError, ValueError):
                y = x.copy()
                y.flat[position] = number
                yield y[()]
                yield from in_odd_memory(y) if number != number or number == 2**31 else ()


class Subclass(np.ndarray):
    pass


def in_odd_memory(x):
    """The same values: unaligned, strided, reversed, by columns, in a subclass; and read in the other byte order."""
    unaligned = np.frombuffer(bytearray(x.nbytes + 1), x.dtype, x.size, offset=1).reshape(x.shape)
    unaligned[...] = x
    yield from (
        unaligned,
        np.stack([x, np.zeros_like(x)], -1)[..., 0],
        np.array(x, order="F"),
        x.view(Subclass),
    )
    yield x.view(x.dtype.newbyteorder())
    if x.ndim:
        yield from (x[::-1].copy()[::-1], np.broadcast_to(x[-1:], x.shape))


def _beside_limits(field, dtype):
    limits = [limit for limit in (field.min, field.max, field.values) if limit is not None] if field else []
    for limit in limits:
        numbers = np.array(limit, object).ravel().tolist()
        for number in {numbers[0], numbers[-1]}:
            yield from (number, number + 1, number - 1)
            for way in (math.inf, -math.inf):
                yield math.nextafter(number, way)
                if dtype.kind == "f":
                    yield np.nextafter(dtype.type(number), dtype.type(way)).item()


@st.composite
def trials(draw):
    """(engine, conforming record, faulty record, a function that dresses records)"""
    spec, leading = draw(strategies.specs(dtypes=REAL_DTYPES)), draw(st.just(()) | LEADING)
    layout = Layout(
        leading,
        scalars=draw(st.sampled_from(_STORED_SCALARS)),
        ignore=draw(st.sampled_from([frozenset(), frozenset({("index",)})])),
        partial=draw(st.booleans()),
        autograd=draw(st.booleans()),
    )
    engine = Engine(spec, layout, values=draw(st.sampled_from([True, True, True, False])))
    dress = functools.partial(
        dressed,
        group=CONTAINERS[draw(st.sampled_from(list(CONTAINERS)))],
        sequence=draw(st.sampled_from([tuple, list])),
        scalar=SCALARS[draw(st.sampled_from(list(SCALARS)))],
    )
    record = draw(strategies.records(spec, leading))
    return engine, record, draw(strategies.faulty_records(spec, leading)).data, dress


def warm(engine, record):
    """Whether the fast path takes the record after seeing it a few times."""
    for _ in range(5):
        engine.check(record)
    return engine.accepts(record)


def compare(engine, candidates, tally):
    for candidate in candidates:
        taken = engine.accepts(candidate)
        tally["accepted" if taken else "handed over"] += 1
        if taken:
            report = engine.explain(candidate)
            assert report.ok and not report.unchecked, f"{candidate!r}\n{report}"


def dressed_mutants(engine, record, dress):
    for mutant in mutants(engine.spec.root, record):
        with contextlib.suppress(TypeError, AttributeError):  # a number as a key suits only a mapping
            yield dress(mutant)
