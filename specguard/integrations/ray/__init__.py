"""RLlib's replay buffers. Nothing here starts Ray."""

from specguard.integrations.ray.batches import SampleBatchBuffer
from specguard.integrations.ray.episodes import EpisodeBuffer

__all__ = ["EpisodeBuffer", "SampleBatchBuffer"]
