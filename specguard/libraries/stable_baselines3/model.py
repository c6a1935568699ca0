"""An algorithm, whose guard is the guard of whichever buffer it holds."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import Any

from specguard.checking import Layout
from specguard.guarding import Call, Interceptor, intercepts
from specguard.guarding.attachment import attached
from specguard.guarding.library import find
from specguard.guarding.objects import guard_object
from specguard.libraries.stable_baselines3.replay import Replay
from specguard.libraries.stable_baselines3.rollout import Rollout
from specguard.report.text import escape

_ATTRIBUTES = ("replay_buffer", "rollout_buffer")


class Model(Interceptor):
    optional = ("load_replay_buffer",)  # on-policy algorithms have none
    automatic = False

    def setup(self, model: Any) -> None:
        self._adopt(model)

    def _adopt(self, model: Any) -> None:
        for name, buffer in _buffers(model):
            own = attached(buffer)
            if own is None or own.guard.counters is not self.guard.counters:
                child = self.guard.child(escape(type(buffer).__name__))
                setattr(model, name, guard_object(buffer, self.guard.settings, child))
                if isinstance(own := attached(getattr(model, name)), Replay):
                    own.expect_actions(scaled=True)
                elif isinstance(own, Rollout):
                    own.feeder = weakref.ref(model)
                    own.follow_feeder()

    @intercepts
    def _setup_model(self, model: Any, call: Call) -> Any:
        result = call()
        self._adopt(model)
        return result

    @intercepts
    def load_replay_buffer(self, model: Any, call: Call) -> Any:
        before = model.replay_buffer
        try:
            result = call()
            self._adopt(model)
            # The loaded steps never pass `add`.
            own = attached(model.replay_buffer)
            assert own is not None
            own.guard.method = "load_replay_buffer"
            if not own.check_contents(model.replay_buffer):
                model.replay_buffer = before
        except BaseException:
            model.replay_buffer = before
            raise
        return result

    @intercepts
    def _setup_learn(self, model: Any, call: Call) -> Any:
        self._adopt(model)  # the program may have assigned another buffer
        for _, buffer in _buffers(model):
            if (own := attached(buffer)) is not None:
                own.guard.forget()  # the env may be reset
        return call()

    def contents(self, model: Any) -> Iterator[tuple[Any, Layout]]:
        for _, buffer in _buffers(model):
            kind = find(type(buffer), self.guard.settings)
            assert kind is not None
            yield from kind(self.guard).contents(buffer)


def _buffers(model: Any) -> list[tuple[str, Any]]:
    return [(name, vars(model)[name]) for name in _ATTRIBUTES if vars(model).get(name) is not None]
