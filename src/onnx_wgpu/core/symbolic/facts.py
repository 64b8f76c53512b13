"""What the guards so far say about the sizes, and the arithmetic that this allows."""

from __future__ import annotations

from math import gcd
from typing import Any

from onnx_wgpu.core.symbolic import polynomials as poly
from onnx_wgpu.core.symbolic.formulas import OPERATIONS
from onnx_wgpu.core.symbolic.history import History
from onnx_wgpu.core.symbolic.polynomials import Atom, Bounds, Polynomial

#: Beyond any product of sizes that a trace computes.
UNBOUNDED = (-(1 << 1000), 1 << 1000)
#: Larger products stay unexpanded, and higher degrees unexamined: both grow exponentially. A longer
#: sum becomes an atom, or the places of a Concat's inputs would take quadratic time.
MAX_TERMS = 32
MAX_DEGREE = 6
#: `min` and `max` are looked into up to this depth, which reaches those of a Slice.
MAX_CASE_DEPTH = 4


class Facts:
    """It never sees a symbol's value, so what it proves is a function of the guards alone."""

    def __init__(self) -> None:
        self._atoms: History[object, Atom] = History()
        #: Atoms that turned out to equal something simpler.
        self._replaced: History[Atom, Polynomial] = History()
        #: Those of all copies together, which rules out most atoms at once.
        self._replaced_anywhere: set[Atom] = set()
        #: By core; see `polynomials.factored`.
        self._known: History[Polynomial, Bounds] = History()
        self._results: dict[object, Polynomial] = {}
        self._bounds: dict[Polynomial, Bounds] = {}

    def copy(self) -> Facts:
        other = Facts()
        other._atoms, other._known = self._atoms.copy(), self._known.copy()
        other._replaced, other._replaced_anywhere = self._replaced.copy(), self._replaced_anywhere
        return other

    def atom(self, op: str, a: Any, b: Any = (), bounds: Bounds = UNBOUNDED) -> Polynomial:
        """An operation that is taken as it is."""
        key = op, repr(a) if op == "number" else a, b
        atom = self._atoms.get(key)
        if atom is None:
            atom = self._atoms[key] = Atom(op, a, b, bounds)
        return self.resolved(poly.single(atom))

    def resolved(self, p: Polynomial) -> Polynomial:
        """`p` with what has been learned since it was made."""
        while not self._replaced_anywhere.isdisjoint(poly.atoms(p)):
            p, earlier = poly.substituted(p, self._replacement), p
            if p == earlier:
                break
        return p

    def _replacement(self, atom: Atom) -> Polynomial:
        """Equal axes form chains, which are shortened on the way, as in union-find."""
        chain, p = [], poly.single(atom)
        while (link := poly.as_atom(p)) is not None and (
            found := self._replaced.get(link)
        ) is not None:
            chain.append(link)
            p = found
        for link in chain[:-1]:
            self._replaced[link] = p
        return p

    def apply(self, op: str, a: Polynomial, b: Polynomial) -> Polynomial:
        """An operation on integers, in its simplest form."""
        result = self._results.get((op, a, b))
        if result is None:
            result = self._simplified(op, self.resolved(a), self.resolved(b))
            self._results[op, a, b] = result
        return result

    def bounds(self, p: Polynomial) -> Bounds:
        """The least and the greatest value that a resolved `p` may have."""
        found = self._bounds.get(p)
        if found is None:
            number = poly.as_constant(p)
            if number is not None:
                return number, number
            core, scale, shift = poly.factored(p)
            low, high = self._core_bounds(core) if core == p else self.bounds(core)
            low, high = sorted((low * scale + shift, high * scale + shift))
            found = self._bounds[p] = low, high
        return found

    def learn(self, p: Polynomial, low: int, high: int) -> None:
        """`p` is from `low` to `high`."""
        if poly.as_constant(p) is not None:
            return
        core, bounds = on_core(p, low, high)
        low, high = self._known[core] = overlap(self.bounds(core), bounds)
        self._bounds = {}
        if low == high and (atom := poly.as_atom(core)) is not None:
            self._replace(atom, poly.constant(low))

    def learn_zero(self, p: Polynomial) -> None:
        """Two sizes whose difference is `p` are equal: where possible, one replaces the other."""
        self.learn(p, 0, 0)
        p = self.resolved(p)
        if poly.as_constant(p) is not None:
            return
        common = gcd(*[factor for _, factor in p])
        p = tuple((monomial, factor // common) for monomial, factor in p)
        solutions = []
        for monomial, factor in p:
            if len(monomial) == 1 and abs(factor) == 1 and poly.atoms(p).count(monomial[0]) == 1:
                other = poly.subtract(poly.single(monomial[0]), poly.scaled(p, factor))
                # `total = past + 1` keeps sizes sums, where `past = total - 1` would not.
                if all(own > 0 for _, own in other):
                    solutions.append((monomial[0].depth, -factor, monomial[0], other))
        if solutions:
            self._replace(*max(solutions)[2:])

    def _replace(self, atom: Atom, p: Polynomial) -> None:
        bounds = self.bounds(poly.single(atom))
        self._replaced[atom], self._results = p, {}
        self._replaced_anywhere.add(atom)
        self.learn(p, *bounds)

    def _simplified(self, op: str, a: Polynomial, b: Polynomial) -> Polynomial:
        x, y = poly.as_constant(a), poly.as_constant(b)
        if x is not None and y is not None:
            return poly.constant(OPERATIONS[op](x, y))
        if op == "+":
            total = poly.add(a, b)
            return total if len(total) <= MAX_TERMS else self.atom(op, a, b, self.bounds(total))
        if op == "-":
            return poly.subtract(a, b)
        if op == "*":
            if len(a) * len(b) <= MAX_TERMS:
                return poly.multiply(a, b)
            return self.atom(op, a, b, _product(self.bounds(a), self.bounds(b)))
        if op in ("//", "%"):
            if y is not None and y > 0:
                return self._by_constant(op, a, y)
            return self._divided(op, a, b)
        low, high = self.bounds(poly.subtract(a, b))
        if op in ("min", "max"):
            if high <= 0 or low >= 0:
                return a if (high <= 0) == (op == "min") else b
            least, greatest = map(OPERATIONS[op], self.bounds(a), self.bounds(b))
            return self.atom(op, a, b, (least, greatest))
        if high < 0 or low > 0 or low == high or (op == "<" and low == 0):
            return poly.constant(OPERATIONS[op](low, 0))
        return self.atom(op, a, b, (0, 1))

    def _divided(self, op: str, a: Polynomial, b: Polynomial) -> Polynomial:
        (low, high), (least, greatest) = self.bounds(a), self.bounds(b)
        exact = None if least <= 0 <= greatest else poly.quotient(a, b)
        if exact is not None:
            return exact if op == "//" else ()
        if least <= 0 or low < 0:
            return self.atom(op, a, b)
        if high < least:
            return () if op == "//" else a
        bounds = (low // greatest, high // least) if op == "//" else (0, greatest - 1)
        return self.atom(op, a, b, bounds)

    def _by_constant(self, op: str, a: Polynomial, divisor: int) -> Polynomial:
        """What divides evenly comes out: `(8n + m + 3) // 4` is `2n + (m + 3) // 4`."""
        whole = tuple((m, factor // divisor) for m, factor in a if m and factor % divisor == 0)
        rest = poly.subtract(a, poly.scaled(whole, divisor))
        low, high = self.bounds(rest)
        if low // divisor == high // divisor:
            whole = poly.add(whole, poly.constant(low // divisor))
            return whole if op == "//" else poly.subtract(a, poly.scaled(whole, divisor))
        _, scale, shift = poly.factored(rest)
        varying = poly.subtract(rest, poly.constant(shift))
        if op == "%":
            rest = poly.add(varying, poly.constant(shift % divisor))
            return self.atom(op, rest, poly.constant(divisor), (0, divisor - 1))
        common = gcd(scale, divisor)
        varying = tuple((monomial, factor // common) for monomial, factor in varying)
        whole = poly.add(whole, poly.constant(shift // divisor))
        rest = poly.add(varying, poly.constant(shift % divisor // common))
        low, high = (bound // divisor - shift // divisor for bound in (low, high))
        return poly.add(whole, self.atom(op, rest, poly.constant(divisor // common), (low, high)))

    def _core_bounds(self, core: Polynomial) -> Bounds:
        if (atom := poly.as_atom(core)) is not None:
            return self._known.get(core) or atom.bounds
        low = high = 0
        for monomial, factor in core:
            term = factor, factor
            for atom in monomial:
                term = _product(term, self.bounds(poly.single(atom)))
            low, high = low + term[0], high + term[1]
        bounds = overlap((low, high), self._known.get(core) or (low, high))
        if any(factor < 0 for _, factor in core):
            bounds = overlap(bounds, self._from_least(core) or self._by_cases(core) or bounds)
        return bounds

    def _from_least(self, core: Polynomial) -> Bounds | None:
        """`n * n - n` only grows as `n` leaves its least value, which no term alone shows."""
        if not 1 < max(len(monomial) for monomial, _ in core) <= MAX_DEGREE:
            return None

        def from_least(atom: Atom) -> Polynomial:
            return poly.add(poly.single(atom), poly.constant(self.bounds(poly.single(atom))[0]))

        shifted = dict(poly.substituted(core, from_least))
        start = shifted.pop((), 0)
        if all(factor > 0 for factor in shifted.values()):
            return start, UNBOUNDED[1]
        return (UNBOUNDED[0], start) if all(factor < 0 for factor in shifted.values()) else None

    def _by_cases(self, core: Polynomial) -> Bounds | None:
        """`n - min(m, n)` is the larger of `n - m` and 0."""
        cases = [(m[0], factor) for m, factor in core if len(m) == 1 and m[0].op in ("min", "max")]
        if len(cases) != 1 or cases[0][0].depth > MAX_CASE_DEPTH:
            return None
        ((atom, factor),) = cases
        rest = poly.subtract(core, poly.scaled(poly.single(atom), factor))
        first, second = (
            self.bounds(poly.add(rest, poly.scaled(p, factor))) for p in (atom.a, atom.b)
        )
        low, high = map(min if (atom.op == "min") == (factor > 0) else max, first, second)
        return low, high


def on_core(p: Polynomial, low: int, high: int) -> tuple[Polynomial, Bounds]:
    """The same bounds, on the core of `p`."""
    core, scale, shift = poly.factored(p)
    low, high = (low - shift, high - shift) if scale > 0 else (shift - high, shift - low)
    return core, (-(-low // abs(scale)), high // abs(scale))


def overlap(a: Bounds, b: Bounds) -> Bounds:
    return max(a[0], b[0]), min(a[1], b[1])


def _product(a: Bounds, b: Bounds) -> Bounds:
    corners = a[0] * b[0], a[0] * b[1], a[1] * b[0], a[1] * b[1]
    return min(corners), max(corners)
