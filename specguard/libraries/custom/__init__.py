"""Any class of the user's own, through `insert=` and `sample=`."""

from specguard.libraries.custom.methods import Custom

__all__ = ["Custom"]
