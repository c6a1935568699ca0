"""Reverb: clients, writers and datasets; checkpoints and live tables."""

from specguard.guarding import Library
from specguard.libraries.reverb import checkpoints, clients, datasets, live_table
from specguard.libraries.reverb.legacy_writer import LegacyWriter
from specguard.libraries.reverb.structured_writer import StructuredWriter
from specguard.libraries.reverb.trajectory_writer import TrajectoryWriter

LIBRARY = Library(
    {
        "Client": clients.Client,
        "TFClient": clients.TFClient,
        "Writer": LegacyWriter,
        "StructuredWriter": StructuredWriter,
        "TrajectoryWriter": TrajectoryWriter,
        "TrajectoryDataset": datasets.Dataset,
        "TimestepDataset": datasets.Dataset,
    },
    {"address": live_table.read, "folder": checkpoints.read},
)
