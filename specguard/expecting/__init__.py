"""What a buffer's data is held to: a spec that was given, declared or learned, with the adapters that are on."""

from specguard.expecting.expectation import Assessment, Expectation, Options

__all__ = ["Assessment", "Expectation", "Options"]
