"""Parquet and Arrow files: plain ones, and what the formats built on them share."""
