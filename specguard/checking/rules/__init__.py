"""The rules that take more than one field, or more than one step, to judge. Each has a file of its own."""

from specguard.checking.rules.auto_reset import AutoReset
from specguard.checking.rules.base import Rule, Window
from specguard.checking.rules.continuity import Continuity
from specguard.checking.rules.dead_field import DeadField
from specguard.checking.rules.done_flags import DoneFlags
from specguard.checking.rules.episode_bounds import EpisodeBounds
from specguard.checking.rules.episode_ids import EpisodeIds
from specguard.checking.rules.filler_steps import FillerSteps
from specguard.checking.rules.reused_array import ReusedArray
from specguard.checking.rules.same_seed import SameSeed
from specguard.checking.rules.shared_memory import SharedMemory
from specguard.checking.rules.step_order import StepOrder
from specguard.checking.rules.terminal_discount import TerminalDiscount
from specguard.checking.rules.time_limit import TimeLimit

#: The rules on values, which hold for data wherever it is.
TRAJECTORY: tuple[type[Rule], ...] = (
    DoneFlags,
    TerminalDiscount,
    StepOrder,
    EpisodeIds,
    Continuity,
    AutoReset,
    FillerSteps,
    TimeLimit,
    SameSeed,
    EpisodeBounds,
    DeadField,
)
#: With the rules on memory, for arrays that are still the caller's own.
ALL: tuple[type[Rule], ...] = (SharedMemory, *TRAJECTORY, ReusedArray)

__all__ = ["ALL", "TRAJECTORY", "ReusedArray", "Rule", "SharedMemory", "Window"]
