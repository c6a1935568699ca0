"""Rules that take more than one field, or more than one step, to judge."""

from specguard.trajectory.aliasing import ReusedArrays, SharedMemory
from specguard.trajectory.tracker import Evidence, Finding, Tracker

__all__ = ["Evidence", "Finding", "ReusedArrays", "SharedMemory", "Tracker"]
