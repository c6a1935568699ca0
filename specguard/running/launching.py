"""Running `sys.argv[0]` in `__main__`.

`runpy.run_path` will not do: it takes the module away again before threads and exit handlers end.
"""

from __future__ import annotations

import ast
import importlib.machinery
import importlib.util
import os
import pkgutil
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

from specguard.report.text import escape
from specguard.running.options import Named

_Defined = Callable[[Any, Named], None]
_own_classes: dict[str, Callable[[Any], None]] = {}


def launch(module: bool, classes: list[Named], defined: _Defined, loaded: set[str]) -> None:
    target, main = sys.argv[0], vars(sys.modules["__main__"])
    path, spec = os.path.abspath(target), None
    if module:
        _search_first(os.getcwd(), loaded)
        sys.argv[0] = "-m"
        spec = _module(target)
        sys.argv[0] = path = spec.origin
    elif pkgutil.get_importer(path) is not None:  # a folder or a zip file
        _search_first(path, loaded, always=True)
        spec = importlib.machinery.PathFinder.find_spec("__main__", [path]) or _refuse(
            f"{target} has no __main__ module"
        )
        path = spec.origin or path
    else:
        _search_first(os.path.dirname(os.path.realpath(target)), loaded)
    loaders = importlib.machinery.SourceFileLoader, importlib.machinery.SourcelessFileLoader
    loader: Any = spec.loader if spec else loaders[path.endswith(".pyc")]("__main__", path)
    main.update(__file__=path, __cached__=spec and spec.cached, __loader__=loader, __spec__=spec)
    main["__package__"] = spec and spec.parent
    names = ("__main__", target if module else os.path.splitext(os.path.basename(path))[0])
    for named in classes:
        if named.module in names:
            _own_classes[named.name] = lambda cls, named=named: defined(cls, named)  # type: ignore[misc]
    exec(_code(loader, spec.name if spec else "__main__", path, spec is not None), main)


def own_class(cls: Any) -> Any:
    """The decorator that a class named with `--class` is given, where the script itself defines it."""
    _own_classes.get(getattr(cls, "__name__", ""), id)(cls)
    return cls


def _search_first(folder: str, loaded: set[str], always: bool = False) -> None:
    if sys.path[:1] == [""]:  # python -c put it there, unless told to keep the path safe
        sys.path[0] = folder
    elif always:
        sys.path.insert(0, folder)
    forget_shadowed(sys.path[:1], loaded)


def forget_shadowed(folders: list[str], loaded: set[str]) -> None:
    """Let the program import its own `signal.py`, say, although specguard has imported the standard one.

    `loaded` names the modules that were there before specguard. Those win under `python` too.
    """
    for name in sys.stdlib_module_names & (sys.modules.keys() - loaded):
        own = importlib.machinery.PathFinder.find_spec(name, folders)
        ours = getattr(sys.modules[name].__spec__, "origin", None)
        if own and own.origin and ours not in (own.origin, "built-in", "frozen"):
            for part in [part for part in sys.modules if part.partition(".")[0] == name]:
                del sys.modules[part]


def _module(name: str) -> Any:
    try:
        spec = None if name.startswith(".") else importlib.util.find_spec(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # the package is there, and its own import failed
        spec = None
    if spec is not None and spec.submodule_search_locations is not None:
        return _module(f"{name}.__main__")
    return _refuse(f"no module named {name}") if spec is None or spec.origin == "built-in" else spec


def _refuse(problem: str) -> Any:
    print(f"error: {escape(problem)}", file=sys.stderr)
    raise SystemExit(2)


def _code(loader: Any, name: str, path: str, imported: bool) -> CodeType:
    if path.endswith(".pyc") or (imported and not _own_classes):
        return loader.get_code(name)
    try:
        source = loader.get_data(path)
    except OSError as error:
        _refuse(f"cannot read {path}: {error.strerror}")
    if not _own_classes:
        return compile(source, path, "exec", dont_inherit=True)
    tree: Any = compile(source, path, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef) and node.name in _own_classes:
            decorator = ast.parse(f"__import__('sys').modules[{__name__!r}].own_class", mode="eval").body
            for part in ast.walk(decorator):
                ast.copy_location(part, node.decorator_list[0] if node.decorator_list else node)
            node.decorator_list.insert(0, decorator)
    return compile(tree, path, "exec", dont_inherit=True)
