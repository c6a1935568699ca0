"""Checking each call of a layer."""

from __future__ import annotations

import dataclasses
import logging
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from specguard.arrays import Array, describe
from specguard.report import Path, Report, ValidationError, Violation
from specguard.report.text import dotted, escape, listing, quote
from specguard.watching.finiteness import LOW, arrays, code_names_a_mask, non_finite_in
from specguard.watching.network import Network

_LOG = logging.getLogger("specguard")


@dataclasses.dataclass
class _Call:
    layer: Any
    inputs: dict[str, Array]
    #: What each input held that is not finite. It is read first, as a layer may work in place.
    tainted: dict[str, list[str]]
    #: Whether a layer inside this one gave a mask.
    masked: bool = False


class _Pass(threading.local):
    """One thread's way through the network."""

    def __init__(self) -> None:
        self.calls: list[_Call] = []
        #: The first layer of this pass whose -inf was taken for a mask.
        self.masker: Any = None


class Watcher:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._layers = {id(layer): layer for _, layer in network.layers()}
        self._pass = _Pass()
        self._said: set[str] = set()

    def around(
        self, run: Callable[[], Any], layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        calls = self._pass.calls
        # Any layer that a watched one calls is watched too, since some are only built on the first call.
        if not calls:
            if id(layer) not in self._layers:
                return run()
            self._pass.masker = None
        named = {**{str(position): value for position, value in enumerate(args)}, **kwargs}
        given = args[0] if len(args) == 1 and not kwargs else named
        inputs = {dotted(("input", *path)): array for path, array in arrays(given)}
        call = _Call(
            layer, inputs, {name: found for name, x in inputs.items() if (found := non_finite_in(x))}
        )
        calls.append(call)
        try:
            if operands := [id(x) for x in self._network.operands(layer, args)]:
                self._check_devices(layer, {k: x for k, x in inputs.items() if id(x.value) in operands}, None)
            try:
                output = run()
            except RuntimeError as error:
                # A layer may move its inputs on purpose, so only its failure shows that it did not.
                if "device" in str(error).lower():
                    self._check_devices(layer, inputs, error)
                raise
            self._check_output(call, output)
            return output
        finally:
            calls.pop()

    def _check_devices(self, layer: Any, inputs: dict[str, Array], cause: Exception | None) -> None:
        weights = {dotted(path): x for path, x in arrays(self._network.weights(layer))}
        # torch takes a scalar on the CPU anywhere.
        tensors = {
            k: x for k, x in {**weights, **inputs}.items() if x.pinned and (x.shape or x.device != "cpu")
        }
        devices = list(dict.fromkeys(x.device for x in tensors.values()))
        if len(devices) < 2 or (cause is None and not weights):
            return
        home = devices[0] if weights else next(device for device in devices if device != "cpu")
        odd = {name: x.device for name, x in tensors.items() if x.device != home}
        usual = listing(name for name in tensors if name not in odd)
        hint = (
            f"On {home}: {usual}.\n"
            f"Fix: move {listing(odd)} with .to({home!r}), or move the layer to where its input is made."
        )
        path = self._path(layer)
        faults = tuple(
            Violation("device", path, home, f"{name} on {device}", hint, None, "tensors on different devices")
            for name, device in odd.items()
        )
        title = f"{self._label(layer)} has tensors on different devices"
        raise self._network.raisable(ValidationError(Report(faults), title)) from cause

    def _check_output(self, call: _Call, output: Any) -> None:
        for path, array in arrays(output):
            if array.hidden and array.hidden not in self._said:
                self._said.add(array.hidden)
                _LOG.warning(
                    "specguard: not checked for %s (%s)", self._label(self._network.root), array.hidden
                )
            found = non_finite_in(array)
            if found == [LOW] and self._is_mask(call):
                if self._pass.masker is None and not call.tainted:
                    self._pass.masker = call.layer
                for above in self._pass.calls:
                    above.masked = True
            elif found:
                raise self._network.raisable(self._non_finite(call, path, array, found))

    def _is_mask(self, call: _Call) -> bool:
        """Whether the layer's -inf was handed to it, or is made on purpose."""
        if (
            call.masked
            or [LOW] in call.tainted.values()
            or code_names_a_mask(call.layer, self._network.packages)
        ):
            return True
        return any(non_finite_in(x) == [LOW] for x in map(describe, self._network.constants(call.layer)) if x)

    def _non_finite(self, call: _Call, where: Path, array: Array, found: list[str]) -> ValidationError:
        values = array.numpy()
        bad = ~np.isfinite(values)
        if found != [LOW]:  # a mask beside the fault is not the fault
            bad &= values != -np.inf
        index = tuple(int(i) for i in np.unravel_index(int(bad.argmax()), bad.shape))
        count = int(np.count_nonzero(bad))
        got = str(values[index]) + (f" (first of {count:,})" if count > 1 else "")
        got += f" in {dotted(('output', *where))}" if where else ""
        path, hint = self._path(call.layer), self._cause(call)
        fault = Violation("non_finite", path, "finite values", got, hint, index, "NaN or infinity")
        title = f"{self._label(call.layer)} is the first whose output is not finite"
        return ValidationError(Report((fault,)), title)

    def _cause(self, call: _Call) -> str:
        weights = {dotted(path): non_finite_in(x) for path, x in arrays(self._network.weights(call.layer))}
        broken = {name: found for name, found in weights.items() if found}
        lines = [
            _state("inputs", call.tainted),
            _state("weights", broken) if weights else "It has no weights.",
        ]
        if self._pass.masker is not None and self._pass.masker is not call.layer:
            lines.append(
                f"The first -inf came from {self._label(self._pass.masker)}, and was taken for a mask."
            )
        if any(found != [LOW] for found in broken.values()) or (broken and not call.tainted):
            fix = "look at the last update: the loss, the gradients and the learning rate."
        elif any(found != [LOW] for found in call.tainted.values()):
            fix = "look at the data, and at the code that runs between the layer before and this one."
        elif call.tainted or call.masked:
            fix = "look for a row that is masked entirely, or for arithmetic on masked values."
        else:
            fix = "look in this layer for an overflow, a division by zero, or a log or root of x <= 0."
        return "\n".join([*lines, f"Fix: {fix}"])

    def _name(self, layer: Any) -> Path | None:
        return next((path for path, known in self._network.layers() if known is layer), None)

    def _path(self, layer: Any) -> Path:
        return self._name(layer) or (type(layer).__name__,)

    def _label(self, layer: Any) -> str:
        root, kind, name = (
            escape(type(self._network.root).__name__),
            escape(type(layer).__name__),
            self._name(layer),
        )
        if name is None:
            return f"an unregistered layer ({kind}) of {root}"
        return (
            f"layer {quote('.'.join(map(str, name)), 200)} ({kind}) of {root}"
            if name
            else f"the network {root}"
        )


def _state(what: str, tainted: dict[str, list[str]]) -> str:
    if not tainted:
        return f"Its {what} were finite."
    held = listing(f"{name} held {' and '.join(found)}" for name, found in tainted.items())
    return f"Its {what} were not finite: {held}."
