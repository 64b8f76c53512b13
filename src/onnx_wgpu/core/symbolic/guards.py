"""Guards, and the Witness that collects them while code runs on symbolic sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from onnx_wgpu.core.symbolic import polynomials as poly
from onnx_wgpu.core.symbolic.facts import UNBOUNDED, Facts, on_core, overlap
from onnx_wgpu.core.symbolic.formulas import Formulas, Number
from onnx_wgpu.core.symbolic.polynomials import Bounds, Polynomial

T = TypeVar("T")

#: The node or operator being traced, for guards, error messages and profiles.
origin: ContextVar[str] = ContextVar("origin", default="")
witness: ContextVar[Witness] = ContextVar("witness")


class Guard(NamedTuple):
    """The formula in `slot` must be from `low` to `high`."""

    slot: int
    low: int
    high: int
    #: The node that asked for each of the two.
    origins: tuple[str, str]


def first_broken(guards: Sequence[Guard], values: Sequence[Any]) -> Guard | None:
    for guard in guards:
        if not guard[1] <= values[guard[0]] <= guard[2]:
            return guard
    return None


@dataclass(eq=False)
class Witness:
    """Answers questions about sizes from the values that the symbols have in this run."""

    facts: Facts
    symbols: Sequence[Number]
    #: Whether an answer becomes a fact. A step's must not, since other steps share the facts.
    learns: bool = False
    #: Whether the `always_` questions are answered for these very sizes, and guarded.
    is_exact: bool = False
    #: Whether a tuning depends on the class of a size.
    is_tuned: bool = False
    formulas: Formulas = field(default_factory=Formulas)
    values: list[Any] = field(default_factory=list)
    #: Whether formatting a number pins it. It need not where the text is only an error's message.
    pins_text: bool = True
    _conditions: dict[Polynomial, tuple[Bounds, tuple[str, str]]] = field(default_factory=dict)

    def watch(self, function: Callable[..., T], *args: Any) -> T:
        """Call a function that uses Sizes."""
        context = copy_context()
        context.run(witness.set, self)
        return context.run(function, *args)

    def take_guards(self, formulas: Formulas) -> tuple[Guard, ...]:
        """Those collected since the last call."""
        conditions, self._conditions = self._conditions, {}
        return tuple(
            Guard(formulas.slot(core), *bounds, by) for core, (bounds, by) in conditions.items()
        )

    def value(self, p: Polynomial) -> Any:
        slot = self.formulas.slot(p)
        return self.formulas.evaluate(self.symbols, self.values)[slot]

    def is_negative(self, p: Polynomial) -> bool:
        low, high = self.facts.bounds(p)
        if high < 0 or low >= 0:
            return high < 0
        holds: bool = self.value(p) < 0
        self._require(p, *((UNBOUNDED[0], -1) if holds else (0, UNBOUNDED[1])))
        return holds

    def is_zero(self, p: Polynomial) -> bool:
        low, high = self.facts.bounds(p)
        if low > 0 or high < 0 or low == high:
            return low == high == 0
        if self.value(p) == 0:
            self._require(p, 0, 0)
            return True
        if low == 0 or high == 0:
            self._require(p, *((1, UNBOUNDED[1]) if low == 0 else (UNBOUNDED[0], -1)))
        elif answer := self.facts.atom("==", p, (), (0, 1)):
            self._require(answer, 0, 0)
        return False

    def pin(self, p: Polynomial) -> int:
        p = self.facts.resolved(p)
        value: int = self.value(p)
        self.is_zero(poly.subtract(p, poly.constant(value)))
        return value

    def _require(self, p: Polynomial, low: int, high: int) -> None:
        core, bounds = on_core(p, low, high)
        earlier, (below, above) = self._conditions.get(core, (UNBOUNDED, ("", "")))
        bounds, node = overlap(earlier, bounds), origin.get()
        origins = (
            below if bounds[0] == earlier[0] else node,
            above if bounds[1] == earlier[1] else node,
        )
        self._conditions[core] = bounds, origins
        if self.learns and low == high == 0:
            self.facts.learn_zero(p)
        elif self.learns:
            self.facts.learn(p, low, high)
