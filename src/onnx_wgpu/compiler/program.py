"""A Program is data: a tree of Stages, each with its guards, its size formulas and its steps.

A function that needs a tensor's contents, to learn a size or to take a branch, is cut there. What
is read becomes further symbols, and the guards of the stages that follow pick one of them:

    stage --reads a count--> stage, if count >= 1 --> outputs
                             stage, if count == 0 --> outputs

Stages pass tensors in *registers*: first the inputs, then the results of each stage in turn.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from onnx_wgpu.compiler.schedule import Schedule, Table
from onnx_wgpu.compiler.value import Value
from onnx_wgpu.core.dtypes import Array, DType
from onnx_wgpu.core.plan import Plan, Shader
from onnx_wgpu.core.shapes import Shape
from onnx_wgpu.core.symbolic.formulas import Formulas, Number
from onnx_wgpu.core.symbolic.guards import Guard, first_broken

Function = Callable[..., Sequence[Value]]

#: Where an operator pins what varies, every run adds stages. These bound the search and the memory:
#: a Program starts over beyond MAX_STAGES stages, or MAX_RUNS times those of its longest run.
MAX_RIVALS = 32
MAX_STAGES = 2048
MAX_RUNS = 8


class Argument(NamedTuple):
    """What a Program knows of an input before it sees one."""

    name: str = ""
    #: For each axis its size, or if that varies its name or None. None if the rank varies too.
    axes: Sequence[int | str | None] | None = None
    #: Whether it is a shape, or the like, that the host has computed.
    is_numbers: bool = False
    #: The axis along which it is only joined to others, as a cache is. There 1 is nothing special.
    joined_axis: int | None = None


class Alias(NamedTuple):
    """A result that is another register under a new shape."""

    register: int


class Output(NamedTuple):
    """A result of the Plan, by its place among the Plan's outputs."""

    position: int


class Read(NamedTuple):
    """Bring registers to the host. Each element becomes a symbol."""

    registers: tuple[int, ...]


class Repeat(NamedTuple):
    """Run `body(trip, *carried, *captured) -> (going, *carried, *rows)` at least once.

    Its operands are the stage's first results: the most trips, if it has a limit, and then the
    carried and the captured tensors. The last carried tensors, and the joined rows, become
    registers. Their count becomes a symbol, and then each one's type, rank and sizes.
    """

    body: Function
    #: The body's inputs.
    declared: tuple[Argument, ...]
    #: Concatenates rows along their first axis.
    join: Function
    has_limit: bool
    carried: int
    #: Whether the body looks at the number of its trip.
    counts: bool


class Result(NamedTuple):
    """The shape is slots of formulas in a Stage, and sizes once that is bound."""

    shape: Shape
    dtype: DType
    source: Alias | Output | Table | Array


class Bound(NamedTuple):
    """A stage for some sizes. It has no Plan if it computes nothing."""

    stage: Stage
    plan: Plan | None
    results: tuple[Result, ...]


@dataclass(eq=False)
class Stage:
    conditions: Formulas
    guards: tuple[Guard, ...]
    schedule: Schedule
    results: tuple[Result, ...]
    #: What comes between it and the next stage. None if its results are the function's outputs.
    then: Read | Repeat | None
    #: What each symbol stands for. The stages of one trace share it.
    names: Sequence[str]
    following: list[Stage] = field(default_factory=list)

    def admits(self, symbols: Sequence[Number]) -> bool:
        return first_broken(self.guards, self.conditions.evaluate(symbols, [])) is None

    def bind(self, symbols: Sequence[Number], announce: Callable[[Shader], object]) -> Bound:
        plan, values = self.schedule.plan(symbols, announce)
        results = tuple(
            Result(
                tuple([values[slot] for slot in shape]),
                dtype,
                source.filled(values) if isinstance(source, Table) else source,
            )
            for shape, dtype, source in self.results
        )
        return Bound(self, plan if plan.outputs else None, results)

    def objection(self, symbols: Sequence[Number]) -> tuple[int, str]:
        """For sizes that it does not admit: how many guards they pass, and which they break."""
        values = self.conditions.evaluate(symbols, [])
        guard = first_broken(self.guards, values)
        assert guard
        slot, low, high, origins = guard
        is_above = values[slot] > high
        bound = high if is_above else low
        wanted = bound if low == high else f"at {'most' if is_above else 'least'} {bound}"
        size = self.conditions.spelled(slot, self.names)
        reason = f"{origins[is_above]}: it was traced for {size} being {wanted}, not {values[slot]}"
        return self.guards.index(guard), reason


class Program:
    def __init__(self) -> None:
        self.roots: dict[Hashable, list[Stage]] = {}
        self._stages = self._longest = 0

    def first_stages(self, kinds: Hashable) -> list[Stage]:
        """For inputs of these ranks and types."""
        return self.roots.setdefault(kinds, [])

    def add(self, rivals: list[Stage], stage: Stage, depth: int) -> None:
        """Put a stage among its rivals, which follow `depth` stages. No two admit one size."""
        rivals[:] = [stage, *rivals[: MAX_RIVALS - 1]]
        self._stages, self._longest = self._stages + 1, max(self._longest, depth + 1)
        if self._stages > max(MAX_STAGES, MAX_RUNS * self._longest):
            self.roots, self._stages = {}, 0
