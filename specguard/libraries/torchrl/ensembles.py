"""An ensemble's samples, which it takes straight from its members' storages.

It calls no method of a member on the way, and may be built long after the member was guarded. So this is the one
place where a method of the library's own class is replaced. It does nothing for a storage with no guarded buffer.
"""

from __future__ import annotations

import functools
from typing import Any

from specguard.guarding.attachment import guarded_objects
from specguard.guarding.settings import settings_of


@functools.cache
def watch() -> None:
    """From now on, each guarded member checks its share of an ensemble's sample."""
    from torchrl.data import StorageEnsemble

    original = StorageEnsemble.get

    @functools.wraps(original)
    def get(ensemble: Any, item: Any) -> Any:
        shares = original(ensemble, item)
        members = {
            id(vars(buffer).get("_storage")): functools.partial(interceptor.check_share, buffer)
            for buffer, interceptor in guarded_objects()
            if hasattr(interceptor, "check_share") and settings_of(type(buffer)) is not None
        }

        def checked(number: int, data: Any) -> Any:
            check = members.get(id(ensemble._storages[number]))
            return check(data, ensemble._transforms and ensemble._transforms[number]) if check else data

        return [(number, checked(number, data)) for number, data in shares]

    StorageEnsemble.get = get
