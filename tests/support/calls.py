"""Counting the Python calls that specguard makes."""

import sys

import numpy as np

#: The most that an ordinary insert may take.
HANDFUL = 12
ROLES = {"observation": "obs", "next_observation": "next_obs", "reward": "reward", "done": "done"}


def own_calls(function):
    """The names of specguard's functions, generated ones too, that run during `function()`."""
    names = []

    def note(frame, event, _):
        if event == "call" and frame.f_globals.get("__name__", "").startswith("specguard."):
            names.append(frame.f_code.co_name)

    previous = sys.getprofile()
    sys.setprofile(note)
    try:
        function()
    finally:
        sys.setprofile(previous)
    return names


def assert_ordinary_steps_take_a_handful(insert, *leading, most=HANDFUL):
    """`insert(obs, next_obs)` stores one step in mid-episode, with observations of float32[3]."""
    walk = [row.copy() for row in np.random.default_rng(0).random((10, *leading, 3), np.float32)]
    for time in range(8):
        insert(walk[time], walk[time + 1])
    calls = own_calls(lambda: insert(walk[8], walk[9]))
    assert 0 < len(calls) <= most, calls
