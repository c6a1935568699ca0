from examples import demo
from tests.support.docs import assert_shows


def test_the_spec_part_shows_the_failure_the_catch_and_the_mend(capfd):
    demo.main(["spec"])
    output, errors = capfd.readouterr()
    assert_shows(output, "== Unguarded\nRuntimeError\n== Guarded\ninsert 61\n[dtype]\n40 adapted")
    assert errors == ""
