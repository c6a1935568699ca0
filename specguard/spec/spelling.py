"""The many ways in which people write a dtype, a shape, a number or a flag, each brought to one form."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Iterator
from typing import Any, Final, Literal

import numpy as np

from specguard.arrays import describe, dtypes, sketch
from specguard.report import SpecError
from specguard.report.text import quote, unknown

Dim = int | str | None
Number = int | float
Bound = Number | tuple[Any, ...]
Finite = bool | Literal["allow_inf"]

#: The setting of `finite` that allows infinity and still forbids NaN.
ALLOW_INF: Final = "allow_inf"

_PREFIX = re.compile(r"(?:np|numpy|torch|tf|tensorflow|jnp|jax\.numpy|ml_dtypes)\.")
_ALIASES = {
    "double": "float64",
    "half": "float16",
    "long": "int64",
    "bool_": "bool",
    "boolean": "bool",
    "integer": "int",
    "floating": "float",
    "str": "string",
    "str_": "string",
    "bytes": "string",
    "torch.float": "float32",
    "torch.int": "int32",
}
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_DEVICE = re.compile(r"any|cpu|meta|(?:cuda|mps|xpu|tpu)(?::[0-9]{1,4})?")
_SHORT = re.compile(r"([^\[(]+)(\[.*\]|\(.*\))?", re.DOTALL)
_MAX_RANK = 32


@contextlib.contextmanager
def under(*key: str | int) -> Iterator[None]:
    """Put `key` in front of the key of a `SpecError` raised inside."""
    try:
        yield
    except SpecError as error:
        raise SpecError(error.problem, (*key, *error.key)) from None


def shown(value: Any) -> str:
    return quote(value) if isinstance(value, str | float) else sketch(value)


def dtype_names(value: Any) -> tuple[str, ...]:
    values = value if isinstance(value, list | tuple) else [value]
    if not values:
        raise SpecError("the list of dtypes is empty")
    return tuple(dict.fromkeys(map(_dtype_name, values)))


def _dtype_name(value: Any) -> str:
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        with contextlib.suppress(TypeError):  # abstract types such as np.floating go by their name
            if value is not np.floating and value is not np.integer:
                value = dtypes.of_numpy(np.dtype(value))
    if isinstance(value, type):
        value = value.__name__
    elif type(value).__module__.startswith(("torch", "tensorflow")):
        value = getattr(value, "name", None) or str(value)
    if not isinstance(value, str):
        raise SpecError(f"expected a dtype such as float32, got {shown(value)}")
    text = value.strip().lower()
    name = _ALIASES.get(text) or _PREFIX.sub("", text, count=1)
    name = _ALIASES.get(name, name)
    if name not in dtypes.NAMES:
        raise SpecError(unknown("dtype", value, dtypes.NAMES))
    return name


def short_form(text: str) -> tuple[list[str], str]:
    """The dtypes and the shape of `float32[84, 84]`."""
    match = _SHORT.fullmatch(text.strip())
    if match is None:
        raise SpecError(f"expected a dtype and shape such as float32[84, 84], got {quote(text)}")
    return match[1].split("|"), match[2] or "[]"


def shape(value: Any) -> tuple[Dim, ...]:
    if isinstance(value, str):
        text = value.strip()
        if not text:
            raise SpecError("the shape is blank; write [] for a scalar, or [null] for one axis of any size")
        if text[0] + text[-1] in ("[]", "()"):
            text = text[1:-1].strip()
        value = text.removesuffix(",").split(",") if text else []
    elif hasattr(value, "as_list") and value.rank is not None:
        value = value.as_list()
    elif not isinstance(value, list | tuple):
        value = value.tolist() if isinstance(value, np.ndarray) and value.ndim == 1 else [value]
    if len(value) > _MAX_RANK:
        raise SpecError(f"a shape has at most {_MAX_RANK} axes")
    return tuple(map(dim, value))


def dim(value: Any) -> Dim:
    if isinstance(value, str):
        text = value.strip()
        if text.lower() in ("null", "none", "?", "~"):
            return None
        if text.isidentifier() and text.lower() not in ("true", "false"):
            return text
        if re.fullmatch(r"[-+]?[0-9]{1,18}(\.0*)?", text):
            value = int(text.partition(".")[0])
    if value is None:
        return None
    if isinstance(value, int | np.integer) and not isinstance(value, bool) and -1 <= value < 2**63:
        return None if value == -1 else int(value)
    got = value if isinstance(value, int) and abs(value) < 2**64 else shown(value)
    raise SpecError(f"an axis is a size of 0 or more, a name, or null for any size; got {got}")


def number(value: Any) -> Number:
    if isinstance(value, str):
        value = _parsed_number(value)
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, int | float):
        raise SpecError(f"expected a number, got {shown(value)}")
    if isinstance(value, float) and math.isnan(value):
        raise SpecError("NaN is no bound or value; `finite: false` allows it")
    if isinstance(value, int) and abs(value) > dtypes.FLOAT_MAX["float64"]:
        raise SpecError("the number is too large for any dtype")
    return int(value) if isinstance(value, int) else float(value)


def _parsed_number(value: str) -> Any:
    text = value.strip().lower().replace("\N{MINUS SIGN}", "-")
    if text in ("true", "false"):
        return int(text == "true")
    text = re.sub(r"^([-+]?)(?:np|math|numpy)?\.(inf|nan)$", r"\1\2", text)
    for parse in (int, lambda digits: int(digits, 0), float):
        with contextlib.suppress(ValueError):
            result = parse(text)
            if isinstance(result, float) and math.isinf(result) and "inf" not in text:
                break
            return result
    return value


def bound(value: Any, names: tuple[str, ...]) -> Bound:
    """A number, or nested tuples of numbers. An array of one repeated number becomes that number."""
    array = None if isinstance(value, str | int | float) else describe(value)
    if array is not None:
        host = array.numpy()
        if host.size and (host == host.flat[0]).all():
            host = np.asarray(host.flat[0])
        if names == (array.dtype,) and array.dtype in ("float16", "float32"):
            host = host.astype(str).astype(np.float64)  # 4.8 and not 4.800000190734863: the same float32
        value = host.tolist()
    return _nested(value, 0)


def _nested(value: Any, depth: int) -> Bound:
    if not isinstance(value, list | tuple):
        return number(value)
    if not value or depth >= _MAX_RANK:
        raise SpecError("expected a number, or a nested list of numbers")
    rows = tuple(_nested(row, depth + 1) for row in value)
    if len({bound_shape(row) for row in rows}) > 1:
        raise SpecError("the rows of the list differ in length")
    return rows


def bound_shape(value: Bound) -> tuple[int, ...]:
    return (len(value), *bound_shape(value[0])) if isinstance(value, tuple) else ()


def flag(value: Any) -> bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, str) and value.strip().lower() in _FLAGS:
        return _FLAGS[value.strip().lower()]
    raise SpecError(f"expected true or false, got {shown(value)}")


def finite(value: Any) -> Finite:
    if isinstance(value, str) and value.strip().lower() == ALLOW_INF:
        return ALLOW_INF
    try:
        return flag(value)
    except SpecError:
        raise SpecError(f"expected true, false or {ALLOW_INF}, got {shown(value)}") from None


def strictness(setting: Finite) -> int:
    """Orders the settings of `finite`: a greater one lets fewer values through."""
    return (False, ALLOW_INF, True).index(setting)


def device(value: Any) -> str:
    text = str(value).strip().lower() if isinstance(value, str) or hasattr(value, "type") else ""
    text = re.sub("^gpu", "cuda", text).replace("cpu:0", "cpu")
    if not _DEVICE.fullmatch(text):
        raise SpecError(f"expected cpu, cuda, cuda:N or any, got {shown(value)}")
    return text


def choice(value: Any, what: str, options: tuple[str, ...]) -> str:
    text = value.strip().lower() if isinstance(value, str) else sketch(value)
    if text not in options:
        raise SpecError(unknown(what, text, options))
    return text
