"""Between specguard's specs and the libraries' own."""

from specguard.conversion.dispatch import as_spec, export

__all__ = ["as_spec", "export"]
