import pytest

from tests.support.drift import assert_adapting_keeps_values_and_settles

DTYPES = ["float32", "float64", "float16", "bool", "uint8", "int8", "int32", "int64", "uint64"]
FORMS = {
    "arrays": lambda x: x,
    "NumPy scalars": lambda x: x[()],
    "Python scalars": lambda x: x if x.ndim else x.item(),
}


@pytest.mark.parametrize("form", FORMS)
def test_adapting_keeps_the_values_or_raises_and_a_second_time_changes_nothing(form):
    assert_adapting_keeps_values_and_settles(DTYPES, FORMS[form], 0.25)
