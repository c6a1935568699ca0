"""The parts of `make demo` that need no framework. The others are tested with their stacks."""

import re

import numpy as np
import pytest

from examples import demo, record_demos
from tests.support.docs import ROOT, assert_shows


def test_the_tour_finds_the_bug_and_the_bad_episodes_and_says_what_to_try_next(capfd):
    demo.main(["run", "audit", "next"])
    shown = """
        $ python examples/train.py
        in 0 of 100 episodes
        $ specguard run examples/train.py
        has shared memory [aliasing]
        $ python examples/train.py --fixed
        in 100 of 100 episodes
        $ specguard audit examples/demos
        Bad episodes (2): [2, 5]
        What to try next
        specguard run YOUR_SCRIPT.py
    """
    assert_shows(capfd.readouterr().out, shown)


def test_a_command_that_fails_stops_the_tour_and_shows_the_log_that_was_held_back():
    with pytest.raises(SystemExit, match=r"(?s)the cause.*ended with status 1"):
        demo.show(demo.Command("python -c \"raise SystemExit('the ' + 'cause')\"", noisy=True))


def test_make_demo_runs_every_part_and_ends_with_what_to_try_next():
    parts = " ".join(re.findall(r"examples/demo\.py (.*)", (ROOT / "Makefile").read_text())).split()
    assert parts == [*demo.PARTS, "next"]


def test_the_example_dataset_is_what_its_script_writes():
    files = sorted((ROOT / "examples" / "demos").iterdir())
    for file, arrays in zip(files, record_demos.episodes(), strict=True):
        with np.load(file) as stored:
            np.testing.assert_equal(dict(stored), arrays)
