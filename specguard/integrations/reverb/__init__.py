"""Reverb: clients, writers and datasets."""

from specguard.integrations.reverb.clients import Client, TFClient
from specguard.integrations.reverb.datasets import Dataset
from specguard.integrations.reverb.legacy_writer import LegacyWriter
from specguard.integrations.reverb.structured_writer import StructuredWriter
from specguard.integrations.reverb.trajectory_writer import TrajectoryWriter

__all__ = ["Client", "Dataset", "LegacyWriter", "StructuredWriter", "TFClient", "TrajectoryWriter"]
