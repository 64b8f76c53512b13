"""Steps: what fusion makes of traced values, and planners make dispatches of."""

from dataclasses import dataclass

from onnx_wgpu.core.expr import arg
from onnx_wgpu.core.symbolic import always_equal
from onnx_wgpu.kernels.call import Call
from onnx_wgpu.kernels.operands import Load, Operand, Sink


@dataclass(eq=False)
class Step:
    """A kernel call, or with no call a map of its one input to its one output."""

    call: Call | None
    inputs: list[Operand]
    outputs: list[Sink]
    origin: str

    def loads(self) -> list[Load]:
        parts: list[Operand | Sink] = [*self.inputs, *self.outputs]
        return [leaf for part in parts for leaf in part.leaves if isinstance(leaf, Load)]


def paired(step: Step, index: int, other: Step) -> Step | None:
    """One step for both, if they are alike. Leaf `index` of the step's store is the other's result.

    x ─ MatVec ─ Sigmoid ─┐
    x ─ MatVec ────────── Mul   =>   x ─ MatVec of two matrices
    """
    if not step.call or not other.call or type(step.call) is not type(other.call):
        return None
    sink, result = step.outputs[0], other.outputs[0]
    is_plain = result.expr is arg(0, sink.takes) and always_equal(sink.size, result.size)
    if not is_plain or not always_equal(sink.leaves[index], result.read_back().leaves[0]):
        return None
    order = [index, *(i for i in range(len(sink.leaves)) if i != index)]
    finish = sink.expr.substitute(
        {old + 1: arg(new, sink.leaves[old].dtype) for new, old in enumerate(order, 1)}
    )
    pair = step.call.paired(other.call, finish)
    if pair is None:
        return None
    call, shared = pair
    if not always_equal(tuple(step.inputs[:shared]), tuple(other.inputs[:shared])):
        return None
    further = [Operand.of(sink.leaves[i], sink.size) for i in order[1:]]
    inputs = [*step.inputs, *other.inputs[shared:], *further]
    return Step(call, inputs, [Sink.plain(sink.storage, sink.dtype, sink.size)], step.origin)
