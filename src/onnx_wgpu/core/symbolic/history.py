"""A mapping that is copied in constant time and memory, as a trace's facts are for every stage."""

from __future__ import annotations

from typing import Generic, TypeVar

Key = TypeVar("Key")
Item = TypeVar("Item")


class History(Generic[Key, Item]):
    """It keeps each item with the time of its writing, so a copy reads the original as it was."""

    __slots__ = ("_items", "_original", "_time")

    def __init__(self, original: tuple[History[Key, Item], int] | None = None) -> None:
        self._items: dict[Key, list[tuple[int, Item]]] = {}
        self._original, self._time = original, 0

    def copy(self) -> History[Key, Item]:
        self._time += 1
        return History((self, self._time))

    def __setitem__(self, key: Key, item: Item) -> None:
        self._items.setdefault(key, []).append((self._time, item))

    def get(self, key: Key, before: int | None = None) -> Item | None:
        for time, item in reversed(self._items.get(key, ())):
            if before is None or time < before:
                return item
        return self._original[0].get(key, self._original[1]) if self._original else None
