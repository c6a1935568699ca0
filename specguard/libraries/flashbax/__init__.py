"""flashbax: its flat, item, trajectory and prioritised buffers, and its queue."""

from specguard.guarding import Library
from specguard.libraries.flashbax import buffers

LIBRARY = Library(
    {"TrajectoryBuffer": buffers.Buffer, "TrajectoryQueue": buffers.Queue},
    oldest="0.1.3",
    distribution="flashbax",
)
