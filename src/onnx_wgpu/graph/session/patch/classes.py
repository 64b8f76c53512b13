"""The classes that ONNX Runtime's objects get under the patch."""

from functools import cache

#: The class that each of `in_front`'s was made for.
_made_for: dict[type, type] = {}


@cache
def in_front(ours: type, theirs: type, own: type) -> type:
    """Its methods are those of the program's subclass, if `own` is one; then ours; then theirs."""
    if issubclass(own, ours):
        return own
    bases = (ours, theirs) if own is theirs else (own, in_front(ours, theirs, theirs))
    made = type(own.__name__, bases, {"__module__": own.__module__})
    _made_for[made] = own
    return made


def without_ours(kind: type) -> type:
    return _made_for.get(kind, kind)
