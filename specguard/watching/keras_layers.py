"""Keras models and layers, in Keras 2 and 3."""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from specguard.report import Path, ValidationError
from specguard.watching.network import Network

#: What a model keeps of its compiled steps, and the values that make it build eager ones.
_EAGER = {"train_function": None, "test_function": None, "predict_function": None, "_run_eagerly": True}


class KerasNetwork(Network):
    base_name = "Layer"
    packages = ("keras", "tf_keras", "tensorflow")

    def layers(self) -> Iterator[tuple[Path, Any]]:
        queue: list[tuple[Path, Any]] = [((), self.root)]
        seen = {id(self.root)}
        for path, layer in queue:
            yield path, layer
            for child in _children(layer):
                if id(child) not in seen:
                    seen.add(id(child))
                    queue.append(((*path, child.name), child))

    def weights(self, layer: Any) -> dict[str, Any]:
        try:
            inner = {id(weight) for child in _children(layer) for weight in child.weights}
            return {weight.name: _tensor(weight) for weight in layer.weights if id(weight) not in inner}
        except ValueError:  # a model that is not built yet
            return {}

    def constants(self, layer: Any) -> list[Any]:
        return [value for value in vars(layer).values() if getattr(value, "trainable", False) is False]

    @contextlib.contextmanager
    def uncompiled(self) -> Iterator[None]:
        """A graph that was traced earlier calls no layer, and one traced now would outlive the block."""
        with contextlib.ExitStack() as undo:
            for _, layer in self.layers():
                own = vars(layer)
                if "predict_function" in own:
                    undo.callback(own.update, {key: own.get(key) for key in _EAGER})
                    own.update(_EAGER)
            tf = sys.modules.get("tensorflow")
            if tf is not None:
                undo.callback(tf.config.run_functions_eagerly, tf.config.functions_run_eagerly())
                tf.config.run_functions_eagerly(True)
                undo.enter_context(warnings.catch_warnings())  # about a setting that the user never made
                warnings.filterwarnings("ignore", "Even though the `tf.config.experimental_run_functions")
            yield

    def raisable(self, error: ValidationError) -> ValidationError:
        # Or each enclosing layer would build a new error from the text, and lose the report.
        vars(error)["_keras_call_info_injected"] = True
        return error


def _children(layer: Any) -> list[Any]:
    return list(layer._flatten_layers(include_self=False, recursive=False))


def _tensor(weight: Any) -> Any:
    """Keras 3 wraps its backend's tensor; a TensorFlow variable has a method of that name."""
    return weight if callable(weight.value) else weight.value
