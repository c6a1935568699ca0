"""What must hold for the arrays of every framework."""

import numpy as np
import pytest

from specguard import Field, Spec, ValidationError, adapt, check


class FrameworkChecks:
    """Subclasses give `tensor`, which converts a NumPy array, and `bfloat16`, which converts a list."""

    SPEC = Spec({"obs": Field("float32[2]", min=-1, max=[1, 2]), "action": Field("int32", values=[0, 2])})

    def record(self, obs=((0, 2),), action=(2,), dtype="float32"):
        return {"obs": self.tensor(np.array(obs, dtype)), "action": self.tensor(np.array(action, "int32"))}

    @pytest.mark.parametrize(
        ("changes", "expected"),
        [
            ({}, []),
            ({"obs": [[0, np.nan]]}, [("non_finite", (0, 1))]),
            ({"obs": [[2, 2]], "action": [1]}, [("bounds", (0, 0)), ("bounds", (0,))]),
            ({"dtype": "float16"}, [("dtype", None)]),
            ({"action": [[2]]}, [("shape", None)]),
        ],
    )
    def test_the_verdict_is_the_same_as_for_numpy(self, changes, expected):
        found = check(self.record(**changes), self.SPEC, ("batch",)).violations
        assert [(fault.code, fault.index) for fault in found] == expected

    def test_bfloat16_is_compared_in_its_own_precision(self):
        field = Field("bfloat16[1]", max=0.1)
        assert check(self.bfloat16([0.1]), field).ok
        assert [check(self.bfloat16([x]), field).violations[0].code for x in (0.101, np.nan)] == [
            "bounds",
            "non_finite",
        ]

    def test_adapters_keep_the_framework(self):
        values = np.arange(24, dtype="int32").reshape(1, 2, 3, 4)
        field, data = Field("float32[3, 4, 2]", max=20), self.tensor(values)
        fixed = adapt(data, field, allow=["axes", "cast", "transpose", "clip"])
        assert type(fixed) is type(data)
        np.testing.assert_equal(np.asarray(fixed), np.moveaxis(values[0], 0, -1).clip(max=20))
        with pytest.raises(ValidationError, match="uint8 cannot hold 300"):
            adapt(self.tensor(np.array([300], "int32")), Field("uint8[1]"))
