"""Formulas as data: a list of `(op, a, b)` records that any language can evaluate in one loop.

A record's result has its position in the list, its *slot*, and `a` and `b` are earlier slots. The
exceptions are `("number", value, 0)` and `("symbol", position, 0)`. No operation fails, since
formulas are evaluated before it is known which of them are needed.
"""

import math
import operator
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from onnx_wgpu.core.symbolic.polynomials import Atom, Polynomial

Number = int | float


def _ieee(function: Callable[[Any, Any], Any]) -> Callable[[Number, Number], Any]:
    def quiet(a: Number, b: Number) -> Any:
        with np.errstate(all="ignore"):
            return function(np.float64(a), np.float64(b)).item()

    return quiet


OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": lambda a, b: a // b if b else 0,
    "%": lambda a, b: a % b if b else 0,
    "min": lambda a, b: a if a <= b or a != a else b,
    "max": lambda a, b: a if a >= b or a != a else b,
    "<": lambda a, b: 1 if a < b else 0,
    "==": lambda a, b: 1 if a == b else 0,
    "/": _ieee(np.divide),
    "pow": _ieee(np.power),
    "sqrt": _ieee(lambda a, _: np.sqrt(a)),
    "floor": _ieee(lambda a, _: np.floor(a)),
    "ceil": _ieee(lambda a, _: np.ceil(a)),
    "round": _ieee(lambda a, _: np.rint(a)),
    "float32": _ieee(lambda a, _: np.float32(a)),
    "float32_bits": _ieee(lambda a, _: np.float32(a).view(np.uint32)),
    "integer": lambda a, _: int(a) if math.isfinite(a) and abs(a) < 1 << 63 else 0,
}


class Formulas:
    """Records are only added, and each only once."""

    def __init__(self) -> None:
        self.records: list[tuple[str, Any, int]] = []
        self._slots: dict[object, int] = {}

    @staticmethod
    def of(records: Iterable[tuple[str, Any, int]]) -> "Formulas":
        """The records of another, in the same slots."""
        formulas = Formulas()
        formulas.records = list(records)
        for slot, (op, a, b) in enumerate(formulas.records):
            formulas._slots[repr(a) if op == "number" else (op, a, b)] = slot
        return formulas

    def first(self, count: int) -> "Formulas":
        other = Formulas()
        other.records = self.records[:count]
        other._slots = {key: slot for key, slot in self._slots.items() if slot < count}
        return other

    def slot(self, p: Polynomial) -> int:
        """Where `p` is computed."""
        slot = self._slots.get(p)
        if slot is None:
            terms = [self._term(monomial, factor) for monomial, factor in reversed(p)]
            slot = terms[0] if terms else self.number(0)
            for term in terms[1:]:
                slot = self._record("+", slot, term)
            self._slots[p] = slot
        return slot

    def number(self, value: Number) -> int:
        # repr tells 1 from 1.0, and 0.0 from -0.0.
        return self._record("number", value, 0, repr(value))

    def evaluate(self, symbols: Sequence[Number], values: list[Any]) -> list[Any]:
        """Extends `values`, which holds the first results or none, by all the others."""
        append = values.append
        for op, a, b in self.records[len(values) :]:
            if op == "number":
                append(a)
            elif op == "symbol":
                append(symbols[a])
            else:
                append(OPERATIONS[op](values[a], values[b]))
        return values

    def needed(self, slots: Iterable[int], known: Container[int] = ()) -> list[int]:
        """These slots and all that they are computed from, in order, but for the known ones."""
        found, pending = set(), list(slots)
        while pending:
            if (slot := pending.pop()) not in found and slot not in known:
                found.add(slot)
                op, *operands = self.records[slot]
                pending += () if op in ("number", "symbol") else operands
        return sorted(found)

    def adopt(
        self, other: "Formulas", slots: Iterable[int], symbols: Mapping[int, int] = {}
    ) -> dict[int, int]:
        """Copies those of the other's formulas, with symbols replaced. Returns their new slots."""
        moved: dict[int, int] = {}
        for slot in other.needed(slots):
            op, a, b = other.records[slot]
            if op == "number":
                moved[slot] = self.number(a)
            elif op == "symbol":
                moved[slot] = self._record(op, symbols.get(a, a), 0)
            else:
                moved[slot] = self._record(op, moved[a], moved[b])
        return moved

    def spelled(self, slot: int, names: Sequence[str], depth: int = 6) -> str:
        op, a, b = self.records[slot]
        if op in ("number", "symbol"):
            return str(a) if op == "number" else names[a]
        if depth == 0:
            return "..."
        left, right = (self.spelled(side, names, depth - 1) for side in (a, b))
        if not op[0].isalpha():
            return f"({left} {op} {right})"
        return f"{op}({left}, {right})" if op in ("min", "max", "pow") else f"{op}({left})"

    def _term(self, monomial: Sequence[Atom], factor: int) -> int:
        parts = [self._atom(atom) for atom in monomial]
        if factor != 1 or not parts:
            parts.append(self.number(factor))
        slot = parts[0]
        for part in parts[1:]:
            slot = self._record("*", slot, part)
        return slot

    def _atom(self, root: Atom) -> int:
        # Not recursive, since a long model nests its sizes deeply.
        slots, pending = self._slots, [root]
        while root not in slots:
            atom = pending[-1]
            if missing := [operand for operand in atom.operands if operand not in slots]:
                pending += missing
            elif atom.op == "number":
                slots[pending.pop()] = self.number(atom.a)
            elif atom.op == "symbol":
                slots[pending.pop()] = self._record("symbol", atom.a, 0)
            else:
                slots[pending.pop()] = self._record(atom.op, self.slot(atom.a), self.slot(atom.b))
        return slots[root]

    def _record(self, op: str, a: Any, b: int, key: object = None) -> int:
        key = key or (op, a, b)
        slot = self._slots.get(key)
        if slot is None:
            self.records.append((op, a, b))
            slot = self._slots[key] = len(self.records) - 1
        return slot
