"""Evaluates size formulas on intervals, for many boxes of sizes at once.

A result holds every value that the formula takes in its box, and is exact where the box is a point.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np


class Interval(NamedTuple):
    """Each end is a float64, or an array with one for each box."""

    low: Any
    high: Any

    def excludes(self, number: float) -> Any:
        return (self.low > number) | (self.high < number)


def _dividing(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: np.where(b == 0, 0.0, function(a, b))


#: As `formulas.OPERATIONS`, on arrays.
_AT_POINTS: dict[str, Callable[[Any, Any], Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "//": _dividing(lambda a, b: np.floor(a / b)),
    "%": _dividing(np.remainder),
    "min": np.minimum,
    "max": np.maximum,
    "<": lambda a, b: np.less(a, b) * 1.0,
    "==": lambda a, b: np.equal(a, b) * 1.0,
    "/": np.divide,
    "pow": np.power,
    "sqrt": lambda a, _: np.sqrt(a),
    "floor": lambda a, _: np.floor(a),
    "ceil": lambda a, _: np.ceil(a),
    "round": lambda a, _: np.rint(a),
    "float32": lambda a, _: np.float64(np.float32(a)),
    "float32_bits": lambda a, _: np.float64(np.float32(a).view(np.uint32)),
    "integer": lambda a, _: np.where(abs(a) < 2.0**63, np.trunc(a), 0.0),
}
#: Where these are monotonic in each operand. The others always are.
_MONOTONIC_IF: dict[str, Callable[[Interval, Interval], Any]] = {
    "//": lambda _, b: b.excludes(0),
    "/": lambda _, b: b.excludes(0),
    "%": lambda a, b: (b.low == b.high) & (np.floor(a.low / b.low) == np.floor(a.high / b.low)),
    "==": lambda a, b: (a.high < b.low) | (b.high < a.low),
    "pow": lambda a, _: a.low > 0,
    "float32_bits": lambda a, _: a.low > 0,
    "integer": lambda a, _: (abs(a.low) < 2.0**63) & (abs(a.high) < 2.0**63),
}


def apply(op: str, a: Interval, b: Interval) -> Interval:
    """Call it with NumPy's floating-point warnings off."""
    ends = [(x.low,) if x.low is x.high else x for x in (a, b)]
    corners = [_AT_POINTS[op](x, y) for x in ends[0] for y in ends[1]]
    low, high = reduce(np.minimum, corners), reduce(np.maximum, corners)
    are_ends = ~np.isnan(low)
    if op in _MONOTONIC_IF:
        are_ends = are_ends & _MONOTONIC_IF[op](a, b)
    if are_ends.all():
        return Interval(low, high)
    are_ends = are_ends | ~((a.low < a.high) | (b.low < b.high))
    least, most = _at_worst(op, b)
    return Interval(np.where(are_ends, low, least), np.where(are_ends, high, most))


def _at_worst(op: str, b: Interval) -> Interval:
    if op == "%":
        return Interval(np.minimum(b.low + 1, 0), np.maximum(b.high - 1, 0))
    return Interval(0.0, 1.0) if op == "==" else Interval(-np.inf, np.inf)
