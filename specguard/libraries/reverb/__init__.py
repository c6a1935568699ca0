"""Reverb: clients, writers and datasets."""

from specguard.libraries.reverb.clients import Client, TFClient
from specguard.libraries.reverb.datasets import Dataset
from specguard.libraries.reverb.legacy_writer import LegacyWriter
from specguard.libraries.reverb.structured_writer import StructuredWriter
from specguard.libraries.reverb.trajectory_writer import TrajectoryWriter

__all__ = ["Client", "Dataset", "LegacyWriter", "StructuredWriter", "TFClient", "TrajectoryWriter"]
