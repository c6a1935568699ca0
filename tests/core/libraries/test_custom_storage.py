"""What a hand-written buffer's own arrays do with a value decides how loud the guard is."""

import warnings

import numpy as np
import pytest

from specguard import Spec, SpecWarning, ValidationError, guard, stats


class Plain:
    """Its source says where the value goes."""

    def __init__(self, dtype, shape=()):
        self.values, self.count = np.zeros((100, *shape), dtype), 0

    def push(self, value):
        self.values[self.count] = value
        self.count += 1


class Looped(Plain):
    """Only watching it shows where the value goes."""

    def push(self, value):
        for column, item in [(self.values, value)]:
            column[self.count] = item
        self.count += 1


class Nested:
    """It has a ring of its own for the field, and no `__dict__`."""

    __slots__ = ("values",)

    def __init__(self, dtype, shape=()):
        self.values = Plain(dtype, shape)

    def push(self, value):
        self.values.push(value)


both_kinds = pytest.mark.parametrize("cls", [Plain, Looped])


def warm(cls, dtype, first, spec=None, **options):
    ring = guard(cls, spec, insert="push", **options)(dtype, np.shape(first))
    for _ in range(9):
        ring.push(first)
    return ring


@both_kinds
@pytest.mark.parametrize(
    ("dtype", "first", "later"),
    [
        ("i8", np.int64(2), np.int32(3)),
        ("d", np.full(2, 0.5, "f"), np.full(2, 0.1)),
        ("d", np.full(2, 0.5), [1.0, 2.0]),
        ("d", np.full(2, 0.5), np.ones((1, 2))),
        ("f", np.float32(2), np.full(1, 3, "f")),
    ],
)
def test_a_new_form_that_is_held_exactly_is_a_note(cls, dtype, first, later):
    ring = warm(cls, dtype, first)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # NumPy's own, on an array of one element
        if np.shape(later) == (1,):
            ring.values = ring.values[:, None]
        for _ in range(5):
            ring.push(later)
    counted = stats(ring)
    assert (counted.inserts, counted.warned, len(counted.notes)) == (14, 0, 1) and "value" in counted.notes[0]


@both_kinds
def test_a_new_form_that_is_rounded_warns_once_and_one_that_always_was_does_not(cls):
    ring = warm(cls, "f", np.full(2, 0.5, "f"))
    with pytest.warns(SpecWarning, match=r'(?s)rounds the new form.*ignore=\["dtype:value"\]') as caught:
        for _ in range(5):
            ring.push(np.full(2, 0.1))
    assert len(caught) == 1
    assert stats(warm(cls, "f", np.full(2, 0.1))).warned == 0


@both_kinds
@pytest.mark.parametrize("written", [False, True], ids=["no spec", "spec"])
@pytest.mark.parametrize(
    ("dtype", "first", "later", "field"),
    [
        ("i8", 2, 0.7, {"dtype": ["float", "int"]}),
        ("i8", np.float32(2), np.float32(0.7), "float32"),
        ("u1", np.full(2, 7), np.full(2, 300), "int64[2]"),
        ("e", np.float32(2), np.float32(1e6), "float32"),
    ],
)
def test_a_value_that_would_be_lost_is_refused_and_the_storage_blamed(
    cls, written, dtype, first, later, field
):
    ring = warm(cls, dtype, first, Spec({"value": field}) if written else None)
    with pytest.raises(ValidationError, match=r"(?s)has a fault.*allocate `values` as.*Nothing was written"):
        ring.push(later)
    assert ring.count == 9


def test_a_loss_at_the_first_insert_is_refused_or_else_said_to_be_stored():
    plain, looped = (guard(cls, insert="push")("i8", (2,)) for cls in (Plain, Looped))
    with pytest.raises(ValidationError, match="Nothing was written"):
        plain.push(np.array([2.5, 3.5]))
    with pytest.raises(ValidationError, match=r"(?s)insert 1 .*2\.5, stored as 2.*holds this step"):
        looped.push(np.array([2.5, 3.5]))
    assert (plain.count, looped.count) == (0, 1)


def test_a_loss_that_leaves_its_row_unchanged_is_seen():
    ring = warm(Looped, "i8", 0)
    with pytest.raises(ValidationError, match=r"0\.7, stored as 0"):
        ring.push(0.7)


@both_kinds
@pytest.mark.parametrize("later", [np.full(1, 2.0), [2.0], 2.0])
def test_a_value_that_would_be_broadcast_is_refused(cls, later):
    ring = warm(cls, "d", np.array([2.0, 3.0, 4.0]))
    with pytest.raises(ValidationError, match="broadcasts"):
        ring.push(later)
    assert ring.count == 9


def test_an_array_inside_a_helper_object_is_judged_too():
    ring = warm(Nested, "d", np.full(2, 0.5, "f"))
    ring.push(np.full(2, 0.1))
    assert stats(ring).notes == ("value also comes as float64",)
    with pytest.raises(ValidationError, match=r"(?s)0\.7, stored as 0.*`values\.values`"):
        warm(Nested, "i8", 0).push(0.7)


def test_none_is_refused_since_an_array_makes_nan_of_it():
    with pytest.raises(ValidationError, match="None in place of data"):
        warm(Plain, "d", 2.0).push(None)


class Masked(Plain):
    def push(self, next_obs):
        self.values[self.count], self.ended = next_obs, next_obs is None
        self.count += 1


class Skips(Plain):
    def push(self, next_obs):
        if next_obs is not None:
            self.values[self.count] = next_obs
        self.count += 1


def test_a_last_next_state_of_none_is_a_fault_only_where_it_is_stored_as_nan():
    with pytest.raises(ValidationError, match=r"(?s)next_obs .*None, stored as nan.*holds this step"):
        warm(Masked, "f", np.full(2, 0.5, "f")).push(None)
    ring = warm(Skips, "f", np.full(2, 0.5, "f"))
    ring.push(None)
    assert stats(ring).notes == ("next_obs also comes as None",)


def test_a_field_that_is_always_none_and_stored_as_nan_warns():
    class Optional(Plain):
        def push(self, action, value=None):
            self.values[self.count] = value
            self.count += 1

    with pytest.warns(SpecWarning, match="None, stored as nan") as caught:
        warm(Optional, "f", 1)
    assert len(caught) == 1


def test_a_written_spec_stays_strict_where_the_storage_would_not_mind():
    with pytest.raises(ValidationError, match=r"\[dtype\]"):
        warm(Plain, "d", np.ones(2, "f"), Spec({"value": "float32[2]"})).push(np.ones(2))


@pytest.mark.parametrize(
    "encode",
    [lambda x: x * 255, np.sign, lambda x: x > 0.5, lambda x: np.round(x * 10)],
    ids=["scaled", "sign", "threshold", "quantised"],
)
def test_a_buffer_that_encodes_its_input_is_not_blamed(encode):
    class Encodes(Plain):
        def push(self, value):
            value = encode(value)
            self.values[self.count] = value
            self.count += 1

    ring = guard(Encodes, insert="push")("u1", (3,))
    for value in [np.zeros(3), np.ones(3), *np.random.default_rng(0).random((60, 3))]:
        ring.push(value)
    assert (stats(ring).inserts, stats(ring).warned) == (62, 0)


@both_kinds
def test_a_frame_may_lose_the_fractions_of_its_pixels_and_no_more(cls):
    frame = np.random.default_rng(0).random((8, 8))
    ring = warm(cls, "u1", frame * 255)
    ring.push(frame * 3)  # a dark one
    assert (stats(ring).inserts, stats(ring).warned) == (10, 0)
    with pytest.raises(ValidationError, match="uint8 holds"):
        ring.push(frame * 999)
    with pytest.raises(ValidationError, match="uint8 holds"):
        warm(cls, "u1", frame * 3)


def test_an_index_of_two_axes_under_one_name_is_no_broadcast():
    class PerEnv(Plain):
        def push(self, value, env):
            place = (self.count, env)
            self.values[place] = value

    ring = guard(PerEnv, insert="push")("d", (3, 2))
    for env in range(3):
        ring.push(np.array([0.5, env]), env)
    assert (stats(ring).inserts, stats(ring).warned) == (3, 0)


def test_casting_a_sample_does_not_hide_that_the_storage_has_cut_its_values():
    class Cut(list):
        def sample(self):
            return {"value": np.zeros(4, np.uint8)}

    with pytest.raises(ValidationError, match="fractions are lost already"):
        guard(Cut, Spec({"value": "float32"}), sample="sample", adapt=True)().sample()
    with pytest.raises(ValidationError) as caught:
        guard(Cut, Spec({"value": "float32"}), sample="sample")().sample()
    assert "adapter" not in str(caught.value)


def test_watching_a_row_that_holds_infinity_gives_no_warning_of_numpys():
    ring = guard(Looped, insert="push", ignore="infinity")("f", (2,))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ring.push(np.array([0.5, -np.inf], "f"))
    assert stats(ring).inserts == 1
