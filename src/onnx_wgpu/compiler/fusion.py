"""Turns traced values into steps: maps and views fold into the loads and stores of kernels."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import prod

from onnx_wgpu.compiler.sharing import in_order, worth_storing
from onnx_wgpu.compiler.steps import Step, paired
from onnx_wgpu.compiler.value import (
    Bits,
    Fill,
    Input,
    Invocation,
    Iota,
    Items,
    Key,
    Map,
    Result,
    Value,
    View,
)
from onnx_wgpu.core.capabilities import Capabilities
from onnx_wgpu.core.dtypes import FLOAT32
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.expr import Expr, arg, node
from onnx_wgpu.core.layout import Layout
from onnx_wgpu.core.plan import Constant
from onnx_wgpu.core.symbolic import always_at_most, always_equal, largest
from onnx_wgpu.core.symbolic.guards import origin
from onnx_wgpu.kernels.call import Reads
from onnx_wgpu.kernels.operands import Leaf, Load, Operand, Position, Sink, Storage, Uniform
from onnx_wgpu.kernels.scalar import is_emulated

#: Bounds on one fused expression, which keep shaders quick to compile and parameters few.
MAX_NODES = 48
MAX_LEAVES = 16
MAX_AXES = 24
#: Those of all that one kernel loads and stores.
MAX_KERNEL_AXES = 48
#: A view adds its axes to every leaf. With up to this many, a map still has room for them.
MAX_VIEWED_AXES = 48
#: The longest expression worth evaluating each time a kernel rereads an element.
MAX_REREAD_NODES = 6


class Fusion:
    """The steps that compute `outputs`, and the storage of what they start from and end with."""

    def __init__(self, outputs: Sequence[Value], capabilities: Capabilities) -> None:
        self._capabilities = capabilities
        self._operands: dict[Value, Operand] = {}
        self._results: dict[Invocation, list[Sink]] = {}
        #: The results of calls that narrow their stores, each with the number of its step.
        self._wide: dict[Storage, int] = {}
        self.steps: list[Step] = []
        self.inputs: dict[int, Storage] = {}
        self.keys: dict[Key, Storage] = {}
        self.constants: dict[Constant, Storage] = {}

        order = in_order(outputs)
        stored = worth_storing(order, outputs)
        for value in order:
            origin.set(value.origin)
            self._operands[value] = self._operand(value)
            if value in stored and not (value.pinned and isinstance(value.source, Constant)):
                self._store(value)
        self.outputs = [self._store(value).loads[0].storage for value in outputs]
        self._fuse_stores()
        self._pair_calls()

    def _operand(self, value: Value) -> Operand:
        source, dtype, size = value.source, value.dtype, value.size
        if size == 0:
            return Operand.stored(Storage(0), dtype, 0)
        match source:
            case Input(register):
                storage = self.inputs.setdefault(register, Storage(dtype.nbytes(size)))
                return Operand.stored(storage, dtype, size)
            case Key():
                return Operand.stored(self.keys.setdefault(source, Storage(8)), dtype, size)
            case Constant() if always_equal(size, 1) and not _is_nan(source):
                return Operand.of(Uniform(source.array.item(), dtype), 1)
            case Constant():
                storage = self.constants.setdefault(source, Storage(dtype.nbytes(size)))
                return Operand.stored(storage, dtype, size)
            case Fill(number):
                return Operand.of(Uniform(number, dtype), size)
            case Iota():
                return Operand.of(Position(Layout.contiguous(size)), size)
            case View(base, layout):
                viewed = _through(layout, self._operands[base])
                if viewed is None or _axes(viewed.leaves) > MAX_VIEWED_AXES:
                    viewed = _through(layout, self._store(base))
                assert viewed, "any layout composes with a contiguous one"
                return viewed
            case Items():
                raise InvalidArgumentError(f"an output is {value}, and is not declared as one")
            case Bits(base):
                return Operand.stored(self._store(base).loads[0].storage, dtype, size)
            case Map(expr, args):
                return self._map(expr, args, value)
            case Result(invocation, position):
                if invocation not in self._results:
                    self._results[invocation] = self._call(invocation, value.origin)
                return self._results[invocation][position].read_back()

    def _map(self, expr: Expr, args: Sequence[Value], value: Value) -> Operand:
        if expr.op == "bitcast" and (load := self._operands[args[0]].copy):
            # Decoding would not keep the bits of every NaN.
            return Operand.of(load._replace(dtype=value.dtype), value.size)
        # It can move into the store of only one call, the last. The others end here.
        narrowed = (x for x in args if x.dtype.bits < 32 or _quantizes(self._operands[x].expr))
        steps = {x: step for x in narrowed if (step := self._wide_step(x)) is not None}
        for argument in [x for x, step in steps.items() if step < max(steps.values())]:
            self._store(argument)
        # A map too large for any buffer is never stored whole, so it needs no more windows.
        room = largest(
            self._room([value.dtype.nbytes(value.size)]),
            self._room([self._capabilities.buffer_bytes]),
        )
        fused = _combine(expr, [self._operands[argument] for argument in args])
        for argument in self._heaviest_first(args):
            if self._fits([fused], room) and _nodes(fused.expr) <= MAX_NODES:
                break
            self._store(argument)
            fused = _combine(expr, [self._operands[argument] for argument in args])
        return fused

    def _wide_step(self, value: Value) -> int | None:
        """The step whose store would take this map over, if it is a map of a wide result."""
        for load in self._operands[value].loads:
            whole = Operand.stored(load.storage, load.dtype, value.size)
            if load.storage in self._wide and load.layout.is_contiguous and _is_stored(whole):
                return self._wide[load.storage]
        return None

    def _call(self, invocation: Invocation, node: str) -> list[Sink]:
        call, args = invocation.call, invocation.args
        sinks = [
            Sink.plain(Storage(dtype.nbytes(prod(shape))), dtype, prod(shape))
            for shape, dtype in invocation.results
        ]
        if count := call.overwrites(len(sinks)):
            targets, args = args[:count], args[count:]
            sinks[-count:] = [
                Sink.plain(self._store(x).loads[0].storage, x.dtype, x.size) for x in targets
            ]
        written = {sink.storage for sink in sinks}
        for index, argument in enumerate(args):
            operand = self._operands[argument]
            # No dispatch may bind one buffer both to read and to write.
            clashes = any(load.storage in written for load in operand.loads)
            narrows = argument.dtype.bits < 32 and self._wide_step(argument) is not None
            if clashes or narrows or not _worth_fusing(operand, call.reads(index)):
                self._store(argument)
        room = self._room(sink.storage.nbytes for sink in sinks) - call.scratch_bindings
        for argument in self._heaviest_first(args):
            # Counting first keeps a Concat of thousands from taking quadratic time.
            if len(args) <= MAX_LEAVES and self._fits([self._operands[x] for x in args], room):
                break
            self._store(argument)
        if call.narrows_store:
            self._wide[sinks[0].storage] = len(self.steps)
        self.steps.append(Step(call, [self._operands[value] for value in args], sinks, node))
        return sinks

    def _store(self, value: Value) -> Operand:
        """Make sure that the value is one contiguous buffer."""
        operand = self._operands[value]
        if not _is_stored(operand):
            sink = Sink.plain(Storage(value.dtype.nbytes(value.size)), value.dtype, value.size)
            self.steps.append(Step(None, [operand], [sink], value.origin))
            self._operands[value] = stored = sink.read_back()
            # What it only reshapes is now stored as well, for whoever else reads that.
            while isinstance(source := value.source, View) and source.layout.is_contiguous:
                if not always_equal(source.base.size, value.size):
                    break
                value = source.base
                self._operands[value] = stored
            return stored
        return operand

    def _heaviest_first(self, values: Sequence[Value]) -> list[Value]:
        def weight(value: Value) -> tuple[int, int]:
            return len(self._operands[value].loads), _nodes(self._operands[value].expr)

        return sorted(values, key=weight, reverse=True)

    def _room(self, output_bytes: Iterable[int]) -> int:
        return self._capabilities.data_bindings - sum(map(self._capabilities.windows, output_bytes))

    def _fits(self, parts: Sequence[Operand | Sink], room: int) -> bool:
        leaves = [leaf for part in parts for leaf in part.leaves]
        buffers = {(leaf.storage, leaf.dtype) for leaf in leaves if isinstance(leaf, Load)}
        bindings = sum(self._capabilities.windows(storage.nbytes) for storage, _ in buffers)
        axes = [_axes(part.leaves) for part in parts]
        are_few = max(axes, default=0) <= MAX_AXES and sum(axes) <= MAX_KERNEL_AXES
        return bindings <= room and len(leaves) <= MAX_LEAVES and are_few

    def _count_reads(self) -> Counter[Storage]:
        loaded = (load.storage for step in self.steps for load in step.loads())
        return Counter([*loaded, *self.outputs])

    def _fuse_stores(self) -> None:
        """Move each map that is the only reader of a call's result into that call's store."""
        reads = self._count_reads()
        loaded = reads - Counter(self.outputs)
        producers: dict[Storage, Step] = {}
        absorbed: set[Step] = set()
        for step in self.steps:
            if step.call is None:
                for index, leaf in reversed(list(enumerate(step.inputs[0].leaves))):
                    if not isinstance(leaf, Load) or reads[leaf.storage] != 1:
                        continue
                    producer = producers.get(leaf.storage)
                    if producer and self._absorb(step, index, leaf, producer):
                        absorbed.add(producer)
                        break
            # A call moves to where the map was, so nothing in between may need its other results.
            elif step.call.fuses_store and not any(loaded[s.storage] for s in step.outputs[1:]):
                producers[step.outputs[0].storage] = step
        self.steps = [step for step in self.steps if step not in absorbed]

    def _absorb(self, step: Step, index: int, leaf: Load, producer: Step) -> bool:
        operand, result = step.inputs[0], producer.outputs[0]
        is_whole = leaf.layout.is_contiguous and always_equal(operand.size, result.size)
        if not is_whole or result.leaves or is_emulated(operand.expr):
            return False
        if leaf.dtype is not result.dtype:
            return False  # It reads the stored bits as another type.
        assert producer.call
        takes, first = leaf.dtype, arg(0, leaf.dtype)
        if takes.is_float and takes.bits < 32:
            # The store would have rounded the kernel's float32 result.
            takes, first = FLOAT32, node("cast", takes, arg(0, FLOAT32))
        others = [(i, other) for i, other in enumerate(operand.leaves) if i != index]
        renumbered = {i: arg(n, other.dtype) for n, (i, other) in enumerate(others, 1)}
        expr = operand.expr.substitute({index: first, **renumbered})
        leaves = tuple(other for _, other in others)
        sinks = [Sink(step.outputs[0].storage, expr, leaves, result.size, takes)]
        sinks += producer.outputs[1:]
        room = self._room(sink.storage.nbytes for sink in sinks) - producer.call.scratch_bindings
        if not self._fits([*producer.inputs, *sinks], room):
            return False
        step.call, step.inputs, step.outputs = producer.call, producer.inputs, sinks
        step.origin = producer.origin
        return True

    def _pair_calls(self) -> None:
        """Join two calls where the only reader of one's result is the store of the other."""
        reads, absorbed = self._count_reads(), set()
        producers = {step.outputs[0].storage: step for step in self.steps}
        for step in self.steps:
            for index, leaf in enumerate(step.outputs[0].leaves):
                if not isinstance(leaf, Load) or reads[leaf.storage] != 1:
                    continue
                other = producers.get(leaf.storage)
                pair = other and paired(step, index, other)
                if pair and self._fits(pair.inputs, self._room([pair.outputs[0].storage.nbytes])):
                    step.call, step.inputs, step.outputs = pair.call, pair.inputs, pair.outputs
                    absorbed.add(other)
                    break
        self.steps = [step for step in self.steps if step not in absorbed]


def _is_nan(constant: Constant) -> bool:
    """A Python float would not keep a NaN's bits."""
    is_plain_float = constant.dtype.is_float and not constant.is_symbolic
    return is_plain_float and bool(constant.array != constant.array)


def _axes(leaves: Iterable[Leaf]) -> int:
    return sum(len(leaf.layout.axes) for leaf in leaves if not isinstance(leaf, Uniform))


def _is_stored(operand: Operand) -> bool:
    load = operand.copy
    return (
        load is not None
        and load.layout.is_contiguous
        and always_equal(load.storage.nbytes, load.dtype.nbytes(operand.size))
    )


def _worth_fusing(operand: Operand, reads: Reads) -> bool:
    if reads == "often":
        read_bytes = sum(load.storage.nbytes for load in operand.loads)
        own_bytes = operand.dtype.nbytes(operand.size)
        saves_bytes = always_at_most(read_bytes, own_bytes) and not always_equal(
            read_bytes, own_bytes
        )
        return saves_bytes and _nodes(operand.expr) <= MAX_REREAD_NODES
    # A load along another axis than the innermost is not coalesced: a tiled map does it better.
    coalesced = all(always_at_most(abs(load.layout.axes[-1].stride), 4) for load in operand.loads)
    return reads == "once" and coalesced


def _through(layout: Layout, operand: Operand) -> Operand | None:
    leaves: list[Leaf] = []
    for leaf in operand.leaves:
        if not isinstance(leaf, Uniform):
            composed = layout.through(leaf.layout)
            if composed is None:
                return None
            leaf = leaf._replace(layout=composed)
        leaves.append(leaf)
    return Operand(operand.expr, tuple(leaves), layout.size)


def _combine(expr: Expr, operands: Sequence[Operand]) -> Operand:
    leaves: list[Leaf] = []
    inlined = {}
    for index, operand in enumerate(operands):
        renumbered = {}
        for i, leaf in enumerate(operand.leaves):
            position = _position(leaves, leaf)
            leaves[position : position + 1] = [leaf]
            renumbered[i] = arg(position, leaf.dtype)
        inlined[index] = operand.expr.substitute(renumbered)
    return Operand(expr.substitute(inlined), tuple(leaves), operands[0].size)


def _position(leaves: Sequence[Leaf], leaf: Leaf) -> int:
    """Where `leaf` is already, or else the end. Uniforms that happen to be equal stay apart, so
    that a shader does not depend on their values."""
    for position, known in enumerate(leaves):
        if known is leaf or (not isinstance(leaf, Uniform) and always_equal(known, leaf)):
            return position
    return len(leaves)


@lru_cache(maxsize=4096)
def _quantizes(expr: Expr) -> bool:
    return expr.op == "quantize" or any(map(_quantizes, expr.args))


@lru_cache(maxsize=4096)
def _nodes(expr: Expr) -> int:
    seen: set[Expr] = set()
    pending = [expr]
    while pending:
        current = pending.pop()
        if current.args and current not in seen:
            seen.add(current)
            pending += current.args
    return len(seen)
