"""Guards for cpprb's replay buffers. cpprb itself is not imported, so programs that do not use it pay nothing."""

import math

import numpy as np

from specguard import Field, Spec
from specguard.extend import Layout, Library

ONE_STEP = Layout(ordered=True, extra_keys=["priorities"])
#: These may be one env's steps in order, or one step of many envs.
MANY_STEPS = Layout("batch", extra_keys=["priorities", "discounts"])
SAMPLE = Layout("batch", extra_keys=["weights", "indexes"], cast=True)
#: Once the ring is full, or where envs take turns, rows are not in order of time.
STORED = Layout("rows", cast=True)


class ReplayBuffers(Library):
    classes = ("cpprb.ReplayBuffer",)
    clears = ("clear",)

    def describe(self, buffer):
        arrays = _arrays(buffer)
        #: By field, the shape of one step.
        self.shapes = {name: self._shape(name, array) for name, array in arrays.items()}
        fields = {name: _field(array.dtype, self.shapes[name]) for name, array in arrays.items()}
        return Spec(fields, extra="allow")  # cpprb skips the keys that it does not know

    def stores_sequences(self, buffer):
        """With `next_of`, a step's next observation is read from the row after it."""
        return buffer.is_Nstep() or any(name.startswith("next_") for name in _arrays(buffer))

    def on_add(self, buffer, method, /, **given):
        record = {name: _as_array(value) for name, value in given.items()}
        known = {name: shape for name, shape in self.shapes.items() if name in record}
        # cpprb tells one step from several by the number of elements.
        steps = min((_size(record[name]) // math.prod(shape) for name, shape in known.items()), default=1)
        leading = (steps,) if steps > 1 else ()
        record |= {name: _reshaped(record[name], leading, shape) for name, shape in known.items()}
        return self.check_insert(record, MANY_STEPS if leading else ONE_STEP, lambda new: method(**new))

    def on_on_episode_end(self, buffer, method, /, *args, **kwargs):
        """With `Nstep`, it passes sums of rewards to `add`. What an intercepted method calls is not checked."""
        return method(*args, **kwargs)

    def on_sample(self, buffer, method, /, *args, **kwargs):
        batch = method(*args, **kwargs)
        if buffer.is_Nstep():  # its rewards are sums, which the spec of one step does not describe
            return batch
        checked = self.check_sample(self._as_in_spec(batch), SAMPLE)
        return {name: array.reshape(batch[name].shape) for name, array in checked.items()}

    def contents(self, buffer):
        if buffer.is_Nstep():
            raise TypeError("a buffer with Nstep holds sums of rewards, and not the steps that went in")
        yield self._as_in_spec(_arrays(buffer)), STORED

    def _shape(self, name, array):
        """cpprb gives a single number the shape (1,). Here it is (), unless the spec says otherwise."""
        field = self.spec.fields.get(name) if self.spec else None
        is_number = array.shape[1:] == (1,) and (field is None or field.shape == ())
        return () if is_number else array.shape[1:]

    def _as_in_spec(self, batch):
        return {name: x.reshape(len(x), *self._shape(name, x)) for name, x in batch.items()}


def _arrays(buffer):
    arrays = buffer.get_all_transitions()
    if buffer.is_Nstep():
        arrays.pop("discounts", None)  # cpprb computes it
    return arrays


def _field(dtype, shape):
    """What cpprb, which casts in silence, can store in an array of this dtype without harm."""
    if dtype.kind == "f":
        return Field(f"{dtype.name}|float|int|bool", shape)
    if dtype.kind in "iu":
        return Field(f"{dtype.name}|int|bool", shape)
    return Field("bool|int|float", shape)


def _as_array(value):
    """cpprb takes lists too. What makes no array is left as it is, for the guard to report."""
    try:
        return np.asarray(value) if isinstance(value, list | tuple) else value
    except ValueError:
        return value


def _size(value):
    return math.prod(getattr(value, "shape", ()))


def _reshaped(value, leading, shape):
    """The value with the spec's shape, if it differs only by an axis of size 1 where that is usual."""
    own, wanted = getattr(value, "shape", ()), (*leading, *shape)
    usual = [(1, *wanted)] if math.prod(shape) > 1 else [leading, (*leading, 1), (1, *leading, 1)]
    return np.reshape(value, wanted) if own != wanted and own in usual else value
