import asyncio
import inspect
import pickle

import numpy as np
import pytest

from specguard import Field, Spec, SpecError, ValidationError, Validator, checked


def zeros(*shape):
    return np.zeros(shape, np.float32)


def faults(function, *args, **kwargs):
    with pytest.raises(ValidationError) as caught:
        function(*args, **kwargs)
    return [(fault.code, fault.path) for fault in caught.value.report.violations]


@checked(act="float32[n, 2]", returns="float32[n]")
def log_prob(act, keepdims=False, rows=None):
    """Sums."""
    return act.sum(1, keepdims=keepdims)[:rows]


def test_a_correct_call_is_passed_through_at_any_size():
    for size in (3, 3, 3, 1, 0, 5):
        assert log_prob(zeros(size, 2)).shape == log_prob(act=zeros(size, 2)).shape == (size,)


@pytest.mark.parametrize("size", [5009, 2, 1])
def test_a_column_for_a_vector_is_named_as_a_broadcast_hazard(size):
    alone = checked(x="float32[n]")(lambda x: x)
    pair = checked(x="float32[n]", y="float32[n]")(lambda x, y: x)
    for call, path in (
        (lambda: log_prob(zeros(size, 2), keepdims=True), "returns"),
        (lambda: alone(zeros(size, 1)), "x"),
        (lambda: pair(zeros(size), zeros(size, 1)), "y"),
    ):
        assert faults(call) == [("shape", (path,))]
        with pytest.raises(ValidationError, match=r"broadcast to \[N, N\]"):
            call()


def test_an_axis_name_binds_across_arguments_and_the_result():
    pair = checked(x="float32[n]", y="float32[n]")(lambda x, y: x)
    assert faults(pair, zeros(2), zeros(3)) == [("shape", ("y",))]
    for _ in range(4):  # also once the fast path is there
        log_prob(zeros(4, 2))
    with pytest.raises(ValidationError, match=r"(?s)result of log_prob\(\).*got float32\[3\].*n = 4"):
        log_prob(zeros(4, 2), rows=3)


def test_the_arguments_set_the_size_however_many_results_disagree():
    twice = checked(x="float32[n]", returns=("float32[n]", "float32[n]"))(lambda x: (x[1:], x[1:]))
    assert faults(twice, zeros(3)) == [("shape", ("returns", 0)), ("shape", ("returns", 1))]


def test_a_bad_argument_keeps_the_function_from_running():
    calls = []
    assert faults(checked(x="float32")(lambda x: calls.append(x)), np.nan) == [("non_finite", ("x",))]
    assert not calls


def test_a_function_may_change_its_arguments():
    pop = checked(batch={"x": "float32[n]"}, returns="float32[n]")(lambda batch: batch.pop("x"))
    assert pop({"x": zeros(2)}).shape == (2,)


def test_every_kind_of_parameter_is_bound():
    @checked(a="int", b="int", rest=("int",), c="int", mask="bool[n]", more={"d": "int"})
    def function(a, /, b=0.5, *rest, c, mask=None, **more):
        return a

    assert function(1, 2, 3, c=4, d=5) == 1
    found = faults(function, 0.5, 0.5, 0.5, c=0.5, mask=zeros(1), d=0.5)
    assert {path for _, path in found} == {("a",), ("b",), ("rest", 0), ("c",), ("mask",), ("more", "d")}
    assert ("dtype", ("b",)) in faults(function, 1, c=4, d=5)
    with pytest.raises(TypeError, match="missing 1 required"):
        function(1, 2, 3)


def test_methods_of_every_kind_are_checked():
    class Agent:
        @checked(x="int")
        def plain(self, x):
            return x

        @checked(x="int")
        @classmethod
        def shared(cls, x):
            return x

        @checked(x="int")
        @staticmethod
        def static(x):
            return x

        @checked(returns="int")
        async def later(self, x):
            return x

    agent = Agent()
    for method in (agent.plain, agent.shared, agent.static, lambda x: asyncio.run(agent.later(x))):
        assert method(1) == 1
        assert faults(method, 0.5)[0][0] == "dtype"


def test_every_form_of_spec_is_taken(tmp_path):
    (tmp_path / "step.yaml").write_text("fields: {x: {dtype: float32, shape: [2], max: 1}}")
    field = Field("float32[2]", max=1)
    spec = Spec({"x": Field("float32[k]", max=1)}, dims={"k": 2})
    paths = (tmp_path / "step.yaml", str(tmp_path / "step.yaml"))
    for form in (spec, {"x": field}, {"x": {"dtype": "float32[2]", "max": 1}}, *paths):
        function = checked(step=form)(lambda step: True)
        assert function({"x": zeros(2)})
        assert faults(function, {"x": zeros(2) + 2}) == [("bounds", ("step", "x"))]
    batched = checked(step=Validator(spec, ("n",)), weight="float32[n]")(lambda step, weight: True)
    assert batched({"x": zeros(5, 2)}, zeros(5))
    assert faults(batched, {"x": zeros(5, 2)}, zeros(4)) == [("shape", ("weight",))]


def test_none_leaves_a_part_of_the_result_unchecked():
    info = object()
    step = checked(returns=("float32[2]", None))(lambda size: (zeros(size), info))
    assert step(2)[1] is info
    assert faults(step, 3) == [("shape", ("returns", 0))]


def test_a_parameter_called_returns_goes_in_the_mapping():
    def loss(returns):
        return returns.mean()

    function = checked({"returns": "float32[n]"}, returns="float32")(loss)
    assert function(zeros(3)) == 0
    assert faults(function, zeros(3, 1)) == [("shape", ("returns",))]
    with pytest.raises(ValidationError, match="For the parameter"):
        checked(returns="float32[n]")(loss)(zeros(3))


def test_mistakes_are_refused_when_decorating():
    with pytest.raises(TypeError, match=r"unknown parameter 'acton'. Did you mean 'action'"):
        checked(acton="float32")(lambda action, **more: None)
    with pytest.raises(SpecError, match=r"^x: unknown dtype 'flaot32'"):
        checked(x="flaot32[n]")(lambda x: None)
    with pytest.raises(TypeError, match="generator"):
        checked(returns="int")(lambda: (yield))
    with pytest.raises(TypeError, match="by parameter name"):
        checked(lambda x: None)


def test_the_function_keeps_its_name_signature_and_pickling():
    assert (log_prob.__name__, log_prob.__doc__) == ("log_prob", "Sums.")
    assert str(inspect.signature(log_prob)) == "(act, keepdims=False, rows=None)"
    assert pickle.loads(pickle.dumps(log_prob)) is log_prob
