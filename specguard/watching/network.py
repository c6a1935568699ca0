"""What `watch` needs from a framework's networks."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, ClassVar

from specguard.report import Path, ValidationError


class Network:
    #: The class that all layers derive from, and the packages that may define it.
    base_name: ClassVar[str]
    packages: ClassVar[tuple[str, ...]]

    def __init__(self, root: Any, base: type) -> None:
        self.root, self.base = root, base

    def layers(self) -> Iterator[tuple[Path, Any]]:
        """The root and every layer inside it, with their names."""
        raise NotImplementedError

    def weights(self, layer: Any) -> dict[str, Any]:
        """The layer's own tensors by name, without those of the layers inside it."""
        raise NotImplementedError

    def constants(self, layer: Any) -> list[Any]:
        """Those of its tensors that are not trained, such as a stored mask."""
        raise NotImplementedError

    def operands(self, layer: Any, args: tuple[Any, ...]) -> list[Any]:
        """The arguments that are sure to meet the layer's weights where they are, without being moved."""
        return []

    def uncompiled(self) -> contextlib.AbstractContextManager[Any]:
        """While this lasts, the network runs layer by layer in Python, as far as it can be made to."""
        return contextlib.nullcontext()

    @staticmethod
    def compiling() -> bool:
        """Whether a compiler is reading the Python code, and would stumble over the watcher's."""
        return False

    def raisable(self, error: ValidationError) -> ValidationError:
        """`error`, prepared to pass unchanged through the layers above."""
        return error
