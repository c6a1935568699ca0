"""Stable-Baselines3: its buffers, and the algorithms that hold them."""

from specguard.integrations.stable_baselines3.model import Model
from specguard.integrations.stable_baselines3.replay import Replay
from specguard.integrations.stable_baselines3.rollout import Rollout

__all__ = ["Model", "Replay", "Rollout"]
