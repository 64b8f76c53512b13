"""A Program's stages as JSON. docs/export-format.md describes them, and web/source/ runs them."""

import json
from collections.abc import Iterable, Sequence
from math import isfinite
from typing import Any

from onnx_wgpu.compiler.choices import Alternative, Choice, Recipe
from onnx_wgpu.compiler.program import Alias, Output, Read, Result, Stage
from onnx_wgpu.compiler.schedule import Schedule, Table
from onnx_wgpu.core.dtypes import INT64, pack
from onnx_wgpu.core.errors import UnsupportedError
from onnx_wgpu.core.symbolic.facts import UNBOUNDED
from onnx_wgpu.core.symbolic.formulas import Formulas
from onnx_wgpu.core.symbolic.guards import Guard
from onnx_wgpu.export.exploring import Rivals
from onnx_wgpu.export.shaders import Shaders
from onnx_wgpu.export.weights import Weights

Json = dict[str, Any]

#: JavaScript's numbers hold integers exactly up to this.
_EXACT = 1 << 53


class Stages:
    """Numbers the stages of one target's Programs, and collects their shaders and weights."""

    def __init__(self, shaders: Shaders, weights: Weights) -> None:
        self._shaders, self._weights = shaders, weights
        self.described: list[Json] = []

    def add(self, rivals: Rivals, window: int) -> list[int]:
        """Their numbers. Refusals come last, since their guards may overlap the others'."""
        described = [self._stage(*pair, window) for pair in rivals.stages.items()]
        described += [
            {"when": _when(refusal.conditions, refusal.guards), "refusal": refusal.message}
            for refusal in rivals.refusals
        ]
        self.described += described
        return list(range(len(self.described) - len(described), len(self.described)))

    def _stage(self, stage: Stage, following: Rivals | None, window: int) -> Json:
        schedule, slots = stage.schedule, _Slots(stage.schedule.formulas)
        numbers = {choice: number for number, choice in enumerate(schedule.choices)}
        described: Json = {
            "when": _when(stage.conditions, stage.guards),
            "windowBytes": window,
            "buffers": self._buffers(schedule, slots),
            "choices": [self._choice(choice, schedule, slots) for choice in schedule.choices],
            "steps": [
                {"node": node, "choice": numbers[choice], "buffers": buffers}
                for choice, buffers, node in schedule.steps
            ],
            "results": [_result(result, schedule, slots) for result in stage.results],
            "formulas": slots.records(),
        }
        if following:
            assert isinstance(stage.then, Read)
            described |= {"reads": stage.then.registers, "following": self.add(following, window)}
        return described

    def _buffers(self, schedule: Schedule, slots: "_Slots") -> list[Json]:
        return [
            *({"register": register} for register in schedule.arguments),
            *(
                slots.table(data)
                if isinstance(data, Table)
                else {"weight": self._weights.number(data)}
                for data in schedule.constants
            ),
            *({"result": slots.of([slot])} for slot in schedule.result_bytes),
            *({"scratch": slots.of(sorted(each))} for each in schedule.scratch_bytes),
        ]

    def _choice(self, choice: Choice, schedule: Schedule, slots: "_Slots") -> list[Json]:
        nodes = [step.origin for step in schedule.steps if step.choice is choice]

        def dispatch(recipe: Recipe) -> Json:
            described = {
                "shader": self._shaders.number(recipe, nodes),
                "bindings": recipe.bindings,
                "parameters": slots.words(recipe.parameters),
                "grid": slots.of(recipe.grid),
            }
            if recipe.times is not None:
                (described["times"],) = slots.of([recipe.times])
            if recipe.failure:
                described["failure"] = [recipe.failure.template, *slots.of(recipe.failure.slots)]
            return described

        def alternative(own: Alternative) -> Json:
            return {
                "guards": slots.guards(own.guards),
                "scratch": slots.of(own.scratch_bytes),
                "dispatches": list(map(dispatch, own.recipes)),
            }

        return list(map(alternative, choice.alternatives))


class _Slots:
    """Keeps those of some formulas that are asked for, and gives their new slots."""

    def __init__(self, formulas: Formulas) -> None:
        self._all, self._kept = formulas, Formulas()

    def of(self, slots: Sequence[int]) -> list[int]:
        moved = self._kept.adopt(self._all, slots)
        return [moved[slot] for slot in slots]

    def words(self, slots: Sequence[int]) -> list[int]:
        """A constant is cut to its low 32 bits here, where it is still exact."""
        numbers = map(self._number, slots)
        return [
            self._kept.number(number % (1 << 32)) if number else self.of([slot])[0]
            for slot, number in zip(slots, numbers, strict=True)
        ]

    def guards(self, guards: Sequence[Guard]) -> list[list[int | None]]:
        slots = self.of([guard.slot for guard in guards])
        return [[slot, *_bounds(guard[1:3])] for slot, guard in zip(slots, guards, strict=True)]

    def table(self, table: Table) -> Json:
        slots = table.slots.reshape(-1).tolist()
        for number in map(self._number, slots):
            if type(number) is int and abs(number) > _EXACT and number not in INT64.limits:
                raise UnsupportedError(f"a page cannot put the number {number} among sizes")
        return {"table": self.of(slots), "dtype": table.dtype.name}

    def records(self) -> list[list[Any]]:
        """JSON has no infinity or NaN, so those are text."""
        return [
            [op, a if isfinite(a) else json.dumps(a)] if op in ("number", "symbol") else [op, a, b]
            for op, a, b in self._kept.records
        ]

    def _number(self, slot: int) -> Any:
        op, number, _ = self._all.records[slot]
        return number if op == "number" else None


def _bounds(bounds: Iterable[int]) -> list[int | None]:
    """Arithmetic on an open end has left it huge, though perhaps not as it was."""
    return [bound if bound * bound < UNBOUNDED[1] else None for bound in bounds]


def _when(conditions: Formulas, guards: Sequence[Guard]) -> Json:
    slots = _Slots(conditions)
    return {"guards": slots.guards(guards), "formulas": slots.records()}


def _result(result: Result, schedule: Schedule, slots: _Slots) -> Json:
    described = {"dtype": result.dtype.name, "shape": slots.of(result.shape)}
    match source := result.source:
        case Alias(register):
            return described | {"register": register}
        case Output(position):
            return described | {"buffer": schedule.outputs[position]}
        case Table():
            return described | slots.table(source)
    return described | {"bytes": pack(source, result.dtype).tolist()}
