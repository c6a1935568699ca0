"""What the source text of a user's class tells before any call: the names of a step's parts, and where they go.

The text is parsed and never run. Where there is none, as in an interactive session, nothing is learned from it.
"""

from __future__ import annotations

import ast
import dataclasses
import gc
import inspect
import textwrap
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

#: Calls that hand on the same numbers, as long as they are given nothing else.
_SAME_NUMBERS = frozenset(
    {
        "array",
        "asarray",
        "as_tensor",
        "tensor",
        "from_numpy",
        "copy",
        "clone",
        "detach",
        "cpu",
        "numpy",
        "item",
    }
)


class Assignment(NamedTuple):
    """`self.attribute[index] = parameter`"""

    attribute: str
    #: Whether the index is a single expression, and so picks whole rows.
    whole_rows: bool


def _tree(code: Any) -> ast.AST:
    try:
        return ast.parse(textwrap.dedent(inspect.getsource(code)))
    except (OSError, TypeError, SyntaxError, ValueError):
        return ast.Module([], [])


def assignments(method: Callable[..., Any]) -> dict[str, Assignment]:
    """The parameters that the method always writes, unchanged, into an array of its object."""
    original: Any = getattr(method, "__specguard_original__", None)
    if original is getattr(method, "__wrapped__", method):
        method = original  # `specguard run` has hooked it, which changes nothing
    if hasattr(method, "__wrapped__"):  # a decorator may change them first
        return {}
    function = next((node for node in ast.walk(_tree(method)) if isinstance(node, ast.FunctionDef)), None)
    if function is None or not function.args.args:
        return {}
    # A parameter that is used in any other way may be changed, checked, or the reason to return early.
    uses = [node.id for node in ast.walk(function) if isinstance(node, ast.Name)]
    # After `place = (step, env)`, that one name indexes two axes.
    tuples = {
        target.id
        for node in ast.walk(function)
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Tuple)
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    found = {}
    for target, value in (pair for statement in function.body for pair in _writes(statement)):
        while isinstance(value, ast.Call) and (inner := _unwrapped(value)) is not None:
            value = inner
        match target, value:
            case ast.Subscript(ast.Attribute(ast.Name(owner), attribute), index), ast.Name(name):
                if owner == function.args.args[0].arg and uses.count(name) == 1:
                    in_part = isinstance(index, ast.Tuple | ast.Slice) or getattr(index, "id", "") in tuples
                    found[name] = Assignment(attribute, not in_part)
    return found


def _writes(statement: ast.stmt) -> Iterator[tuple[ast.expr, ast.expr]]:
    match statement:
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
            yield from zip(targets, values, strict=False)
        case ast.Assign([target], value):
            yield target, value
        case ast.Expr(ast.Call(ast.Attribute(_, "copyto"), [target, value])):
            yield target, value
        case ast.Expr(ast.Call(ast.Attribute(target, "copy_"), [value])):
            yield target, value


def _unwrapped(call: ast.Call) -> ast.expr | None:
    if isinstance(call.func, ast.Attribute) and call.func.attr in _SAME_NUMBERS and not call.keywords:
        return call.func.value if not call.args else call.args[0] if len(call.args) == 1 else None
    return None


def part_names(buffer: Any, method: Callable[..., Any], count: int) -> list[str] | None:
    """What the user calls the `count` parts of a step that comes as `*args` or as a plain tuple."""
    function = inspect.unwrap(method)
    code, own = getattr(function, "__code__", None), getattr(buffer, "__dict__", {})
    cells = gc.get_referents(*getattr(function, "__closure__", None) or ())
    scopes = (own, *map(vars, type(buffer).__mro__), getattr(function, "__globals__", {}))
    for value in (
        *(scope[name] for name in getattr(code, "co_names", ()) for scope in scopes if name in scope),
        *cells,
    ):
        if isinstance(value, type):  # the namedtuple or dataclass that the method builds
            fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
            names = list(getattr(value, "_fields", ())) or [field.name for field in fields]
            if len(names) == count:
                return names
    # Or else `s, a, r = step`, in the method or anywhere in its class.
    methods = (
        member
        for base in type(buffer).__mro__
        for member in vars(base).values()
        if inspect.isfunction(member)
    )
    for tree in map(
        _tree,
        (function, *(each for each in methods if each.__module__ == getattr(function, "__module__", ""))),
    ):
        for node in ast.walk(tree):
            targets = (
                node.targets if isinstance(node, ast.Assign) and not isinstance(node.value, ast.Tuple) else []
            )
            for target in targets or ([node.target] if isinstance(node, ast.For | ast.comprehension) else []):
                names = [item.id for item in getattr(target, "elts", ()) if isinstance(item, ast.Name)]
                if len(set(names)) == len(getattr(target, "elts", ())) == count > 2:
                    return names
    return None
