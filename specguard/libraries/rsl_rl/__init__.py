"""rsl_rl: its rollout storage and its replay buffer."""

from specguard.guarding import Library
from specguard.libraries.rsl_rl.replay import Replay
from specguard.libraries.rsl_rl.rollout import Rollout

LIBRARY = Library(
    {"RolloutStorage": Rollout, "ReplayBuffer": Replay}, oldest="2.3", distribution="rsl-rl-lib"
)
