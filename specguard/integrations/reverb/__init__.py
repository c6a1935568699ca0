"""Reverb: clients, writers and datasets."""

from specguard.integrations.reverb.clients import Client, TFClient
from specguard.integrations.reverb.datasets import Dataset
from specguard.integrations.reverb.writers import LegacyWriter, StructuredWriter, TrajectoryWriter

__all__ = ["Client", "Dataset", "LegacyWriter", "StructuredWriter", "TFClient", "TrajectoryWriter"]
