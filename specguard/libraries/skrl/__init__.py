"""skrl: its memories for torch and for JAX."""

from specguard.guarding import Library
from specguard.libraries.skrl.memories import Memory

LIBRARY = Library({"Memory": Memory}, oldest="1.4")
