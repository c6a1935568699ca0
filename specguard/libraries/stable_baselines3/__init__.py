"""Stable-Baselines3: its buffers, and the algorithms that hold them."""

from specguard.libraries.stable_baselines3.model import Model
from specguard.libraries.stable_baselines3.replay import Replay
from specguard.libraries.stable_baselines3.rollout import Rollout

__all__ = ["Model", "Replay", "Rollout"]
