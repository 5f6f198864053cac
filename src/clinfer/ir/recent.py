"""The one way in which caches are bounded."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    """Keeps up to `most` things. The one that was used longest ago makes room."""

    def __init__(self, most: int) -> None:
        self._most = most
        self.kept: dict[Hashable, T] = {}

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        found = self.kept[key] = self.kept.pop(key) if key in self.kept else make()
        if len(self.kept) > self._most:
            del self.kept[next(iter(self.kept))]
        return found
