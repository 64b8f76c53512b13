"""Values that last as long as the object that they belong to."""

from functools import partial
from typing import Generic, TypeVar
from weakref import ref

Owner = TypeVar("Owner")
Item = TypeVar("Item")


class Attached(Generic[Owner, Item]):
    """A WeakKeyDictionary by identity. It is quicker, and runs no Python when an owner dies."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[Item, ref[Owner]]] = {}

    def get(self, owner: Owner) -> Item | None:
        entry = self._entries.get(id(owner))
        return entry[0] if entry else None

    def put(self, owner: Owner, item: Item) -> None:
        self._entries[id(owner)] = item, ref(owner, partial(self._entries.pop, id(owner)))

    def discard(self, owner: Owner) -> None:
        self._entries.pop(id(owner), None)

    def clear(self) -> None:
        self._entries.clear()
