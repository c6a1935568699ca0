"""LeRobot datasets, v2.1 and v3.0: rows in Parquet files, cameras in videos, and both listed under `meta/`."""

from specguard.sources.lerobot.reader import find, read

__all__ = ["find", "read"]
