"""Any class of the user's own, through `insert=` and `sample=`."""

from specguard.integrations.custom.doors import Custom

__all__ = ["Custom"]
