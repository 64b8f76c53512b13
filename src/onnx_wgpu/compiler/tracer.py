"""The tracer: calls a function on Values with symbolic sizes, and cuts it into Stages."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from itertools import count
from math import prod
from typing import Any, NamedTuple, Protocol, TypeVar

from onnx_wgpu.compiler.choices import Target
from onnx_wgpu.compiler.folding import SHAPE_ELEMENTS, NotFoldable, can_fold, evaluate
from onnx_wgpu.compiler.program import (
    Alias,
    Argument,
    Function,
    Output,
    Read,
    Repeat,
    Result,
    Stage,
)
from onnx_wgpu.compiler.schedule import Schedule, Table
from onnx_wgpu.compiler.sequences import tensors_in
from onnx_wgpu.compiler.sharing import arguments
from onnx_wgpu.compiler.symbols import Symbols
from onnx_wgpu.compiler.value import Input, Key, Map, Value, View, reader, unreshaped
from onnx_wgpu.compiler.value import Result as Computed
from onnx_wgpu.core.capabilities import Capabilities
from onnx_wgpu.core.dtypes import UINT64, Array, DType, as_dtype
from onnx_wgpu.core.plan import Constant, Plan
from onnx_wgpu.core.shapes import Shape
from onnx_wgpu.core.symbolic import always_equal, any_symbolic, pinned, simplified
from onnx_wgpu.core.symbolic.facts import Facts
from onnx_wgpu.core.symbolic.formulas import Formulas, Number
from onnx_wgpu.core.symbolic.guards import Witness, origin
from onnx_wgpu.core.symbolic.sizes import slot_of

T = TypeVar("T")

#: The host folds what lies this many steps behind a value that is read. The GPU does longer ones.
MAX_FOLDED_STEPS = 24

#: None during a rehearsal.
tracer: ContextVar[Tracer | None] = ContextVar("tracer", default=None)
_in_use: ContextVar[tuple[Iterable[Value | None], ...]] = ContextVar("in_use", default=())


class Given(NamedTuple):
    """An input of one run."""

    shape: Shape
    dtype: DType
    #: Whether its elements are symbols, which follow those of all axes.
    is_numbers: bool = False


class Run(Protocol):
    """Whoever executes the stages, as they are cut."""

    #: The axes of the inputs, then all that has been read.
    symbols: list[Number]
    #: Stages that have run. The trace passes over these, since it would cut them just the same.
    stages_done: int

    def advance(self, stage: Stage) -> None: ...


def trace(
    function: Function,
    declared: Sequence[Argument],
    given: Sequence[Given],
    target: Target,
    run: Run,
    seen: Witness | None = None,
    formulas: Callable[[], Formulas] = Formulas,
) -> None:
    """Finish a run for which the Program lacks a stage. If it fails, `seen` has the guards why.

    `formulas` gives those that the next stage's own are added to.
    """
    seen = seen or Witness(Facts(), run.symbols, learns=True)
    Context().run(seen.watch, Tracer(seen, target, run, formulas).call, function, declared, given)


def rehearse(function: Callable[[], T], answer: Callable[[Value], Array]) -> T:
    """Trace with no device and no cuts: `answer` gives whatever is read, and loops unroll."""

    def call() -> T:
        tracer.set(None)
        reader.set(answer)
        return function()

    return copy_context().run(call)


def fixed_plan(outputs: Sequence[Value], target: Target) -> tuple[Plan, tuple[int, ...]]:
    """The Plan for values of plain sizes, and the register of each of its inputs."""
    schedule = Witness(Facts(), ()).watch(Schedule, outputs, target, Formulas())
    return schedule.plan(())[0], schedule.arguments


def traced_capabilities() -> Capabilities:
    """Those of the adapter that is traced for. A rehearsal gets WebGPU's defaults."""
    running = tracer.get()
    return running.target.capabilities if running else Capabilities()


def fresh_key(seed: float | None) -> Value:
    """A key that no other call, and no other run, gets."""
    running = tracer.get()
    number = next(running.key_numbers) if running else 0
    return Value((), UINT64, Key(number, seed, origin.get()))


def computed_once(key: Hashable, value: Value, sizes: Shape = ()) -> Value:
    """The value, stored; or an earlier one of the same shape, which the key says is the same.

    Hashing would pin a size, so the `sizes` that it depends on are compared apart from the key.
    """
    value.pinned = True
    running = tracer.get()
    earlier, known = running.named.setdefault(key, (value, sizes)) if running else (value, sizes)
    return earlier if known == sizes and always_equal(earlier.shape, value.shape) else value


@contextmanager
def in_use(values: Iterable[Value | None]) -> Iterator[None]:
    """Tell the trace which values will be needed later. It looks again at every cut."""
    token = _in_use.set((*_in_use.get(), values))
    try:
        yield
    finally:
        _in_use.reset(token)


class Tracer:
    def __init__(
        self, witness: Witness, target: Target, run: Run, formulas: Callable[[], Formulas]
    ) -> None:
        self._witness, self.target, self._run, self._formulas = witness, target, run, formulas
        self._symbols = Symbols(witness)
        self._cuts = self._feeds = self._registers = 0
        self.key_numbers = count()
        #: Values of this stage, by the keys given to `computed_once`.
        self.named: dict[Hashable, tuple[Value, Shape]] = {}
        #: The registers that have been read.
        self._contents: dict[int, Array] = {}

    def call(
        self, function: Function, declared: Sequence[Argument], given: Sequence[Given]
    ) -> None:
        shapes = [
            self._symbols.axes(Argument(axes=x.shape) if x.is_numbers else known, x.shape)
            for known, x in zip(declared, given, strict=True)
        ]
        values = []
        for register, (shape, dtype, is_numbers) in enumerate(given):
            if is_numbers:
                array = self._symbols.elements(declared[register].name, shape, dtype)
                values.append(Value(shape, dtype, Constant(array, dtype)))
            else:
                values.append(Value(shapes[register], dtype, Input(register)))
        self._feeds = self._registers = len(values)
        tracer.set(self)
        reader.set(self.read)
        self._cut(function(*values), None)

    def read(self, value: Value) -> Array:
        shape = pinned(value.shape)
        with suppress(NotFoldable):
            self._fetch(self._small_feeds(value))
            return evaluate(value, self._contents)
        base = unreshaped(value)
        if not isinstance(base.source, Input | Constant):
            self._compute([base], Read((self._registers,)))
            self._learn([base])
        self._fetch([base] if isinstance(base.source, Input) else [])
        return evaluate(base, self._contents).reshape(shape)

    def repeat(self, loop: Repeat, operands: Sequence[Value]) -> list[Value]:
        """The results of a loop that makes at least one trip."""
        self._compute(operands, loop)
        initial = [value.shape for value in operands[loop.has_limit :][: loop.carried]]
        outputs, results = int(self._symbols.number(f"the outputs of {origin.get()}")), []
        for position in range(outputs):
            name = f"output {position} of {origin.get()}"
            dtype = as_dtype(int(self._symbols.number(f"the type of {name}")))
            rank = int(self._symbols.number(f"the rank of {name}"))
            likely = initial[position] if position < len(initial) else ()
            shape = self._symbols.axes_like(name, rank, likely)
            results.append(Value(shape, dtype, Input(self._registers + position)))
        self._registers += outputs
        return results

    def _small_feeds(self, value: Value) -> list[Value]:
        """What the host needs in order to compute the value itself, with no wait for the GPU."""
        feeds, pending = [], [value]
        for steps, current in enumerate(pending):  # It grows as it is walked.
            shape, source = simplified(current.shape), current.source
            if any_symbolic(shape) or prod(shape) > SHAPE_ELEMENTS or steps > MAX_FOLDED_STEPS:
                raise NotFoldable
            if isinstance(source, Input) and source.register < self._feeds:
                feeds.append(current)
            elif not can_fold(current):
                raise NotFoldable
            pending += arguments(current)
        return feeds

    def _fetch(self, values: Sequence[Value]) -> None:
        """Read those of these registers that have not been read."""
        missing = {_register(x): x for x in values if _register(x) not in self._contents}
        if missing:
            self._cut([], Read(tuple(missing)))
            self._learn(missing.values())

    def _learn(self, values: Iterable[Value]) -> None:
        for value in values:
            name = f"what {origin.get()} reads"
            array = self._symbols.elements(name, pinned(value.shape), value.dtype)
            self._contents[_register(value)] = array

    def _compute(self, values: Sequence[Value], then: Read | Repeat) -> None:
        # Whatever else is still needed is computed now, or later stages would redo its work.
        live = (other for others in _in_use.get() for other in tensors_in(others))
        wanted = set(values)
        pending = [*values, *(x for x in dict.fromkeys(live) if x not in wanted and _is_work(x))]
        first = self._registers
        self._cut(pending, then)
        for register, value in enumerate(pending, first):
            if not isinstance(value.source, Constant | Input):
                value.source = Input(register)

    def _cut(self, values: Sequence[Value], then: Read | Repeat | None) -> None:
        conditions = Formulas()
        guards = self._witness.take_guards(conditions)
        self._cuts += 1
        self.named.clear()
        self._registers += len(values)
        if self._cuts <= self._run.stages_done:
            return
        # Fusion and the planners get the facts as they are now, and add none for later stages.
        seen = Witness(self._witness.facts.copy(), self._run.symbols)
        schedule, results = seen.watch(_scheduled, values, self.target, self._formulas())
        guards += seen.take_guards(conditions)
        self._run.advance(Stage(conditions, guards, schedule, results, then, self._symbols.names))


def _scheduled(
    values: Sequence[Value], target: Target, formulas: Formulas
) -> tuple[Schedule, tuple[Result, ...]]:
    results = []
    computed: list[Value] = []
    for value in values:
        own = unreshaped(value).source
        source: Any
        if isinstance(own, Input):
            source = Alias(own.register)
        elif isinstance(own, Constant) and own.size <= SHAPE_ELEMENTS:
            source = Table.of(own.array, own.dtype, formulas) if own.is_symbolic else own.array
        else:
            source = Output(len(computed))
            computed.append(value)
        results.append(
            Result(tuple(slot_of(n, formulas) for n in value.shape), value.dtype, source)
        )
    return Schedule(computed, target, formulas), tuple(results)


def _register(value: Value) -> int:
    assert isinstance(value.source, Input)
    return value.source.register


def _is_work(value: Value) -> bool:
    while isinstance(value.source, View):
        value = value.source.base
    return isinstance(value.source, Map | Computed)
