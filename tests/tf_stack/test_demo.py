from examples import demo
from tests.support.docs import assert_shows


def test_the_reverb_part_shows_the_case_without_the_frameworks_logs(capfd):
    demo.main(["reverb"])
    output, errors = capfd.readouterr()
    assert_shows(output, "== Unguarded\nflattened index 0\n== Guarded\n[batch_axis]\n92 adapted")
    assert errors == "" and ".cc:" not in output
