"""The fused steps of a stage with their buffers, which give a Plan for any sizes."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from onnx_wgpu.compiler.channels_last import with_channels_last
from onnx_wgpu.compiler.choices import Alternative, Choice, Recipe, Target, likeness
from onnx_wgpu.compiler.fusion import Fusion
from onnx_wgpu.compiler.value import Value
from onnx_wgpu.core.dtypes import Array, DType
from onnx_wgpu.core.plan import MAILBOX, Binding, Constant, Dispatch, Plan, Shader
from onnx_wgpu.core.symbolic import unguarded
from onnx_wgpu.core.symbolic.formulas import Formulas, Number
from onnx_wgpu.core.symbolic.guards import Witness, witness
from onnx_wgpu.core.symbolic.sizes import slot_of
from onnx_wgpu.kernels.operands import Storage

#: Every formula is evaluated at every new size. Beyond this many more, the alternatives start over.
MAX_ADDED_RECORDS = 50_000
_WORD = 0xFFFFFFFF
#: Plans share these. They would be most of a Plan's objects, each of which the collector visits.
_binding = lru_cache(maxsize=1 << 13)(Binding)


class Table(NamedTuple):
    """A small tensor, such as a shape, whose elements are slots of formulas."""

    slots: Array
    dtype: DType

    @staticmethod
    def of(array: Array, dtype: DType, formulas: Formulas) -> "Table":
        slots = [slot_of(number, formulas) for number in array.flat]
        return Table(np.array(slots, np.intp).reshape(array.shape), dtype)

    def filled(self, values: Sequence[Any]) -> Array:
        numbers = [values[slot] for slot in self.slots.flat]
        return np.array(numbers, self.dtype.numpy).reshape(self.slots.shape)


class Placed(NamedTuple):
    """A step: its Choice, and the number in the Plan of each of its buffers."""

    choice: Choice
    buffers: list[int]
    origin: str


class _Sized(NamedTuple):
    """A recipe's numbers for some sizes."""

    recipe: Recipe
    words: tuple[int, ...]
    grid: tuple[int, int]
    work: int
    times: int | None


class _Planned(NamedTuple):
    """What a Plan's dispatches were made from, and those of each step."""

    numbers: tuple[list[int], list[int]]
    sized: dict[Choice, list[_Sized]]
    steps: list[list[Dispatch]]


class Schedule:
    """Make it under a Witness that does not learn. Its methods are for one thread at a time.

    Its buffers are numbered: arguments, keys, constants, results, and then scratch.
    """

    #: As a cache grows, most steps keep their sizes. They keep their very dispatches too.
    _last: _Planned | None = None

    def __init__(self, outputs: Sequence[Value], target: Target, formulas: Formulas) -> None:
        self._target, self._facts, self.formulas = target, witness.get().facts, formulas
        fusion = Fusion(with_channels_last(outputs, target.capabilities), target.capabilities)
        shared: dict[object, Choice] = {}
        steps = []
        for step in fusion.steps:
            key, storages = likeness(step)
            choice = shared.setdefault(key, Choice(step, storages, key))
            steps.append((choice, storages, step.origin))
        self.choices = list(shared.values())

        used = {*fusion.outputs, *(storage for _, storages, _ in steps for storage in storages)}
        inputs = {register: s for register, s in fusion.inputs.items() if s in used}
        keys = {key: s for key, s in fusion.keys.items() if s in used}
        constants = {data: s for data, s in fusion.constants.items() if s in used}
        fed = [*inputs.values(), *keys.values()]
        given = dict.fromkeys([*fed, *constants.values()])
        results = [storage for storage in dict.fromkeys(fusion.outputs) if storage not in given]
        numbers = {storage: number for number, storage in enumerate([*given, *results])}
        self._first_result, self._first_scratch = len(given), len(numbers)
        tenants = _share_scratch([storages for _, storages, _ in steps], numbers)

        #: The register of each of the Plan's first inputs. The keys are the rest.
        self.arguments, self.keys = tuple(inputs), tuple(keys)
        self.steps = [Placed(choice, [numbers[s] for s in own], at) for choice, own, at in steps]
        self.outputs = tuple(numbers[storage] for storage in fusion.outputs)
        self.constants = [
            Table.of(data.array, data.dtype, formulas) if data.is_symbolic else data
            for data in constants
        ]
        self.input_bytes = [slot_of(storage.nbytes, formulas) for storage in fed]
        self.result_bytes = [slot_of(storage.nbytes, formulas) for storage in results]
        self.scratch_bytes = [{slot_of(s.nbytes, formulas) for s in each} for each in tenants]
        self._own_records = len(formulas.records)

    def plan(
        self, symbols: Sequence[Number], announce: Callable[[Shader], object] = lambda _: None
    ) -> tuple[Plan, list[Any]]:
        """The Plan for these symbols, and the formulas' values. New shaders are announced early."""
        if len(self.formulas.records) > self._own_records + MAX_ADDED_RECORDS:
            for choice in self.choices:
                choice.alternatives = []
            self.formulas = self.formulas.first(self._own_records)
        values: list[Any] = []
        chosen = dict(zip(self.choices, self.choose(symbols, values, announce), strict=True))
        return self._bound(chosen, values), values

    @property
    def alternatives(self) -> int:
        return sum(len(choice.alternatives) for choice in self.choices)

    @property
    def buffer_slots(self) -> set[int]:
        """The bytes of all tensors that are not constants."""
        return set().union(self.input_bytes, self.result_bytes, *self.scratch_bytes)

    def sketch(self) -> "Schedule":
        """A copy in which another thread may plan."""
        other = copy(self)
        other.constants = []
        other._facts, other.formulas = (
            self._facts.copy(),
            self.formulas.first(len(self.formulas.records)),
        )
        other.choices = [replace(c, alternatives=list(c.alternatives)) for c in self.choices]
        return other

    def choose(
        self, symbols: Sequence[Number], values: list[Any], announce: Callable[[Shader], object]
    ) -> Iterator[Alternative]:
        """Each Choice's alternative, planned if it is missing. It fills `values` as it goes."""
        formulas = self.formulas
        for choice in self.choices:
            alternative = choice.find(formulas.evaluate(symbols, values))
            if alternative is None:
                alternative = choice.plan(self._target, self.witness(symbols, values))
                for recipe in alternative.recipes:
                    announce(recipe.shader)
            yield alternative
        formulas.evaluate(symbols, values)

    def witness(self, symbols: Sequence[Number], values: list[Any]) -> Witness:
        """What an alternative for these symbols is planned under."""
        is_exact, is_tuned = self._target.is_exact, bool(self._target.tuning.overrides)
        return Witness(self._facts, symbols, False, is_exact, is_tuned, self.formulas, values)

    def _bound(self, chosen: Mapping[Choice, Alternative], values: Sequence[Any]) -> Plan:
        can_fail = any(recipe.failure for each in chosen.values() for recipe in each.recipes)
        uses_mailbox = any(each.uses_mailbox for each in chosen.values())
        scratch = [max([values[slot] for slot in slots]) for slots in self.scratch_bytes]
        first_private = self._first_scratch + len(scratch)
        # Steps run one after another, so they share the buffers for their own scratch.
        private: dict[int, int] = {}
        for alternative in chosen.values():
            for i, slot in enumerate(alternative.scratch_bytes):
                private[i] = max(private.get(i, 0), values[slot])
        # The mailbox is the last constant and the status word the last result. The rest move up.
        mailbox, status = self._first_result, self._first_scratch + uses_mailbox
        places = [
            *range(mailbox),
            *range(mailbox + uses_mailbox, status),
            *range(status + can_fail, first_private + len(private) + uses_mailbox + can_fail),
        ]
        common = [*places[first_private:], mailbox, status]

        sized = {choice: [_sized(r, values) for r in x.recipes] for choice, x in chosen.items()}
        last, kept = self._last, set()
        if last and last.numbers == (places, common):
            same = (choice for choice, own in sized.items() if own == last.sized.get(choice))
            kept = {choice for choice in same if not any(x.recipe.failure for x in sized[choice])}
        steps: list[list[Dispatch]] = []
        failures: dict[int, str] = {}
        for position, (choice, buffers, origin) in enumerate(self.steps):
            steps.append(last.steps[position] if last and choice in kept else [])
            if choice in kept:
                continue
            numbers = [*[places[number] for number in buffers], *common]
            for each in sized[choice]:
                if failure := each.recipe.failure:
                    message = failure.template.format(*(values[s] for s in failure.slots))
                    failures[len(failures) + 1] = f"{origin}: {message}" if origin else message
                    each = each._replace(words=(*each.words, len(failures)))
                steps[-1] += _dispatches(each, numbers, origin)
        self._last = _Planned((places, common), sized, steps)
        return Plan(
            dispatches=tuple(chain.from_iterable(steps)),
            input_bytes=tuple([values[slot] for slot in self.input_bytes]),
            constants=tuple(
                Constant(data.filled(values), data.dtype) if isinstance(data, Table) else data
                for data in (*self.constants, *[MAILBOX] * uses_mailbox)
            ),
            result_bytes=(*(values[slot] for slot in self.result_bytes), *[4] * can_fail),
            scratch_bytes=(*scratch, *private.values()),
            outputs=tuple([places[number] for number in self.outputs]),
            window_bytes=self._target.capabilities.window_bytes,
            status=status if can_fail else None,
            failures=failures,
        )


def _sized(recipe: Recipe, values: Sequence[Any]) -> _Sized:
    words = tuple([values[slot] & _WORD for slot in recipe.parameters])
    grid = values[recipe.grid[0]], values[recipe.grid[1]]
    times = None if recipe.times is None else values[recipe.times]
    return _Sized(recipe, words, grid, values[recipe.work], times)


def _dispatches(sized: _Sized, numbers: list[int], origin: str) -> list[Dispatch]:
    recipe, words, grid, work, times = sized
    bindings = tuple([_binding(numbers[own], offset) for own, offset in recipe.bindings])
    each = [words] if times is None else [(t, *words) for t in range(times)]
    shader, variant = recipe.shader, recipe.variant
    return [Dispatch(shader, variant, bindings, own, grid, origin, work) for own in each]


def _share_scratch(
    steps: Sequence[Sequence[Storage]], numbers: dict[Storage, int]
) -> list[list[Storage]]:
    """Number the remaining storages, and return the tenants of each buffer that they share.

    Largest first, each takes the first buffer that is idle all its life, so the buffers come out in
    falling order of size. Other sizes may leave that order, which costs only memory.
    """
    lives: dict[Storage, tuple[int, int]] = {}
    for time, storages in enumerate(steps):
        for storage in storages:
            if storage not in numbers:
                lives[storage] = lives.get(storage, (time, time))[0], time

    first_number = len(numbers)
    tenants: list[list[Storage]] = []
    busy: list[int] = []  # A bit for each step.
    # How many first buffers are busy at a step. Without it, a wide Concat takes quadratic time.
    full: Counter[int] = Counter()
    for storage in sorted(lives, key=lambda storage: unguarded(storage.nbytes), reverse=True):
        born, dies = lives[storage]
        life = (1 << dies + 1) - (1 << born)
        while full[dies] < len(busy) and busy[full[dies]] >> dies & 1:
            full[dies] += 1
        slot = next((i for i in range(full[dies], len(busy)) if not busy[i] & life), len(busy))
        if slot == len(busy):
            tenants.append([])
            busy.append(0)
        tenants[slot].append(storage)
        busy[slot] |= life
        numbers[storage] = first_number + slot
    return tenants
