"""A cached property that takes no lock.

Before Python 3.12, `functools.cached_property` holds one lock for all instances of a class while it
computes. A DataLoader worker that is forked at that moment inherits the lock and waits forever.
Without the lock, two threads may both compute a value, and the first to finish decides it.
"""

import functools
from typing import TYPE_CHECKING, Any

__all__ = ["cached_property"]

if TYPE_CHECKING:
    from functools import cached_property  # noqa: TID251
else:

    class cached_property(functools.cached_property):  # noqa: TID251
        def __get__(self, instance: Any, owner: Any = None) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))
