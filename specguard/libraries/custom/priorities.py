"""Where a user's class takes priorities, and which values would harm it.

The methods are found by their names. Their source is read only once a doubtful value has come.
"""

from __future__ import annotations

import ast
import functools
import inspect
import re
import sys
import textwrap
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from specguard.guarding import Call, Guard, Interceptor
from specguard.guarding.buffer_rules import priorities
from specguard.guarding.subclass import is_method, unguarded

_UPDATES = re.compile(r"(^|_)(update|set|assign|mutate|change|reprioriti[sz]e)(_|$)")
_PRIORITY = re.compile(r"(\w+_)?prio(s|rity|rities)?(_(batch|list|values?|array))?")
_ERROR = re.compile(r"(\w+_)?(errors?|errs?|tds?|deltas?|loss|losses)")
_WEIGHT = re.compile(r"(\w+_)?(weights?|ps?|values?|scores?)")
_INDEX = re.compile(
    r"(\w+_)?(i|ids?|idx|idxs|idxes|ix|ixs|inds?|index|indexes|indices|keys?|leaf|leaves)(_\w+)?"
)
_CLASS = re.compile(r"(?i:prior|sum_?tree|segment_?tree)|PER")
_UNSIGNED = {"abs", "abs_", "fabs", "absolute", "square", "norm", "relu", "softplus", "sigmoid", "tanh"}
_CLIPS = {"clip", "clip_", "clamp", "clamp_"}
_FLOORS, _CEILINGS = {"max", "maximum", "fmax", "clamp_min"}, {"min", "minimum", "fmin", "clamp_max"}
_MENDS = {"isnan", "isfinite", "nan_to_num"}
#: Calls of a buffer that goes by the order of its priorities, or by their exponentials.
_RANKS = {"heappush", "heappushpop", "heapify", "nlargest", "argsort", "sort", "sorted", "topk", "argmax"}
_RANKS |= {"argpartition", "insort", "rankdata", "softmax", "exp"}
_MOST_FUNCTIONS = 200


class Parameter(NamedTuple):
    name: str
    position: int

    def of(self, call: Call) -> Any:
        return call.args[self.position] if self.position < len(call.args) else call.keywords.get(self.name)


def _parameter(method: Any, *patterns: re.Pattern[str]) -> Parameter | None:
    """The first parameter that the first pattern fits, or else the second, and so on."""
    try:
        own = list(inspect.signature(method).parameters.values())[1:]
    except (TypeError, ValueError):
        return None
    for pattern in patterns:
        for at, each in enumerate(own):
            # `max_priority` is a setting, and `use_priority=True` a switch.
            is_setting = isinstance(each.default, bool) or each.name.startswith(("max_", "min_"))
            if pattern.fullmatch(each.name.lower()) and not is_setting and each.kind is not each.VAR_KEYWORD:
                return Parameter(each.name, at if each.kind <= each.POSITIONAL_OR_KEYWORD else sys.maxsize)
    return None


def updates(cls: type) -> dict[str, Parameter]:
    """The methods that change priorities. An agent's `update_weights(weights)` takes no indices, and is none."""
    found = {}
    for name in dir(cls):
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
        if name.startswith("_") or not _UPDATES.search(words) or not is_method(cls, name):
            continue
        method = getattr(cls, name)
        indexed, says_so = _parameter(method, _INDEX) is not None, "prio" in words
        patterns = [_PRIORITY, _ERROR] if indexed or says_so else []
        if indexed and (says_so or "weight" in words or _CLASS.search(cls.__name__)):
            patterns.append(_WEIGHT)
        if parameter := _parameter(method, *patterns):
            found[name] = parameter
    return found


def of_insert(cls: type, name: str) -> Parameter | None:
    """The priority of a new step. In a class with no priorities to update, an `error` is one of its fields."""
    return _parameter(getattr(cls, name), _PRIORITY, *([_ERROR] if updates(cls) else []))


class _Handler(functools.partial[Any]):
    is_guessed = True


def handlers(cls: type) -> dict[str, Callable[..., Any]]:
    return {name: _Handler(_update, parameter) for name, parameter in updates(cls).items()}


def _update(parameter: Parameter, self: Interceptor, buffer: Any, call: Call) -> Any:
    # The method may go on to insert or to sample.
    return self.with_checks(call) if passes(self.guard, buffer, call, parameter) else None


def passes(guard: Guard, buffer: Any, call: Call, parameter: Parameter) -> bool:
    harms = functools.partial(would_harm, buffer, call.name, parameter.name)
    return priorities.check(guard, parameter.name, parameter.of(call), harms)


def as_in_library(buffer: Any, call: Call, parameter: str, harms: priorities.Harms) -> priorities.Harms:
    """`harms`, less what a user's subclass of a library's buffer mends in its own version of the method."""

    def both(kind: priorities.Kind) -> bool:
        module = getattr(getattr(unguarded(type(buffer)), call.name), "__module__", "")
        is_own = module.partition(".")[0] not in ("ray", "tianshou", "torchrl")
        return harms(kind) and (not is_own or would_harm(buffer, call.name, parameter, kind))

    return both


def would_harm(buffer: Any, method: str, parameter: str, kind: priorities.Kind) -> bool:
    """A negative value is right where the code takes its size, sets a floor, or only ranks by it."""
    own = (value for value in getattr(buffer, "__dict__", {}).values() if hasattr(value, "__dict__"))
    parts = (type(value) for value in own if not _is_installed(type(value), type(buffer)))
    return kind in _harmful(unguarded(type(buffer)), frozenset(parts), method, parameter)


def _is_installed(cls: type, beside: type) -> bool:
    """Whether the class is of a package such as NumPy, and not written along with the buffer."""
    package = cls.__module__.partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    foreign = package in sys.stdlib_module_names or "-packages" in file
    return foreign and package != beside.__module__.partition(".")[0]


@functools.lru_cache(maxsize=32)
def _harmful(cls: type, parts: frozenset[type], method: str, parameter: str) -> set[str]:
    members = [
        (name, vars(member).get("__specguard_original__", member))
        for owner in (cls, *parts)
        for base in owner.__mro__
        for name, member in vars(base).items()
        if inspect.isfunction(member)
    ]
    start = inspect.unwrap(getattr(cls, method))
    reached, trees = [start], list[ast.AST]()
    for function in reached:
        trees.append(tree := _tree(function))
        names = {name for name, _ in _calls(tree)}
        helpers = (getattr(function, "__globals__", {}).get(name) for name in names)
        for other in (*(member for name, member in members if name in names), *helpers):
            if inspect.isfunction(other) and other not in reached and len(reached) < _MOST_FUNCTIONS:
                reached.append(other)
    calls = [call for tree in trees for call in _calls(tree)]
    called = {name for name, _ in calls}
    if called & _MENDS:
        return set()
    everywhere = [call for _, member in members for call in _calls(_tree(member))]
    has_source = any(isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) for node in ast.walk(trees[0]))
    if any(name in _RANKS for name, _ in (*calls, *everywhere)) and not _has_power(trees):
        return {"nan"}
    limits = {name for name, node in calls if any(map(_is_limit, node.args)) or name.startswith("clamp_")}
    harmful = {"nan"} if called & _CLIPS or limits & _CEILINGS else {"nan", "infinite"}
    is_mended = (
        called & (_UNSIGNED | _CLIPS)
        or limits & _FLOORS
        or any(_is_square(node) or _is_test_of(node, parameter) for tree in trees for node in ast.walk(tree))
        # The absolute value may also be taken when sampling.
        or any(name in _UNSIGNED | _CLIPS and re.search("prio|err", ast.unparse(x)) for name, x in everywhere)
    )
    if has_source and not is_mended and (_PRIORITY.fullmatch(parameter) or _has_power(trees)):
        harmful.add("negative")
    return harmful


def _tree(function: Any) -> ast.AST:
    try:
        return ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, TypeError, SyntaxError, ValueError):
        return ast.Module([], [])


def _calls(tree: ast.AST) -> Iterator[tuple[str, ast.Call]]:
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Name(name) | ast.Attribute(_, name)):
                yield name, node
                if name == "map" and node.args:
                    yield ast.unparse(node.args[0]).rpartition(".")[2], node


def _has_power(trees: list[ast.AST]) -> bool:
    """`priority ** alpha` is the mark of sampling in proportion."""
    operator = any(isinstance(node, ast.Pow) for tree in trees for node in ast.walk(tree))
    return operator or any(name in ("pow", "power") for tree in trees for name, _ in _calls(tree))


def _is_limit(node: ast.expr) -> bool:
    """A floor or a ceiling, as opposed to the running `max(self.max_priority, p)` or `min(size + 1, capacity)`."""
    is_named = re.search(r"eps|floor|lower|upper|clip|\bcap\b|min_p|\be$", ast.unparse(node).lower())
    return isinstance(node, ast.Constant) or (isinstance(node, ast.Name | ast.Attribute) and bool(is_named))


def _is_square(node: ast.AST) -> bool:
    match node:
        case ast.BinOp(_, ast.Pow(), ast.Constant(2)) | ast.Call(
            ast.Attribute(_, "pow" | "power"), [*_, ast.Constant(2)]
        ):
            return True
        case ast.BinOp(left, ast.Mult(), right):
            return ast.dump(left) == ast.dump(right)
    return False


def _is_test_of(node: ast.AST, parameter: str) -> bool:
    """`if priority < 0:`, where a negative value stands for "use the greatest"."""
    if not isinstance(node, ast.If | ast.IfExp) or (
        isinstance(node, ast.If) and isinstance(node.body[0], ast.Raise)
    ):
        return False
    pattern = rf"\b({re.escape(parameter)}|p|prio|priority) ([<>]=? 0|[=!]= -1)"
    return re.search(pattern, ast.unparse(node.test)) is not None
