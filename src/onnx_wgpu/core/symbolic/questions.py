"""Questions whose answer only decides speed, and so are not worth a guard."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from onnx_wgpu.core.symbolic.guards import witness
from onnx_wgpu.core.symbolic.sizes import Size, Symbolic, size_of

T = TypeVar("T")


def always_at_most(a: Any, b: Any) -> bool:
    """Whether `a <= b` at every size that this trace serves."""
    excess = a - b
    if type(excess) is not Size or (seen := witness.get()).is_exact:
        return bool(excess <= 0)
    return seen.facts.bounds(excess.terms)[1] <= 0


def always_equal(a: Any, b: Any) -> bool:
    """Whether two sizes, or two nested tuples with sizes in them, are equal at every size."""
    if a is b:
        return True
    if isinstance(a, tuple):
        return type(a) is type(b) and len(a) == len(b) and all(map(always_equal, a, b))
    if type(a) is not Size and type(b) is not Size:
        return bool(a == b)
    excess = a - b
    if type(excess) is not Size or (seen := witness.get()).is_exact:
        return bool(excess == 0)
    return seen.facts.bounds(excess.terms) == (0, 0)


def always_multiple(size: Any, factor: Any) -> bool:
    return always_equal(size % factor, 0)


def may_vary(size: Any) -> bool:
    """Whether what is being planned should serve other values of it too, with the same shader."""
    return type(size) is Size and not witness.get().is_exact


def unguarded(number: Any) -> Any:
    """This run's value, for a choice that can change no result."""
    return witness.get().value(number.terms) if isinstance(number, Symbolic) else number


def any_symbolic(items: Iterable[object]) -> bool:
    return any(isinstance(item, Symbolic) for item in items)


def pinned(item: T) -> T:
    """A number, or nested tuples, with plain numbers in place of the symbolic ones."""
    return _changed(item, lambda number: number.pin())  # type: ignore[no-any-return]


def simplified(item: T) -> T:
    """A number, or nested tuples, with what the guards have shown since they were computed."""
    return _changed(item, _resolved)  # type: ignore[no-any-return]


def _resolved(number: Symbolic) -> Any:
    return size_of(witness.get().facts.resolved(number.terms)) if type(number) is Size else number


def _changed(item: Any, change: Callable[[Symbolic], Any]) -> Any:
    if not isinstance(item, tuple):
        return change(item) if isinstance(item, Symbolic) else item
    parts = [part if type(part) is int else _changed(part, change) for part in item]
    return tuple(parts) if type(item) is tuple else item._make(parts)  # type: ignore[attr-defined]
