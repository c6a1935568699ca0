import collections
import dataclasses

import numpy as np
import pytest

from specguard import Field, Spec, ValidationError, adapt, check

EVERY = ["axes", "cast", "transpose", "reshape", "clip", "drop_extra"]


def counting(*shape, dtype="f"):
    return np.arange(np.prod(shape, dtype=int), dtype=dtype).reshape(shape)


def test_conforming_data_comes_back_untouched():
    data = {"x": counting(3)}
    assert adapt(data, Spec({"x": "float32[3]"}), allow=EVERY) is data


@pytest.mark.parametrize(
    "container",
    [
        dict,
        collections.OrderedDict,
        collections.namedtuple("Step", "x y"),
        dataclasses.make_dataclass("Step", "xy", frozen=True),
    ],
)
def test_containers_keep_their_type_and_the_callers_data_stays(container):
    x, y = counting(1, 3), [counting(2, dtype="d")]
    spec = Spec({"x": "float32[3]", "y": Field(items=["float32[2]"])})
    data = container(x=x, y=y)
    fixed = adapt(data, spec)
    assert type(fixed) is container and check(fixed, spec).ok and not check(data, spec).ok
    assert x.shape == (1, 3) and y[0].dtype == np.float64


@pytest.mark.parametrize(
    ("shape", "field", "leading", "result"),
    [
        ((1, 18), "float32[18]", (), (18,)),
        ((18,), "float32[18]", ("batch",), (1, 18)),
        ((92, 1, 18), "float32[18]", ("time",), (92, 18)),
        ((1, 1, 18), "float32[18]", ("batch",), (1, 18)),
        ((1, 1), "float32", ("batch",), (1,)),
        ((5,), "float32[1]", ("batch",), (5, 1)),
        ((8, 8), "float32[8, 8, 1]", (), (8, 8, 1)),
    ],
)
def test_axes_of_size_one_are_added_and_removed_as_a_view(shape, field, leading, result):
    data = counting(*shape)
    fixed = adapt(data, Field(field), leading)
    assert fixed.shape == result and np.shares_memory(fixed, data)


def test_the_other_fields_settle_a_shape_that_has_two_readings():
    spec = Spec({"a": "float32[null]", "b": "float32"})
    assert adapt({"a": counting(5), "b": counting(5)}, spec, ("batch",))["a"].shape == (5, 1)
    assert adapt({"a": counting(5), "b": counting(1)}, spec, ("batch",))["a"].shape == (1, 5)


@pytest.mark.parametrize(
    ("value", "dtype", "result"),
    [
        (np.array([0.1]), "float32", np.float32(0.1)),
        (np.array([255]), "uint8", 255),
        (np.array([2.0]), "int64", 2),
        (np.array([1.0]), "bool", True),
        (np.array([2**24]), "float32", 2**24),
        (np.array([-(2.0**63)]), "int64", -(2**63)),
        (np.array([7], ">i4"), "int32", 7),
        ([3], "float32", 3),
        (3.0, "int64", 3),
    ],
)
def test_cast_converts_where_every_value_survives(value, dtype, result):
    fixed = adapt(value, Field(dtype, (1,)))
    assert (fixed.dtype, fixed[0]) == (np.dtype(dtype), result)


@pytest.mark.parametrize(
    ("value", "field", "leading", "reason"),
    [
        (np.array([300]), "uint8[1]", (), "uint8 cannot hold 300"),
        (np.array([-1]), "uint64[1]", (), "uint64 cannot hold -1"),
        (np.array([2.7]), "int64[1]", (), "int64 cannot hold 2.7"),
        (np.array([np.nan]), "int64[1]", (), "int64 cannot hold nan"),
        (np.array([2.0**63]), "int64[1]", (), "int64 cannot hold"),
        (np.array([2]), "bool[1]", (), "bool cannot hold 2"),
        (np.eye(4), "uint8[4, 4]", (), "scaled to 0..1"),
        (np.array([1e300]), "float32[1]", (), "float32 cannot hold 1e"),
        (np.array([2**24 + 1]), "float32[1]", (), "float32 cannot hold 16777217"),
        (np.array([2**63 - 1]), "float64[1]", (), "float64 cannot hold"),
        (np.array([1j]), "float64[1]", (), "does not convert"),
        ([[1], [1, 2]], "float32[2]", (), "rows"),
        (counting(2, 4), "float32[4, 2]", (), "reordering"),
        (counting(1), "float32[3]", (), "broadcasting"),
        (counting(3), "float32[3]", (4,), "broadcasting"),
        (counting(5, 3), "float32[3]", ("batch", "time"), r"\[5, 1, 3\] or as \[1, 5, 3\]"),
        (counting(1, 5, 3), "float32[3]", ("batch",), "dropping"),
        (counting(2, 3, 4), "float32[null, null, 5]", (), "reordering"),
        (np.array([np.inf, 2], "f"), Field("float32[2]", max=1), (), "would hide"),
    ],
)
def test_what_would_lose_or_scramble_data_is_refused_with_the_reason(value, field, leading, reason):
    with pytest.raises(ValidationError, match=f"Not adapted: .*{reason}"):
        adapt({"x": value}, Spec({"x": field}), leading, allow=EVERY)


@pytest.mark.parametrize(
    ("adapter", "value", "field", "result"),
    [
        ("transpose", counting(3, 4, 5), "float32[4, 5, 3]", np.moveaxis(counting(3, 4, 5), 0, -1)),
        ("transpose", counting(4, 5, 3), "float32[3, 4, 5]", np.moveaxis(counting(4, 5, 3), -1, 0)),
        ("reshape", counting(8), "float32[4, 2]", counting(4, 2)),
        ("reshape", counting(4, 2), "float32[8]", counting(8)),
        ("clip", counting(3), Field("float32[3]", min=0.5, max=[9, 9, 1]), [0.5, 1, 1]),
        ("drop_extra", {"a": True, "b": 2}, Field(fields={"a": "bool"}), {"a": True}),
    ],
)
def test_the_bolder_adapters_work_only_by_name(adapter, value, field, result):
    spec = Spec({"x": field})
    with pytest.raises(ValidationError):
        adapt({"x": value}, spec)
    np.testing.assert_equal(adapt({"x": value}, spec, allow=[adapter])["x"], result)


def test_the_result_is_checked_again():
    with pytest.raises(ValidationError, match="non_finite"):
        adapt(np.array([[np.nan]]), Field("float32[1]"))


def test_an_unknown_adapter_is_named():
    with pytest.raises(ValueError, match="Did you mean 'cast'"):
        adapt(1, Field("int8"), allow=["casts"])


@pytest.mark.parametrize("numbers", [(14, 10, False), [np.int32(14), np.int64(10), np.False_]])
def test_a_tuple_or_a_list_of_numpy_scalars_becomes_an_array(numbers):
    fixed = adapt(numbers, Field("uint8[3]"))
    assert (fixed.dtype, fixed.tolist()) == (np.uint8, [14, 10, 0])


def test_a_python_int_is_clipped_to_the_bound_itself():
    assert adapt(5, Field("float32", max=1.5), allow=["clip"]) == 1.5


def test_dropping_many_keys_rebuilds_the_record_once_and_spares_those_that_a_container_cannot_lose():
    class Counted(dict):
        copies = 0

        def __copy__(self):
            Counted.copies += 1
            return Counted(self)

    spec = Spec({"a": "bool", "pair": {"fields": {"x": "bool"}}})
    record = Counted(a=True, pair={"x": True}, **{f"junk{n}": n for n in range(50)})
    assert adapt(record, spec, allow=["drop_extra"]) == {"a": True, "pair": {"x": True}}
    assert Counted.copies == 1
    record["pair"] = collections.namedtuple("Pair", "x y")(True, True)
    with pytest.raises(ValidationError, match="cannot lose a field") as caught:
        adapt(record, spec, allow=["drop_extra"])
    assert [fault.path for fault in caught.value.report.violations] == [("pair", "y")]
