"""Reading a pickle as plain data. Nothing that it names is imported or called, not even NumPy."""

from __future__ import annotations

import io
import itertools
import math
import pickle
import re
import struct
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from specguard.report.text import quote
from specguard.sources.base import SourceError
from specguard.sources.columns import BFLOAT16, Column, viewed
from specguard.spec.field import MAX_LEVELS

_DTYPE_CODE = re.compile(r"[biufcSUO][0-9]{1,9}")
_MOST_NODES = 1_000_000
_OUTSIDE = "the pickle refers to data that was saved outside it; save it with a plain pickle.dump"


class Stub:
    """Stands in for an object of any class, and keeps what it would have been built from."""

    #: The dotted name of the class or function. Each name gets a subclass.
    name: ClassVar[str] = ""
    args: tuple[Any, ...]
    state: Any
    items: list[Any]
    entries: dict[Any, Any]
    #: Whether loading would have called `name`, as opposed to making a bare instance of it.
    called: bool

    def __new__(cls, *args: Any, **keywords: Any) -> Stub:
        # cloudpickle saves a class of the main script as a call, so `cls` may be that call's stub.
        self = object.__new__(cls if isinstance(cls, type) else Stub)
        self.args, self.state, self.items, self.entries, self.called = args, None, [], {}, False
        return self

    def __init__(self, *args: Any, **keywords: Any) -> None:
        self.called = True

    def __call__(self, *args: Any, **keywords: Any) -> Stub:
        return type(self)(*args)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def append(self, item: Any) -> None:
        self.items.append(item)

    def extend(self, items: Any) -> None:
        self.items.extend(items)

    @property
    def attributes(self) -> dict[Any, Any]:
        parts = self.state if isinstance(self.state, tuple) else (self.state,)  # with slots, a pair of dicts
        return {key: value for part in parts if isinstance(part, dict) for key, value in part.items()}


class _Bounded:
    """A file from which a false size cannot make `read` allocate more than the file holds."""

    def __init__(self, file: Any) -> None:
        self._read, self.readline = file.read, file.readline
        start, self._size = file.tell(), file.seek(0, io.SEEK_END)
        file.seek(start)

    def read(self, size: int) -> bytes:
        return self._read(min(size, self._size))


class _Unpickler(pickle._Unpickler):
    """The pure-Python unpickler: the C one allocates whatever a damaged size or memo index asks for."""

    dispatch = dict(pickle._Unpickler.dispatch)  # noqa: RUF012
    read: Any
    append: Any
    stack: list[Any]

    def __init__(self, file: Any, persistent: Callable[[Any], Any] | None) -> None:
        super().__init__(_Bounded(file), encoding="latin1")
        self._stubs: dict[str, type[Stub]] = {}
        self._persistent = persistent

    def find_class(self, module: str, name: str) -> type[Stub]:
        full = f"{module}.{name}".replace("numpy._core.", "numpy.core.").replace("__builtin__.", "builtins.")
        if full.startswith("joblib.numpy_pickle."):  # raw bytes follow, which are no part of the pickle
            raise SourceError(
                "it was saved by joblib, which specguard does not read; use pickle.dump or np.savez"
            )
        if full not in self._stubs:
            self._stubs[full] = type("Stub", (Stub,), {"name": full})
        return self._stubs[full]

    def persistent_load(self, pid: Any) -> Any:
        if self._persistent is None:
            raise SourceError(_OUTSIDE)
        return self._persistent(pid)

    def get_extension(self, code: int) -> None:
        raise SourceError(  # the cache of extensions holds real classes
            "the pickle names a class by an extension code, which specguard does not read"
        )

    def _load_buffer(self) -> None:
        raise SourceError(_OUTSIDE)

    def _load_bytearray(self) -> None:
        (size,) = struct.unpack("<Q", self.read(8))
        self.append(self.read(min(size, 1 << 62)))

    def _load_state(self) -> None:
        state, target = self.stack.pop(), self.stack[-1]
        if not isinstance(target, Stub):
            raise pickle.UnpicklingError("it sets the state of something that has none")
        target.state = state

    dispatch[pickle.BYTEARRAY8[0]] = _load_bytearray  # type: ignore[assignment]
    dispatch[pickle.NEXT_BUFFER[0]] = _load_buffer  # type: ignore[assignment]
    dispatch[pickle.BUILD[0]] = _load_state  # type: ignore[assignment]


def load(file: Any, persistent: Callable[[Any], Any] | None = None) -> Any:
    """Built-in values, with a `Stub` for each object."""
    try:
        return _Unpickler(file, persistent).load()
    except SourceError:
        raise
    except (EOFError, struct.error):
        raise SourceError("the pickle is cut short") from None
    except (pickle.UnpicklingError, LookupError, ValueError) as error:
        raise SourceError(f"the pickle is damaged or cut short: {quote(error, 100)}") from None


def unwrapped(value: Any) -> Any:
    """What a stub stands for, if it is on the allow-list: NumPy and JAX arrays, and the standard containers.

    Only the top level is resolved. Any other stub comes back as it is.
    """
    if not isinstance(value, Stub):
        return value
    match value.name, value.args:
        case "numpy.core.multiarray._reconstruct", _:
            _, shape, dtype, fortran, data = value.state
            return _array(data, dtype, shape, bool(fortran))
        case "jax._src.array._reconstruct_array", (_, _, (_, shape, dtype, fortran, data), _):
            return _array(data, dtype, shape, bool(fortran))
        case "numpy.core.numeric._frombuffer", (data, dtype, shape, order, *axes):
            if order == "K" and axes:
                return _array(data, dtype, shape, False).transpose(axes[0])
            return _array(data, dtype, shape, order == "F")
        case "numpy.core.multiarray.scalar", (dtype, data):
            return _array(data, dtype, (), False)[()]
        case "_codecs.encode", (str(text), "latin1"):
            return text.encode("latin1")
        case "builtins.bytes", ():
            return b""
        case "collections.OrderedDict" | "collections.defaultdict", _:
            return value.entries
        case "collections.deque", _:
            return value.items
        case "specguard.guarding.stored.restore", _:
            return unwrapped(_unguarded(value))
    return value


def _unguarded(guarded: Stub) -> Any:
    """The stub that the buffer would have been pickled as without its guard."""
    _, _, _, _, items, entries = guarded.args
    plain = Stub.__new__(Stub)
    plain.state = guarded.state
    plain.items, plain.entries = [*(items or ()), *guarded.items], {**dict(entries or ()), **guarded.entries}
    return plain


def dtype_of(stub: Stub) -> np.dtype[Any]:
    code, order = stub.args[0], stub.state[1]
    if isinstance(code, type) and issubclass(code, Stub):  # a dtype from outside NumPy is saved as its class
        code = code.name
    if code == "ml_dtypes.bfloat16" and order != ">":
        return BFLOAT16
    if stub.name != "numpy.dtype" or not _DTYPE_CODE.fullmatch(code) or order not in ("<", ">", "|", "="):
        raise SourceError(f"it holds an array of dtype {quote(code)}, which specguard does not read")
    return np.dtype(object if code[0] == "O" else order + code)


def _array(data: Any, stub: Stub, shape: Any, fortran: bool) -> Any:
    if (dtype := dtype_of(stub)).kind != "O":
        return viewed("an array", unwrapped(data), shape, dtype, fortran)
    if not isinstance(data, list) or len(data) != math.prod(shape):
        raise SourceError("the pickle is damaged: an object array has the wrong length")
    cells = np.empty(len(data), object)
    for position, cell in enumerate(data):
        cells[position] = plain(cell)
    return cells.reshape(shape)


def plain(value: Any, unwrap: Callable[[Any], Any] = unwrapped) -> Any:
    """One step as arrays, scalars and built-in containers throughout. An object becomes its attributes."""
    nodes = itertools.count()

    def converted(value: Any, depth: int) -> Any:
        if depth > MAX_LEVELS or next(nodes) > _MOST_NODES:
            raise SourceError("a step in it contains itself, or is too deep or too large to be one")
        value = unwrap(value)
        if isinstance(value, Column):
            return value.read(())
        if isinstance(value, Stub):
            refuse_calls(value)
            # A namedtuple is pickled as its values, without their names.
            value = value.args or value.attributes or value.entries or value.items
        if isinstance(value, dict):
            return {str(key): converted(inner, depth + 1) for key, inner in value.items()}
        if isinstance(value, list | tuple):
            return tuple(converted(inner, depth + 1) for inner in value)
        return value

    return converted(value, 0)


def load_array(name: str, data: Any) -> NDArray[Any]:
    """The array that `data`, bytes or an open file, is the pickle of."""
    array = unwrapped(load(io.BytesIO(data) if isinstance(data, bytes) else data))
    if isinstance(array, Stub):
        refuse_calls(array)
    if not isinstance(array, np.ndarray):
        raise SourceError(f"{quote(name)} is pickled, and is no array")
    return array


def refuse_calls(value: Stub) -> None:
    if value.name.startswith("torch._utils._rebuild_tensor"):
        raise SourceError("it holds tensors that were pickled by hand; save it with torch.save")
    if value.called:
        raise SourceError(
            f"loading it would call {quote(value.name)}, which is not on the allow-list; "
            "save plain arrays or tensors, in dicts, lists, tuples or deques"
        )
