"""Saved buffers, datasets and live tables: one reader for each format. A reader yields rows, and judges none."""

from specguard.sources.base import Chunk, Request, Source, SourceError
from specguard.sources.recognition import open_source

__all__ = ["Chunk", "Request", "Source", "SourceError", "open_source"]
