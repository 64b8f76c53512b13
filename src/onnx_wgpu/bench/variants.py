"""The variants of the kernels that a computation can reach, planned without a device."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from onnx_wgpu import kernels
from onnx_wgpu.bench.cases.case import Case
from onnx_wgpu.bench.execution import apply_case
from onnx_wgpu.compiler.choices import Target
from onnx_wgpu.compiler.program import Argument, Function
from onnx_wgpu.compiler.schedule import Schedule
from onnx_wgpu.compiler.symbols import Symbols
from onnx_wgpu.compiler.tracer import fixed_plan, rehearse
from onnx_wgpu.compiler.value import Input, Value
from onnx_wgpu.core.capabilities import Capabilities, MatrixUnit
from onnx_wgpu.core.dtypes import Array, DType
from onnx_wgpu.core.errors import UnsupportedError
from onnx_wgpu.core.plan import Plan, Shader
from onnx_wgpu.core.shapes import Shape
from onnx_wgpu.core.symbolic import pinned
from onnx_wgpu.core.symbolic.facts import Facts
from onnx_wgpu.core.symbolic.formulas import Formulas
from onnx_wgpu.core.symbolic.guards import Witness
from onnx_wgpu.core.tuning import EVERY_PROBLEM, Setting, Tuning, choices

PLAIN, WITH_SUBGROUPS = Capabilities(), Capabilities(subgroups=True)
#: As an H100 is through Dawn. No browser, and neither Metal nor Direct3D through wgpu, is like it.
WITH_UNITS = Capabilities(
    workgroup_bytes=48 << 10,
    subgroups=True,
    matrix_units=(MatrixUnit("f16", 16, 16, 16, 32), MatrixUnit("i8", 16, 16, 32, 32)),
    packed_dots=True,
)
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

    def shaders(self, *, every_tunable: bool) -> set[Shader]:
        """With and without subgroups, for these very sizes and for symbolic ones."""
        plans = [plan for _, plan in self.plans(WITH_SUBGROUPS, lambda _: every_tunable)]
        plans += fixed_plan(self._outputs, Target(PLAIN))[0], *self._plans_for_symbolic_sizes()
        return {dispatch.shader for plan in plans for dispatch in plan.dispatches}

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

    def _plans_for_symbolic_sizes(self) -> Iterator[Plan]:
        """What a session takes when its model leaves every axis open, so no alignment is known."""
        sizes = [size for shape, _ in self.tensors for size in shape]
        tracing = Witness(Facts(), sizes, learns=True)
        axes = partial(Symbols(tracing).axes, Argument())
        outputs = tracing.watch(lambda: self._traced([(axes(s), t) for s, t in self.tensors]))
        for capabilities in (PLAIN, WITH_SUBGROUPS):
            planning = Witness(tracing.facts.copy(), sizes)
            schedule = planning.watch(Schedule, outputs, Target(capabilities), Formulas())
            yield schedule.plan(sizes)[0]


def variants_in(plan: Plan) -> set[Variant]:
    return {(d.shader.name, d.variant, d.shader.uses_subgroups) for d in plan.dispatches}


def kernel_templates() -> set[str]:
    """Those that define a kernel, or include one that does, and are not included themselves."""
    root = Path(kernels.__file__).parent
    texts = {
        path.relative_to(root).as_posix(): path.read_text(encoding="utf-8")
        for path in root.rglob("*.wgsl.jinja")
    }
    bodies = {name for name, text in texts.items() if "fn run(" in text}

    def outermost(name: str) -> set[str]:
        users = [user for user, text in texts.items() if f'include "{name}"' in text]
        return set().union(*map(outermost, users)) if users else {name}

    return {name.removesuffix(".wgsl.jinja") for body in bodies for name in outermost(body)}
