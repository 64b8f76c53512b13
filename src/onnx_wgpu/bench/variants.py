"""The variants of the kernels that a computation can reach, planned without a device."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from onnx_wgpu.bench.cases.case import Case
from onnx_wgpu.bench.execution import apply_case
from onnx_wgpu.compiler.choices import Target
from onnx_wgpu.compiler.program import Function
from onnx_wgpu.compiler.tracer import fixed_plan, rehearse
from onnx_wgpu.compiler.value import Input, Value
from onnx_wgpu.core.capabilities import Capabilities
from onnx_wgpu.core.dtypes import Array, DType
from onnx_wgpu.core.errors import UnsupportedError
from onnx_wgpu.core.plan import Plan
from onnx_wgpu.core.shapes import Shape
from onnx_wgpu.core.symbolic import pinned
from onnx_wgpu.core.tuning import EVERY_PROBLEM, Setting, Tuning, choices

Settings = dict[str, Setting]
#: A template, the name of its variant, and whether it uses subgroups.
Variant = tuple[str, str, bool]


@dataclass(frozen=True)
class Computation:
    """A function with the shapes and types of its inputs."""

    function: Function
    tensors: Sequence[tuple[Shape, DType]]
    #: An input by its position, in case it decides a shape.
    contents: Callable[[int], Array]

    @classmethod
    def of(cls, case: Case) -> "Computation":
        given = [operand for operand in case.inputs if operand]
        tensors = [(operand.shape, operand.dtype) for operand in given]
        return cls(partial(apply_case, case), tensors, lambda i: case.values(given[i]))

    def plans(
        self, capabilities: Capabilities, is_tried: Callable[[Setting], bool]
    ) -> Iterator[tuple[Settings, Plan]]:
        """The default plan, then one for each other value of a tunable that is to be tried."""
        tuning = Tuning()
        yield {}, fixed_plan(self._outputs, Target(capabilities, tuning))[0]
        for record in tuning.consulted.values():
            for name, (_, *others) in choices(record).items():
                for forced in ({name: value} for value in others if is_tried(value)):
                    target = Target(capabilities, Tuning({EVERY_PROBLEM: forced}))
                    try:
                        plan, _ = fixed_plan(self._outputs, target)
                    except UnsupportedError:  # Such as more splits than the bindings hold.
                        continue
                    yield forced, plan

    @cached_property
    def _outputs(self) -> Sequence[Value]:
        return self._traced(self.tensors)

    def _traced(self, tensors: Sequence[tuple[Shape, DType]]) -> Sequence[Value]:
        values = [Value(*tensor, Input(i)) for i, tensor in enumerate(tensors)]
        return rehearse(lambda: self.function(*values), self._read)

    def _read(self, value: Value) -> Array:
        """A size that depends on data is taken to be 1."""
        if isinstance(value.source, Input):
            return self.contents(value.source.register)
        return np.ones(pinned(value.shape), value.dtype.numpy)


def variants_in(plan: Plan) -> set[Variant]:
    return {(d.shader.name, d.variant, d.shader.uses_subgroups) for d in plan.dispatches}
