"""Work that is done once for an object that never changes."""

from collections.abc import Callable
from typing import Any, Self, TypeVar

T = TypeVar("T")


class Derivable:
    """Lets a higher layer cache what it computes from this object, on this object."""

    def derived(self, derive: Callable[[Self], T]) -> T:
        """`derive(self)`, computed once however many queries ask for it."""
        cache: dict[object, Any] = self.__dict__.setdefault("_derived", {})
        if derive not in cache:
            cache[derive] = derive(self)
        result: T = cache[derive]
        return result

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_derived"}
