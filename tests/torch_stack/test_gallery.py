"""A quick part of the fault gallery, and the way in which it counts."""

import dataclasses

import numpy as np
import pytest

from gallery.__main__ import main
from gallery.buffers import DictBuffer
from gallery.catalog import RULES, Program, select
from gallery.measuring import BrokenProgram, measure
from gallery.summary import disturbed, summary

QUICK = [
    "continuity.stale_obs_deque",
    "continuity.stale_obs_n_step",
    "continuity.moved_on_discrete",
    "continuity.moved_on_shuffled_offline",
    "auto_reset.final_obs_fixed_start",
    "filler_steps.old_loop_sb3",
    "filler_steps.unmasked_tianshou",
    "time_limit.finite_horizon_with_clock",
    "same_seed.rank_not_added_arrays",
    "episode_bounds.no_reset_after_termination",
    "done_flags.done_misses_timeouts_torchrl",
    "dead_field.scaled_then_cast_arrays",
    "reused_array.from_numpy_tensors",
    "shared_memory.env_hands_out_its_state",
    "unwritten_rows.whole_capacity_arrays",
    "capacity.episode_longer_than_deque",
    "priorities.root_of_signed_error_tensors",
    "sample_origin.each_field_drawn_apart",
]


@pytest.mark.parametrize("name", QUICK)
def test_the_fault_is_found_and_the_twin_is_left_alone(name):
    (program,) = select([name])
    result = measure(program)
    assert result.found_after is not None, result
    assert not result.disturbances


def test_every_rule_has_programs():
    assert {program.rule for program in select()} == set(RULES)


def test_a_finding_of_another_rule_is_a_miss():
    (program,) = select(["reused_array.action_noise_in_place"])
    result = measure(dataclasses.replace(program, rule="time_limit"))
    assert (result.found_after, result.others) == (None, ("reused_array",))
    assert "  time_limit.action_noise_in_place (reported only as reused_array)" in summary([result])


@pytest.mark.parametrize("reward", [np.inf, np.nan], ids=["warning", "error"])
def test_a_disturbed_twin_is_named_unless_it_is_a_lookalike(reward):
    def noisy(run):
        run.guard(DictBuffer(), insert="add").add(reward=reward)
        return run.faulty

    result = measure(Program("continuity", noisy))
    assert disturbed([result]) == [result]
    lines = list(summary([result]))
    assert "non_finite" in lines[lines.index("Disturbed twins:") + 1]

    lookalike = measure(Program("continuity", noisy, lookalike="a reason"))
    assert not disturbed([lookalike])
    assert "  continuity.noisy (disturbed): a reason" in summary([lookalike])


@pytest.mark.parametrize(
    ("shows", "message"), [(False, "the fault does not show"), (True, "the twin is faulty")]
)
def test_a_program_must_be_as_faulty_as_it_claims(shows, message):
    with pytest.raises(BrokenProgram, match=message):
        measure(Program("continuity", lambda run: shows))


def test_a_pattern_selects_the_programs_to_run(capsys):
    assert main(["shared_memory.*deque"]) == 0
    _, rule, total = capsys.readouterr().out.splitlines()
    assert rule.split()[:4] == ["shared_memory", "1", "of", "1"]
    assert total.split()[-3:] == ["0", "of", "1"]


def test_a_pattern_that_matches_nothing_is_refused(capsys):
    with pytest.raises(SystemExit):
        main(["no_such_program"])
    assert "no program matches 'no_such_program'" in capsys.readouterr().err
