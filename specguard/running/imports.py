"""Being told of modules as they are imported, without importing any."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class ImportWatch:
    """Calls `loaded(name, module)` for each `wanted` module: those there now, and those to come."""

    def __init__(self, wanted: Callable[[str], bool], loaded: Callable[[str, ModuleType], None]) -> None:
        self._wanted, self._loaded = wanted, loaded
        self._asking: set[str] = set()

    def start(self) -> None:
        sys.meta_path.insert(0, self)
        for name, module in list(sys.modules.items()):
            if self._wanted(name) and module is not None:
                self._loaded(name, module)

    def stop(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in self._asking or not self._wanted(name):
            return None
        self._asking.add(name)  # other import hooks ask every finder in turn too
        try:
            found = (f.find_spec(name, path, target) for f in list(sys.meta_path) if hasattr(f, "find_spec"))
            spec = next(filter(None, found), None)
        finally:
            self._asking.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec, self._loaded)  # type: ignore[assignment]
        return spec


class _Loader:
    """Stands in for a module's loader until the module runs, and leaves no trace on it."""

    def __init__(self, spec: ModuleSpec, loaded: Callable[[str, ModuleType], None]) -> None:
        self._loader: Any = spec.loader
        self._spec, self._loaded = spec, loaded

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._loaded(self._spec.name, module)
