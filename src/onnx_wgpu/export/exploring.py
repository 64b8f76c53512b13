"""Traces and plans a function for all sizes in its ranges, and for all data, with no device.

A page has no tracer and no planners. So where a session makes a stage or an alternative when a run
first needs it, an export must find them all beforehand.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import prod
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from onnx_wgpu.compiler.choices import Choice, Target
from onnx_wgpu.compiler.program import Argument, Function, Read, Stage
from onnx_wgpu.compiler.tracer import Given, trace
from onnx_wgpu.compiler.value import Value
from onnx_wgpu.core.capabilities import Capabilities
from onnx_wgpu.core.dtypes import DType
from onnx_wgpu.core.errors import Error, UnsupportedError
from onnx_wgpu.core.shapes import MAX_ELEMENTS
from onnx_wgpu.core.symbolic.facts import UNBOUNDED, Facts
from onnx_wgpu.core.symbolic.formulas import Formulas, Number
from onnx_wgpu.core.symbolic.guards import Guard, Witness, first_broken
from onnx_wgpu.core.tuning import Tuning
from onnx_wgpu.export.regions import Region, Space, Variable, both

#: More rivals than these mean that a node pins a size, so that each value takes one more.
MAX_RIVALS = 96
#: A step's alternatives may share their shaders, and differ in numbers alone.
MAX_ALTERNATIVES = 2048
#: Each branch multiplies the stages that follow it.
MAX_STAGES = 512


class Feed(NamedTuple):
    name: str
    dtype: DType
    #: For each axis its size, or the name of its range.
    axes: tuple[int | str, ...]


class Refusal(NamedTuple):
    """Sizes or data at which the model fails, with the error at one of them."""

    conditions: Formulas
    guards: tuple[Guard, ...]
    message: str


@dataclass(eq=False)
class Rivals:
    """What may come at one place in a Program."""

    stages: dict[Stage, "Rivals | None"] = field(default_factory=dict)
    refusals: list[Refusal] = field(default_factory=list)

    def all_stages(self) -> Iterator[Stage]:
        for stage, following in self.stages.items():
            yield stage
            yield from following.all_stages() if following else ()


class Explored(NamedTuple):
    feeds: Sequence[Feed]
    ranges: Mapping[str, range]
    first: Rivals
    #: Sizes within the ranges that a page will refuse, and why.
    notes: list[str]
    capabilities: Capabilities
    #: Whether a step could not be planned at some sizes.
    has_gaps: bool
    #: Whether any run gets to its end, and what first stopped one.
    serves_any: bool
    first_failure: str


def explore(
    function: Function,
    feeds: Sequence[Feed],
    ranges: Mapping[str, range],
    capabilities: Capabilities,
    tuning: Tuning | None = None,
) -> Explored:
    target = Target(capabilities, tuning or Tuning(), unrolls_loops=True)
    explorer = _Explorer(function, feeds, ranges, target)
    axes = [axis for feed in feeds for axis in feed.axes]
    variables = [
        Variable(axis, axis)
        if isinstance(axis, int)
        else Variable(
            ranges[axis][0], ranges[axis][-1], twin=axes.index(axis), step=ranges[axis].step
        )
        for axis in axes
    ]
    first = explorer.rivals(_Place(Space(variables), {}, ()))
    notes = list(explorer.notes.values())
    ending = explorer.has_gaps, explorer.serves_any, explorer.first_failure
    return Explored(feeds, ranges, first, notes, capabilities, *ending)


class _Place(NamedTuple):
    space: Space
    region: Region
    #: The stages that lead to it.
    path: tuple[Stage, ...]
    #: How many places lie at its depth, if every path branches as its own does.
    breadth: int = 1
    #: Where a step of those stages has no alternative.
    gaps: tuple[Region, ...] = ()


class _Cut(BaseException):
    """Ends a trace at its first new stage."""


@dataclass
class _Probe:
    """A run that executes nothing. It is told beforehand all that it will read."""

    symbols: list[Number]
    stages_done: int

    def advance(self, stage: Stage) -> None:
        raise _Cut(stage)


class _Explorer:
    def __init__(
        self, function: Function, feeds: Sequence[Feed], ranges: Mapping[str, range], target: Target
    ) -> None:
        self._function = partial(_within, function, feeds, ranges)
        self._feeds, self._target = feeds, target
        self._axes = [axis for feed in feeds for axis in feed.axes]
        self._stages = 0
        #: By the node that refuses.
        self.notes: dict[str, str] = {}
        self.has_gaps = self.serves_any = False
        self.first_failure = ""

    def rivals(self, place: _Place) -> Rivals:
        found = Rivals()
        points: dict[Stage, list[Number]] = {}

        def serve(point: list[Number]) -> Region:
            known: list[Stage | Refusal] = [*found.stages, *found.refusals]
            rival = next((x for x in known if _admits(x, point)), None)
            if rival is None:
                if len(known) == MAX_RIVALS:
                    raise _too_many(_nearest_objection(found, point))
                rival = self._traced(place, point)
                if isinstance(rival, Refusal):
                    found.refusals.append(rival)
                    self._note(place, point, rival.message)
                else:
                    found.stages[rival], points[rival] = None, point
            return place.space.region(rival.guards, rival.conditions)

        place.space.cover(place.region, serve)
        self._stages += len(points)
        breadth = place.breadth * sum(stage.then is not None for stage in points)
        if max(self._stages, breadth) > MAX_STAGES:
            raise _too_many(f"it reads data at every turn, such as {next(iter(points)).names[-1]}")
        for stage, point in points.items():
            found.stages[stage] = self._complete(stage, place._replace(breadth=breadth), point)
        return found

    def _traced(
        self, place: _Place, point: list[Number], pins_text: bool = True
    ) -> Stage | Refusal:
        sizes = iter(point)
        declared = [Argument(feed.name, feed.axes) for feed in self._feeds]
        given = [Given(tuple(int(next(sizes)) for _ in x.axes), x.dtype) for x in self._feeds]
        seen = Witness(Facts(), point, learns=True, pins_text=pins_text)
        run = _Probe(point, len(place.path))
        try:
            trace(self._function, declared, given, self._target, run, seen)
        except _Cut as cut:
            stage: Stage = cut.args[0]
            return stage
        except Error as error:
            if pins_text:  # The message has pinned the sizes that it names.
                return self._traced(place, point, pins_text=False)
            conditions = Formulas()
            return Refusal(conditions, seen.take_guards(conditions), str(error))
        raise AssertionError("every trace ends in a stage")

    def _complete(self, stage: Stage, place: _Place, point: list[Number]) -> Rivals | None:
        """Plans all its alternatives. Returns what follows it."""
        space, schedule = place.space, stage.schedule
        for key in schedule.keys:
            raise UnsupportedError(f"{key.origin} draws random numbers, so it cannot be exported")
        region = both(place.region, space.region(stage.guards, stage.conditions))
        limit = self._target.capabilities.buffer_bytes
        fits = [Guard(slot, UNBOUNDED[0], limit, ("", "")) for slot in schedule.buffer_slots]
        fitting = space.region(fits, schedule.formulas)
        for slot in fitting:
            if large := space.point(both(region, {slot: (limit + 1, UNBOUNDED[1])})):
                self._note(place, large, f"a tensor exceeds WebGPU's limit of {limit} bytes")
        region = both(region, fitting)
        gaps = list(place.gaps)
        for choice in schedule.choices:
            space.cover(region, partial(self._planned, stage, choice, place, gaps))
        if stage.then is None:
            self.serves_any = self.serves_any or space.exceeds(region, gaps)
            return None
        path = (*place.path, stage)
        space = space.extended(self._read(path, point))
        return self.rivals(_Place(space, region, path, place.breadth, tuple(gaps)))

    def _planned(
        self, stage: Stage, choice: Choice, place: _Place, gaps: list[Region], point: list[Number]
    ) -> Region:
        formulas = stage.schedule.formulas
        values = formulas.evaluate(point, [])
        if alternative := choice.find(values):
            return place.space.region(alternative.guards, formulas)
        shaders = {tuple(r.shader for r in each.recipes) for each in choice.alternatives}
        if len(shaders) == MAX_RIVALS or len(choice.alternatives) == MAX_ALTERNATIVES:
            raise UnsupportedError(
                f"{choice.step.origin} takes too many shaders to be exported; narrow a range"
            )
        seen = stage.schedule.witness(point, values)
        try:
            return place.space.region(choice.plan(self._target, seen).guards, formulas)
        except Error as error:
            self._note(place, point, str(error))
            self.has_gaps = True
            gaps.append(place.space.region(seen.take_guards(formulas), formulas))
            return gaps[-1]

    def _read(self, path: Sequence[Stage], point: list[Number]) -> Iterator[Variable]:
        """The symbols that the last stage adds. Its guards have pinned their number."""
        sizes = iter(point)
        registers = [(prod([next(sizes) for _ in x.axes]), x.dtype) for x in self._feeds]
        for stage in path:
            values = stage.schedule.formulas.evaluate(point, [])
            registers += [(prod(values[s] for s in x.shape), x.dtype) for x in stage.results]
        assert isinstance(path[-1].then, Read)
        for count, dtype in (registers[register] for register in path[-1].then.registers):
            if dtype.bits < 8 or (dtype.is_float and dtype.bits < 32):
                raise UnsupportedError(
                    f"a size or a branch depends on {dtype} data, which a page cannot read; "
                    "make that input constant with --fix"
                )
            if dtype.is_float:
                most = float(np.finfo(np.float32).max)
                yield from [Variable(-most, most, is_float=True)] * int(count)
            else:
                low, high = dtype.limits
                yield from [Variable(max(low, -MAX_ELEMENTS), min(high, MAX_ELEMENTS))] * int(count)

    def _note(self, place: _Place, point: list[Number], message: str) -> None:
        """What depends on data is not worth a note: most data that fails cannot occur."""
        self.first_failure = self.first_failure or message
        if not place.path:
            named = zip(self._axes, point, strict=True)
            sizes = ", ".join(dict.fromkeys(f"{a}={n}" for a, n in named if isinstance(a, str)))
            self.notes.setdefault(re.split("[(:]", message)[0], f"{sizes}: {message}")


def _too_many(cause: str) -> UnsupportedError:
    return UnsupportedError(
        f"the model takes too many traces to be exported ({cause}); "
        "narrow a range, say which axes are equal with --size AXIS=AXIS, or use --fix"
    )


def _nearest_objection(rivals: Rivals, point: list[Number]) -> str:
    objections = [stage.objection(point) for stage in reversed(rivals.stages)]
    return max(objections, key=itemgetter(0))[1] if objections else rivals.refusals[-1].message


def _admits(rival: Stage | Refusal, point: list[Number]) -> bool:
    return first_broken(rival.guards, rival.conditions.evaluate(point, [])) is None


def _within(
    function: Function, feeds: Sequence[Feed], ranges: Mapping[str, range], *values: Value
) -> Sequence[Value]:
    """Axes of one name share a symbol, whose range the trace learns by being asked for it."""
    sizes: dict[int | str, int] = {}
    inputs = []
    for feed, value in zip(feeds, values, strict=True):
        shape = [sizes.setdefault(a, n) for a, n in zip(feed.axes, value.shape, strict=True)]
        for axis, size in zip(feed.axes, shape, strict=True):
            if isinstance(axis, str) and not _is_among(size, ranges[axis]):
                raise AssertionError(f"{axis} was traced outside its range")
        inputs.append(Value(shape, value.dtype, value.source))
    return function(*inputs)


def _is_among(size: int, sizes: range) -> bool:
    """`in` would pin the size."""
    return sizes[0] <= size <= sizes[-1] and size % sizes.step == sizes[0] % sizes.step
