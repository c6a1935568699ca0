"""Stable-Baselines3: its buffers, the algorithms that hold them, and saved replay buffers."""

from specguard.guarding import Library
from specguard.libraries.stable_baselines3 import saved
from specguard.libraries.stable_baselines3.model import Model
from specguard.libraries.stable_baselines3.replay import Replay
from specguard.libraries.stable_baselines3.rollout import Rollout

LIBRARY = Library(
    {"BaseAlgorithm": Model, "ReplayBuffer": Replay, "RolloutBuffer": Rollout},
    {"pickle": saved.read},
    oldest="2.3",
)
