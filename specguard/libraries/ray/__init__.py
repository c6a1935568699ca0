"""RLlib's replay buffers. Nothing here starts Ray."""

from specguard.libraries.ray.batches import SampleBatchBuffer
from specguard.libraries.ray.episodes import EpisodeBuffer

__all__ = ["EpisodeBuffer", "SampleBatchBuffer"]
