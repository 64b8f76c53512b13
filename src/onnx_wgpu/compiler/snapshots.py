"""A Program as JSON and arrays, for another process.

What comes back has the alternatives that had been planned, but no steps from which to plan more:
for that it is traced again, and the new stage takes those alternatives over.
Only the types that are named here are written or read, so nothing in the text is code.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from onnx_wgpu.compiler.choices import Alternative, Choice, Message, Recipe, Target
from onnx_wgpu.compiler.fingerprints import Fingerprint, NotPlain
from onnx_wgpu.compiler.program import Alias, Output, Program, Read, Repeat, Result, Stage
from onnx_wgpu.compiler.schedule import MAX_ADDED_RECORDS, Placed, Schedule, Table
from onnx_wgpu.compiler.value import Key
from onnx_wgpu.core.dtypes import Array, DType, as_dtype
from onnx_wgpu.core.pickles import from_plain, to_plain
from onnx_wgpu.core.plan import Constant, Listing, Shader
from onnx_wgpu.core.symbolic.facts import Facts
from onnx_wgpu.core.symbolic.formulas import Formulas
from onnx_wgpu.core.symbolic.guards import Guard, Witness

#: All are read at each start, so only the latest are kept.
MAX_RIVALS, MAX_STAGES = 8, 256
#: Smaller arrays are written into the text.
INLINE_BYTES = 4096
#: Of a Schedule: what only planning needs, and what is not plain data.
_APART = {"_target", "_facts", "formulas", "choices", "steps", "constants", "_last"}


class Unplanned(Exception):
    """A restored stage admits the sizes, but one of its steps has no alternative for them."""


class _Digest(NamedTuple):
    """Of a Choice's key, or None if that is not plain."""

    text: str | None


class _Restored(Choice):
    def __init__(self, key: _Digest, alternatives: list[Alternative]) -> None:
        self.key, self.alternatives = key, alternatives

    def plan(self, target: Target, witness: Witness) -> Alternative:
        raise Unplanned


class _Own(NamedTuple):
    """A constant that the trace has made."""

    array: Array
    dtype: DType


class _Stage(NamedTuple):
    conditions: list[Any]
    guards: tuple[Guard, ...]
    results: tuple[Result, ...]
    then: Read | None
    names: list[str]
    #: The number of a list of rivals.
    following: int
    formulas: list[Any]
    keys: list[Any]
    choices: list[list[Alternative]]
    #: Each has the number of its Choice in place of that.
    steps: list[Any]
    #: A number stands for one of the function's weights.
    constants: list[int | _Own | Table]
    rest: list[tuple[str, Any]]


class Snapshot(NamedTuple):
    """It shares nothing that changes with the Program, and keeps no buffer of a GPU alive."""

    roots: list[tuple[Any, int]]
    rivals: list[list[_Stage]]


_RECORDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(Alias, Alternative, Guard, Key, Message, Output, Placed, Read, Recipe, Result, Table),
        *(Listing, Snapshot, _Digest, _Own, _Stage),
    )
}
_SCALARS = {int, float, str, bool, type(None)}


def snapshot_of(program: Program, weights: Mapping[Constant, int]) -> Snapshot:
    """Loops are left out, since their bodies are functions."""
    lists: list[list[Stage]] = []
    numbers: dict[int, int] = {}

    def number(rivals: list[Stage]) -> int:
        if id(rivals) not in numbers:
            numbers[id(rivals)] = len(lists)
            lists.append(rivals)
        return numbers[id(rivals)]

    snapshot, room = (
        Snapshot([(kinds, number(x)) for kinds, x in program.roots.items()], []),
        MAX_STAGES,
    )
    for rivals in lists:  # It grows as it is walked.
        kept = [x for x in rivals if not isinstance(x.then, Repeat)][: min(MAX_RIVALS, room)]
        snapshot.rivals.append([_taken(stage, number(stage.following), weights) for stage in kept])
        room -= len(kept)
    return snapshot


def restored(snapshot: Snapshot, weights: Sequence[Constant], target: Target) -> Program:
    lists: list[list[Stage]] = [[] for _ in snapshot.rivals]
    made: dict[tuple[int, DType], Constant] = {}

    def constant(data: int | _Own | Table) -> Constant | Table:
        if isinstance(data, _Own):
            return made.setdefault((id(data.array), data.dtype), Constant(*data))
        return weights[data] if isinstance(data, int) else data

    for rivals, stages in zip(lists, snapshot.rivals, strict=True):
        for own in stages:
            schedule = Schedule.__new__(Schedule)
            vars(schedule).update(own.rest, _target=target, _facts=Facts())
            schedule.formulas = Formulas.of(own.formulas)
            choices: list[Choice] = list(map(_Restored, own.keys, own.choices))
            schedule.choices = choices
            schedule.steps = [step._replace(choice=choices[step.choice]) for step in own.steps]
            schedule.constants = list(map(constant, own.constants))
            conditions, following = Formulas.of(own.conditions), lists[own.following]
            rivals.append(
                Stage(conditions, own.guards, schedule, own.results, own.then, own.names, following)
            )
    program = Program()
    program.roots.update((kinds, lists[number]) for kinds, number in snapshot.roots)
    return program


def shaders_in(snapshot: Snapshot) -> list[Shader]:
    """In the order of the stages."""
    choices = (choice for rivals in snapshot.rivals for x in rivals for choice in x.choices)
    return [*dict.fromkeys(r.shader for choice in choices for each in choice for r in each.recipes)]


def formulas_after(old: Stage | None) -> Formulas:
    """For the stage that is to succeed one. Its alternatives then keep their slots."""
    return Formulas.of(old.schedule.formulas.records if old and _can_bequeath(old) else ())


def succeed(old: Stage, new: Stage) -> None:
    """A trace has made `new`, with `formulas_after(old)`, for sizes that `old` admits too.

    Under the same guards the facts are the same, so steps that are alike can share alternatives
    as those of one stage do.
    """
    if (old.guards, old.conditions.records) != (new.guards, new.conditions.records):
        return
    new.following, fingerprint = old.following, Fingerprint()
    if _can_bequeath(old):
        known = {_digest(each.key, fingerprint): each for each in old.schedule.choices}
        known.pop(_Digest(None), None)
        for choice in new.schedule.choices:
            if earlier := known.get(_digest(choice.key, fingerprint)):
                choice.alternatives = list(earlier.alternatives)


def _can_bequeath(stage: Stage) -> bool:
    """Or the formulas could grow from process to process."""
    return len(stage.schedule.formulas.records) < MAX_ADDED_RECORDS


def to_text(snapshot: Snapshot, put: Callable[[Array], str]) -> str:
    """`put` keeps a large array, and gives its name."""
    #: What is shared is written once, as a line. Later lines name it by its number.
    lines: list[str] = []
    numbers: dict[object, int] = {}
    fingerprint = Fingerprint()

    def shared(key: object, fields: Callable[[], object]) -> object:
        if key not in numbers:
            lines.append(json.dumps(fields(), separators=(",", ":")))
            numbers[key] = len(lines) - 1
        return {"line": numbers[key]}

    def array(data: Array) -> object:
        if data.nbytes >= INLINE_BYTES:
            return {"file": put(data)}
        name, shape, packed = to_plain(np.asarray(data))
        return {"array": [name, shape, packed.tobytes().hex()]}

    def plain(item: Any) -> object:
        kind = type(item)
        if kind in _SCALARS:
            return item
        if kind is _Stage:
            item = item._replace(keys=[_digest(key, fingerprint) for key in item.keys])
        if kind in (list, tuple, set) or _RECORDS.get(kind.__name__) is kind:
            items = [x if type(x) in _SCALARS else plain(x) for x in item]
            return items if kind is list else {kind.__name__: items}
        if kind is DType:
            return {"dtype": item.name}
        if kind is Shader:
            fields = tuple(vars(item).values())
            return shared(fields, lambda: {"Shader": plain(list(fields))})
        if kind is np.ndarray:
            return shared(id(item), partial(array, item))
        raise NotPlain(kind.__name__)

    shared(None, partial(plain, snapshot))
    return "\n".join(lines)


def from_text(text: str, get: Callable[[str], Array]) -> Snapshot:
    lines: list[Any] = []
    readers: dict[str, Callable[[Any], object]] = {
        **{name: kind._make for name, kind in _RECORDS.items()},
        "tuple": tuple,
        "set": set,
        "dtype": as_dtype,
        "Shader": lambda fields: Shader(*fields),
        "array": lambda x: from_plain((x[0], x[1], np.frombuffer(bytearray.fromhex(x[2]), "u1"))),
        "file": get,
        "line": lines.__getitem__,
    }
    decoder = json.JSONDecoder(object_pairs_hook=lambda pairs: readers[pairs[0][0]](pairs[0][1]))
    for line in text.split("\n"):
        lines.append(decoder.decode(line))
    return Snapshot(*lines[-1])


def _taken(stage: Stage, following: int, weights: Mapping[Constant, int]) -> _Stage:
    def constant(data: Constant | Table) -> int | _Own | Table:
        if isinstance(data, Table):
            return data
        return weights[data] if data in weights else _Own(np.asarray(data.array), data.dtype)

    assert not isinstance(stage.then, Repeat)
    schedule = stage.schedule
    numbers: dict[Choice, Any] = {choice: i for i, choice in enumerate(schedule.choices)}
    return _Stage(
        list(stage.conditions.records),
        stage.guards,
        stage.results,
        stage.then,
        list(stage.names),
        following,
        list(schedule.formulas.records),
        [choice.key for choice in schedule.choices],
        [list(choice.alternatives) for choice in schedule.choices],
        [step._replace(choice=numbers[step.choice]) for step in schedule.steps],
        list(map(constant, schedule.constants)),
        [pair for pair in vars(schedule).items() if pair[0] not in _APART],
    )


def _digest(key: object, fingerprint: Fingerprint) -> _Digest:
    try:
        return key if isinstance(key, _Digest) else _Digest(fingerprint.of(key))
    except NotPlain:
        return _Digest(None)
