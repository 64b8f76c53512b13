"""Regions of sizes, and the search for sizes that no stage or alternative serves yet.

A region bounds some formulas. Taking guards away from one leaves a gap on each side of each guard,
and a search by bisection either finds a point in a gap or shows that it has none:

    n in 1..512, minus (n >= 2, n % 4 == 0)   =>   n <= 1;   n >= 2 and n % 4 >= 1
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from onnx_wgpu.core.dtypes import Array
from onnx_wgpu.core.symbolic.facts import UNBOUNDED, overlap
from onnx_wgpu.core.symbolic.formulas import Formulas, Number
from onnx_wgpu.core.symbolic.guards import Guard
from onnx_wgpu.core.symbolic.polynomials import Bounds
from onnx_wgpu.export import intervals
from onnx_wgpu.export.intervals import Interval

#: Bounds by slot of a Space's formulas.
Region = Mapping[int, Bounds]

#: The most boxes for which NumPy takes about as long as for one.
FEW_BOXES = 256
#: Beyond this many, the search goes on with a sample. What it misses a page refuses.
MOST_BOXES = 1 << 14


class Variable(NamedTuple):
    """The values that a symbol may have."""

    low: Number
    high: Number
    is_float: bool = False
    #: The position of an earlier symbol that it always equals.
    twin: int | None = None
    #: An integer takes only the values at this distance from each other.
    step: int = 1


class Space:
    """The symbols that a run knows at one place in a Program."""

    def __init__(self, variables: Sequence[Variable], formulas: Formulas | None = None) -> None:
        self.variables, self.formulas = variables, formulas or Formulas()
        self._is_float = np.array([x.is_float for x in variables], bool)
        self._steps = np.array([x.step for x in variables], float)
        self._box = np.array([[x.low for x in variables], [x.high for x in variables]], float)
        self._everywhere: dict[int, Interval] = {}
        self._variables_of: dict[int, Array] = {}
        self._twins = {i: x.twin for i, x in enumerate(variables) if x.twin is not None}

    def extended(self, variables: Iterable[Variable]) -> "Space":
        """Regions of this space are regions of that one too."""
        return Space([*self.variables, *variables], self.formulas)

    def region(self, guards: Iterable[Guard], formulas: Formulas) -> Region:
        """Where guards on other formulas hold. Those that hold everywhere are left out."""
        guards = list(guards)
        slots = self.formulas.adopt(formulas, [guard.slot for guard in guards], self._twins)
        region: Region = {}
        self._evaluate(slots.values(), self._box[:, None], self._everywhere)
        for own, low, high, _ in guards:
            least, most = self._everywhere[slots[own]]
            if not np.all((float(low) <= least) & (most <= float(high))):
                region = both(region, {slots[own]: (low, high)})
        return region

    def cover(self, region: Region, serve: Callable[[list[Number]], Region]) -> None:
        """Call `serve` with points of the region, until the regions that it returns cover that."""
        gaps = [region]
        while gaps:
            gap = gaps.pop()
            if (point := self.point(gap)) is not None:
                gaps += _without(gap, serve(point))

    def exceeds(self, region: Region, others: Sequence[Region]) -> bool:
        """Whether the region has a point that lies in none of the others."""
        gaps = [region]
        while gaps:
            gap = gaps.pop()
            if (point := self.point(gap)) is not None:
                around = next((other for other in others if self._holds(other, point)), None)
                if around is None:
                    return True
                gaps += _without(gap, around)
        return False

    def point(self, region: Region) -> list[Number] | None:
        """Sizes that lie in the region, as small as any that were met."""
        if any(low > high for low, high in region.values()):
            return None
        boxes, slots, known = self._box[:, None], list(region), self._everywhere
        limits = np.array([region[slot] for slot in slots], float).reshape(-1, 2, 1)
        while True:
            self._evaluate(slots, boxes, known)
            ends = np.empty((len(slots), 2, boxes.shape[1]))
            for row, slot in zip(ends, slots, strict=True):
                row[0], row[1] = known[slot]
            may_hold = ((ends[:, 1] >= limits[:, 0]) & (ends[:, 0] <= limits[:, 1])).all(0)
            is_open = (ends[:, 0] < limits[:, 0]) | (ends[:, 1] > limits[:, 1])
            if (inside := may_hold & ~is_open.any(0)).any():
                return self._checked(region, _nearest_zero(boxes[:, inside]))
            if not may_hold.any():
                return None
            is_open = is_open[:, may_hold]
            is_left = is_open.any(1)
            slots, limits = list(np.compress(is_left, slots)), limits[is_left]
            matters = is_open[is_left].T @ np.array([self._uses(slot) for slot in slots])
            boxes, known = self._halved(boxes[:, may_hold], matters), {}

    def _evaluate(self, slots: Iterable[int], boxes: Array, known: dict[int, Interval]) -> None:
        with np.errstate(all="ignore"):
            for slot in self.formulas.needed(slots, known):
                op, a, b = self.formulas.records[slot]
                if op == "number":
                    known[slot] = Interval(*[np.float64(a)] * 2)
                elif op == "symbol":
                    known[slot] = Interval(*boxes[:, :, a])
                else:
                    known[slot] = intervals.apply(op, known[a], known[b])

    def _uses(self, slot: int) -> Array:
        if slot not in self._variables_of:
            records = (self.formulas.records[own] for own in self.formulas.needed([slot]))
            used = [a for op, a, _ in records if op == "symbol"]
            self._variables_of[slot] = np.isin(range(len(self.variables)), used)
        return self._variables_of[slot]

    def _halved(self, boxes: Array, matters: Array) -> Array:
        """Boxes are `[end, box, variable]`. Each is cut across its widest variable that matters,
        on a scale that is logarithmic in both directions."""
        if (count := boxes.shape[1]) > MOST_BOXES:
            kept = np.random.default_rng(count).choice(count, MOST_BOXES // 2, replace=False)
            boxes, matters = boxes[:, kept], matters[kept]
        for _ in range(max(1, (FEW_BOXES // count).bit_length())):
            scaled = np.arcsinh(boxes)
            widths = (scaled[1] - scaled[0]) * matters
            is_wide = widths.max(1) > 0
            rows, axes = np.flatnonzero(is_wide), widths[is_wide].argmax(1)
            middle = np.sinh(scaled[:, rows, axes].mean(0))
            low, high = boxes[:, rows, axes]
            below, above = _cut(middle, low, high, self._is_float[axes], self._steps[axes])
            lower, upper = boxes.copy(), boxes[:, rows]
            lower[1, rows, axes], upper[0, range(len(rows)), axes] = below, above
            boxes = np.concatenate([lower, upper], 1)
            matters = np.concatenate([matters, matters[rows]])
        return boxes

    def _checked(self, region: Region, found: Array) -> list[Number] | None:
        """The search computes in float64, which beyond 2^53 may mislead it."""
        point = [
            float(found[i]) if x.is_float else int(found[self._twins.get(i, i)])
            for i, x in enumerate(self.variables)
        ]
        return point if self._holds(region, point) else None

    def _holds(self, region: Region, point: list[Number]) -> bool:
        own = Formulas()
        slots = own.adopt(self.formulas, region)
        values = own.evaluate(point, [])
        return all(a <= values[slots[s]] <= b for s, (a, b) in region.items())


def both(a: Region, b: Region) -> Region:
    return {**a, **{slot: overlap(a.get(slot, UNBOUNDED), bounds) for slot, bounds in b.items()}}


def _without(region: Region, served: Region) -> Iterator[Region]:
    for slot, (low, high) in served.items():
        least, most = region.get(slot, UNBOUNDED)
        if high < most:
            yield both(region, {slot: (high + 1, most)})
        if least < low:
            yield both(region, {slot: (least, low - 1)})
        region = both(region, {slot: (low, high)})


def _nearest_zero(boxes: Array) -> Array:
    points = np.clip(0, *boxes)
    nearest: Array = points[np.arcsinh(abs(points)).sum(1).argmin()]
    return nearest


def _cut(
    middle: Array, low: Array, high: Array, is_float: Array, steps: Array
) -> tuple[Array, Array]:
    """Neighbouring values of an integer, or float32s, near the middle and within the ends."""

    def step(x: Array, direction: int) -> Array:
        beside = np.nextafter(x.astype(np.float32), np.float32(direction * np.inf))
        return np.where(is_float, beside, x + direction * steps)

    whole = np.floor(middle)
    rounded = np.where(is_float, middle.astype(np.float32), whole - (whole - low) % steps)
    below = np.clip(rounded, low, step(high, -1))
    return below, step(below, 1)
