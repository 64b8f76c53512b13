"""Sizes that remember how they were computed, so that one trace serves many shapes.

A `Size` stands in for an int. Arithmetic on it adds a line to a straight-line program. Whatever
lets its value steer the code that uses it, such as a comparison, `int()` or a hash, adds a guard:
for other input sizes that pass all guards, that code would have taken the same path.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral, Real
from typing import Any


class Formulas:
    """The program. Its text holds only integers, operators and names of its own making."""

    def __init__(self, *, is_tuned: bool = True) -> None:
        #: Whether there are stored tunings. Without any, a size's class decides nothing.
        self.is_tuned = is_tuned
        self._lines: dict[str, Size | None] = {}
        self._objects: dict[str, object] = {}
        self.is_open = True

    def argument(self, position: int, value: int, *, varies: bool) -> Any:
        """The size at this position of the program's argument."""
        size = self.define(f"sizes[{position}]", value)
        return size if varies else int(size)

    def define(self, formula: str, value: int) -> Size:
        size = self._lines.get(formula)
        if size is None:
            size = self._lines[formula] = Size(value, f"s{len(self._lines)}", self)
        return size

    def require(self, condition: str, holds: bool) -> None:
        self._lines.setdefault(f"not {condition}" if holds else condition)

    def compile(self, result: object) -> Callable[[Sequence[int]], Any]:
        """A function from the sizes to `result` with its Sizes replaced, or to None if a guard
        fails. It looks for them inside tuples and Texts."""
        returned = self._spelled(result) or self._named(result)
        lines = [
            f"if {line}: return None" if size is None else f"{size.name} = {line}"
            for line, size in self._lines.items()
        ]
        namespace: dict[str, Any] = dict(self._objects)
        exec("\n ".join(["def evaluate(sizes):", *lines, f"return {returned}"]), namespace)
        return namespace.pop("evaluate")  # type: ignore[no-any-return]

    def close(self) -> None:
        """Sizes that outlive the trace, in some cache, behave as plain integers from here on."""
        self.is_open = False
        self._lines, self._objects = {}, {}

    def _spelled(self, item: object) -> str | None:
        """Code that builds the item, or None if it has no Size in it."""
        if isinstance(item, Size):
            return item.name if item.formulas is self else str(int(item))
        if isinstance(item, Text):
            sizes = self._spelled(item.sizes)
            return sizes and f"{self._named(item.template.format)}(*{sizes})"
        if not isinstance(item, tuple) or not any(parts := list(map(self._spelled, item))):
            return None
        listed = "".join(f"{code or self._named(x)}," for code, x in zip(parts, item, strict=True))
        return f"({listed})" if type(item) is tuple else f"{self._named(type(item))}({listed})"

    def _named(self, item: object) -> str:
        if type(item) is int:
            return str(item)
        self._objects[name := f"o{id(item)}"] = item
        return name


def _arithmetic(
    sign: str, function: Callable[[Any, Any], Any], neutral: int | None, *, reflected: bool = False
) -> Callable[[Size, Any], Any]:
    def method(self: Size, other: Any) -> Any:
        pair = self.meet(other)
        if pair is None:
            return function(other, int(self)) if reflected else function(int(self), other)
        name, value = pair
        if name == str(neutral):
            return self
        if (name, sign) == ("0", "*") or (name, sign, reflected) == ("1", "%", False):
            return 0
        if reflected:
            return self.formulas.define(f"{name} {sign} {self.name}", function(value, self.value))
        return self.formulas.define(f"{self.name} {sign} {name}", function(self.value, value))

    return method


def _comparison(sign: str, function: Callable[[Any, Any], Any]) -> Callable[[Size, Any], Any]:
    def method(self: Size, other: Any) -> Any:
        pair = self.meet(other)
        if pair is None:
            return function(int(self), other) if isinstance(other, Real | Size) else NotImplemented
        holds = function(self.value, pair[1])
        if other is not self:
            self.formulas.require(f"{self.name} {sign} {pair[0]}", holds)
        return holds

    return method


class Size:
    """Not a subclass of int, whose value C code could take without leaving a guard."""

    __slots__ = ("formulas", "name", "value")

    def __init__(self, value: int, name: str, formulas: Formulas) -> None:
        self.value, self.name, self.formulas = value, name, formulas

    def meet(self, other: object) -> tuple[str, int] | None:
        """The code and the value of an operand, if a formula can hold it."""
        if not self.formulas.is_open:
            return None
        if type(other) is int:
            return str(other), other
        if isinstance(other, Size) and other.formulas is self.formulas:
            return other.name, other.value
        return (str(int(other)), int(other)) if isinstance(other, Integral | Size) else None

    def __index__(self) -> int:
        if self.formulas.is_open:
            self.formulas.require(f"{self.name} == {self.value}", True)
        return self.value

    def __getattr__(self, name: str) -> Any:
        """The other methods of an int, such as `bit_length`."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(int(self), name)

    def __hash__(self) -> int:
        return hash(int(self))

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __repr__(self) -> str:
        return repr(int(self))

    def __format__(self, spec: str) -> str:
        return format(int(self), spec)

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __truediv__(self, other: Any) -> Any:
        return int(self) / other

    def __rtruediv__(self, other: Any) -> Any:
        return other / int(self)

    def __pow__(self, other: Any) -> Any:
        return int(self) ** other

    def __rpow__(self, other: Any) -> Any:
        return other ** int(self)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    __add__ = __radd__ = _arithmetic("+", operator.add, 0)
    __mul__ = __rmul__ = _arithmetic("*", operator.mul, 1)
    __and__ = __rand__ = _arithmetic("&", operator.and_, -1)
    __or__ = __ror__ = _arithmetic("|", operator.or_, 0)
    __sub__ = _arithmetic("-", operator.sub, 0)
    __floordiv__ = _arithmetic("//", operator.floordiv, 1)
    __mod__ = _arithmetic("%", operator.mod, None)
    __lshift__ = _arithmetic("<<", operator.lshift, 0)
    __rshift__ = _arithmetic(">>", operator.rshift, 0)
    __rsub__ = _arithmetic("-", operator.sub, None, reflected=True)
    __rfloordiv__ = _arithmetic("//", operator.floordiv, None, reflected=True)
    __rmod__ = _arithmetic("%", operator.mod, None, reflected=True)
    __rlshift__ = _arithmetic("<<", operator.lshift, None, reflected=True)
    __rrshift__ = _arithmetic(">>", operator.rshift, None, reflected=True)
    __eq__ = _comparison("==", operator.eq)
    __lt__ = _comparison("<", operator.lt)
    __le__ = _comparison("<=", operator.le)
    __gt__ = _comparison(">", operator.gt)
    __ge__ = _comparison(">=", operator.ge)


class Text(str):
    """A message with sizes in it, at the template's `{}`. It leaves no guard on them."""

    template: str
    sizes: tuple[Any, ...]

    def __new__(cls, template: str, *sizes: Any) -> Text:
        self = super().__new__(cls, template.format(*map(unguarded, sizes)))
        self.template, self.sizes = template, sizes
        return self

    def __radd__(self, prefix: str) -> Text:
        return Text(prefix.replace("{", "{{").replace("}", "}}") + self.template, *self.sizes)


def unguarded(size: Any) -> int:
    """This trace's value, for a choice that can change no result."""
    return size.value if isinstance(size, Size) else size


def any_symbolic(items: Iterable[object]) -> bool:
    return any(isinstance(item, Size) for item in items)


def largest(a: Any, b: Any) -> Any:
    """`max`, with no guard on which one it is."""
    size, other = (a, b) if isinstance(a, Size) else (b, a)
    pair = size.meet(other) if isinstance(size, Size) and a is not b else None
    if pair is None:
        return max(a, b)
    return size.formulas.define(f"max({size.name}, {pair[0]})", max(size.value, pair[1]))
