"""Saved buffers, datasets and live tables: one reader per format, and the scan that judges their rows."""

from specguard.sources.base import Chunk, Request, Source, SourceError
from specguard.sources.recognition import open_source
from specguard.sources.results import Audit, Tally
from specguard.sources.scanning import scan

__all__ = ["Audit", "Chunk", "Request", "Source", "SourceError", "Tally", "open_source", "scan"]
