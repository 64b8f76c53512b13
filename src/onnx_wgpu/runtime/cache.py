"""A small cache that threads may share."""

import threading
from collections import OrderedDict
from typing import Generic, TypeVar

Key = TypeVar("Key")
Item = TypeVar("Item")


class BoundedCache(Generic[Key, Item]):
    """Keeps the items that were used last, up to a total weight. It always keeps the very last."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._items: OrderedDict[Key, tuple[Item, int]] = OrderedDict()
        self._weight = 0
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._items)

    def get(self, key: Key) -> Item | None:
        # Each of these calls is atomic, so a hit needs no lock.
        try:
            self._items.move_to_end(key)
            return self._items[key][0]
        except KeyError:
            return None

    def put(self, key: Key, item: Item, weight: int = 1) -> None:
        with self._lock:
            self._weight += weight - self._items.pop(key, (None, 0))[1]
            self._items[key] = item, weight
            while self._weight > self._capacity and len(self._items) > 1:
                self._weight -= self._items.popitem(last=False)[1][1]

    def reserve(self, weight: int) -> None:
        """Make room for items of this weight that are used in turn, and would evict each other."""
        self._capacity = max(self._capacity, weight)

    def clear(self) -> None:
        with self._lock:
            self._items.clear()
            self._weight = 0
