"""Generated streams of steps with every role, some of them faulty."""

import itertools

import numpy as np
from hypothesis import strategies as st

from specguard import Field, Spec

FIELDS = {
    "obs": Field("float32[2]", min=0, max=1000),
    "next_obs": Field("float32[2]", min=0, max=1000),
    **dict.fromkeys(("reward", "discount"), "float32"),
    **dict.fromkeys(("terminated", "truncated", "done"), "bool"),
    **dict.fromkeys(("step_type", "episode_id"), "int64"),
}
ROLES = {"observation": "obs", "next_observation": "next_obs", **{name: name for name in list(FIELDS)[2:]}}
SPECS = st.sampled_from(
    [
        Spec(FIELDS, roles={role: name for role, name in ROLES.items() if role not in left_out})
        for left_out in (
            (),
            ("step_type",),
            ("step_type", "episode_id"),
            ("step_type", "episode_id", "terminated", "truncated"),
            ("observation", "next_observation"),
        )
    ]
)
#: Each changes some steps of a correct run, from a position in mid-episode.
FAULTS = {
    "non_finite": lambda steps, at: steps[at].update(reward=np.float32("nan")),
    "bounds": lambda steps, at: steps[-1].update(next_obs=np.full(2, -1, "f")),
    "done_flags": lambda steps, at: steps[at].update(truncated=np.True_),
    "terminal_discount": lambda steps, at: [step.update(discount=np.float32(1)) for step in steps],
    "continuity": lambda steps, at: [step.update(obs=np.full(2, 0.25, "f")) for step in steps[at : at + 3]],
    "step_order": lambda steps, at: steps[at].update(step_type=np.int64(0)),
    "episode_ids": lambda steps, at: [
        step.update(episode_id=np.int64(n % 2)) for n, step in enumerate(steps)
    ],
    "auto_reset": lambda steps, at: [
        step.update(next_obs=then["obs"].copy()) for step, then in itertools.pairwise(steps)
    ],
}


def episode(rng, length, number=0):
    walk = np.cumsum(rng.random((length + 1, 2)), axis=0).astype("f")
    for time in range(length):
        last = time == length - 1
        yield {
            "obs": walk[time].copy(),
            "next_obs": walk[time + 1].copy(),
            "reward": np.float32(1),
            "discount": np.float32(not last),
            "terminated": np.bool_(last),
            "truncated": np.False_,
            "done": np.bool_(last),
            "step_type": np.int64(2 if last else min(time, 1)),
            "episode_id": np.int64(number),
        }


@st.composite
def runs(draw, planted=None):
    """The steps of a few episodes, with the named faults planted in them; by default, with up to two."""
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    lengths = draw(st.lists(st.integers(10, 14), min_size=2, max_size=3))
    steps = [step for number, length in enumerate(lengths) for step in episode(rng, length, number)]
    if planted is None:
        planted = draw(st.lists(st.sampled_from(list(FAULTS)), max_size=2, unique=True))
    for name in planted:
        FAULTS[name](steps, draw(st.sampled_from([0, lengths[0]])) + draw(st.integers(1, 5)))
    return steps


def stacked(steps):
    return {name: np.array([step[name] for step in steps]) for name in steps[0]}
