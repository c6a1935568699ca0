"""The rules that only saved data needs, or that need all of it. Each has a file of its own."""

from specguard.auditing.rules.action_lag import ActionLag
from specguard.auditing.rules.base import SourceRule
from specguard.auditing.rules.cameras import BlankCamera, FrozenCamera
from specguard.auditing.rules.duplicate_episode import DuplicateEpisode
from specguard.auditing.rules.episode_flags import EpisodeFlags
from specguard.auditing.rules.frozen_field import FrozenField
from specguard.auditing.rules.statistics import Statistics
from specguard.auditing.rules.timestamps import Timestamps
from specguard.auditing.rules.unwritten_rows import UnwrittenRows

ALL: tuple[type[SourceRule], ...] = (
    EpisodeFlags,
    BlankCamera,
    UnwrittenRows,
    Timestamps,
    DuplicateEpisode,
    ActionLag,
    FrozenField,
    FrozenCamera,
    Statistics,
)

__all__ = ["ALL", "SourceRule"]
