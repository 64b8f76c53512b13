"""The symbolic numbers, and the arithmetic on them."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Integral
from operator import and_, lshift, rshift
from typing import Any, TypeVar, cast

import numpy as np

from onnx_wgpu.core.symbolic import polynomials as poly
from onnx_wgpu.core.symbolic.formulas import OPERATIONS, Formulas
from onnx_wgpu.core.symbolic.guards import witness
from onnx_wgpu.core.symbolic.polynomials import Polynomial

N = TypeVar("N")

#: Operations whose result is an integer whatever their operands are, and its bounds.
_TO_INTEGER = {
    "<": (0, 1),
    "==": (0, 1),
    "float32_bits": (0, (1 << 32) - 1),
    "integer": (-(1 << 63), 1 << 63),
}
_ON_INTEGERS = frozenset(("+", "-", "*", "//", "%", "min", "max", "<", "=="))


def formula(op: str, a: Any, b: Any = 0) -> Any:
    """One of `formulas.OPERATIONS`, on plain or symbolic numbers. It leaves no guard."""
    if not (isinstance(a, Symbolic) or isinstance(b, Symbolic)):
        return OPERATIONS[op](a, b)
    facts = witness.get().facts
    if op in _ON_INTEGERS and (p := _integer(a)) is not None and (q := _integer(b)) is not None:
        return size_of(facts.apply(op, p, q))
    p, q = _terms(a), _terms(b)
    if op in _TO_INTEGER:
        return size_of(facts.atom(op, p, q, _TO_INTEGER[op]))
    return Real(facts.atom(op, p, q))


def smallest(a: N, b: N) -> N:
    """`min`, with no guard on which one it is."""
    return cast(N, formula("min", a, b))


def largest(a: N, b: N) -> N:
    """`max`, with no guard on which one it is."""
    return cast(N, formula("max", a, b))


def real(number: Any) -> Any:
    """The same number, for long sums such as an estimate of cost: nothing simplifies a Real."""
    return Real(number.terms) if isinstance(number, Size) else number


def size_of(p: Polynomial) -> Any:
    number = poly.as_constant(p)
    return Size(p) if number is None else number


def slot_of(number: Any, formulas: Formulas) -> int:
    """Where the formulas compute a plain or symbolic number."""
    if isinstance(number, Symbolic):
        return formulas.slot(witness.get().facts.resolved(number.terms))
    return formulas.number(
        float(number) if isinstance(number, float | np.floating) else int(number)
    )


def _terms(number: Any) -> Polynomial:
    if isinstance(number, Symbolic):
        return number.terms if type(number) is Real else witness.get().facts.resolved(number.terms)
    p = _integer(number)
    return witness.get().facts.atom("number", float(number)) if p is None else p


def _integer(number: Any) -> Polynomial | None:
    kind = type(number)
    if kind is Size:
        return number.terms  # type: ignore[no-any-return]
    if kind is int:
        return (((), number),) if number else ()
    if kind is Real or kind is float:
        return None
    return poly.constant(int(number)) if isinstance(number, Integral | np.bool_) else None


def _operator(op: str, *, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if not isinstance(other, _NUMBERS):
            return NotImplemented
        return formula(op, other, self) if reflected else formula(op, self, other)

    return method


def _pinning(function: Callable[..., Any], *, reflected: bool = False) -> Callable[..., Any]:
    """For what has no formula, and a user's function may still do with a size."""

    def method(*operands: Any) -> Any:
        if not all(isinstance(x, _NUMBERS) for x in operands):
            return NotImplemented
        numbers = [x.pin() if isinstance(x, Symbolic) else x for x in operands]
        return function(*reversed(numbers) if reflected else numbers)

    return method


def _comparison(test: Callable[[Any, Any], bool]) -> Callable[[Any, Any], Any]:
    return lambda self, other: test(self, other) if isinstance(other, _NUMBERS) else NotImplemented


def _is_less(a: Any, b: Any) -> bool:
    if (p := _integer(a)) is None or (q := _integer(b)) is None:
        return bool(formula("<", a, b))
    seen = witness.get()
    return seen.is_negative(seen.facts.apply("-", p, q))


def _is_equal(a: Any, b: Any) -> bool:
    if (p := _integer(a)) is None or (q := _integer(b)) is None:
        return bool(formula("==", a, b))
    seen = witness.get()
    return seen.is_zero(seen.facts.apply("-", p, q))


def _is_at_most(a: Any, b: Any) -> bool:
    if _integer(a) is None or _integer(b) is None:
        return _is_less(a, b) or _is_equal(a, b)  # Neither holds for NaN.
    return not _is_less(b, a)


class Symbolic:
    """Not a subclass of int or float, whose value C code could take without leaving a guard.

    It has no hash, since a cache would keep it beyond the trace that gives it its meaning.
    """

    __slots__ = ("terms",)

    def __init__(self, terms: Polynomial) -> None:
        self.terms = terms

    def pin(self) -> Any:
        raise NotImplementedError

    def __bool__(self) -> bool:
        return not _is_equal(self, 0)

    def __int__(self) -> int:
        return int(self.pin())

    def __float__(self) -> float:
        return float(self.pin())

    def __repr__(self) -> str:
        return repr(self._shown())

    def __format__(self, spec: str) -> str:
        return format(self._shown(), spec)

    def _shown(self) -> Any:
        return self.pin() if (seen := witness.get()).pins_text else seen.value(self.terms)

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return largest(self, -self)

    __add__ = __radd__ = _operator("+")
    __mul__ = __rmul__ = _operator("*")
    __sub__ = _operator("-")
    __floordiv__ = _operator("//")
    __mod__ = _operator("%")
    __truediv__ = _operator("/")
    __rsub__ = _operator("-", reflected=True)
    __rfloordiv__ = _operator("//", reflected=True)
    __rmod__ = _operator("%", reflected=True)
    __rtruediv__ = _operator("/", reflected=True)
    __pow__, __rpow__ = _pinning(pow), _pinning(pow, reflected=True)
    __lshift__, __rlshift__ = _pinning(lshift), _pinning(lshift, reflected=True)
    __rshift__, __rrshift__ = _pinning(rshift), _pinning(rshift, reflected=True)
    __divmod__, __rdivmod__ = _pinning(divmod), _pinning(divmod, reflected=True)
    __and__ = __rand__ = _pinning(and_)
    __round__ = _pinning(round)
    # NumPy's functions of these names call them.
    sqrt, exp, log, log2 = map(_pinning, (np.sqrt, np.exp, np.log, np.log2))
    __eq__ = _comparison(_is_equal)
    __lt__ = _comparison(_is_less)
    __le__ = _comparison(_is_at_most)
    __gt__ = _comparison(lambda a, b: _is_less(b, a))
    __ge__ = _comparison(lambda a, b: _is_at_most(b, a))


class Size(Symbolic):
    """An integer."""

    __slots__ = ()

    def pin(self) -> int:
        return witness.get().pin(self.terms)

    __index__ = pin


class Real(Symbolic):
    """A float64."""

    __slots__ = ()

    def pin(self) -> Any:
        value = witness.get().value(self.terms)
        _is_equal(self, value if value == value else self)
        if value == 0:
            _is_less(1 / self, 0)  # Its sign.
        return value

    def __abs__(self) -> Any:
        return largest(self, -self) + 0.0  # The sum turns -0 into 0.


_NUMBERS = (int, Symbolic, float, np.number, np.bool_)
