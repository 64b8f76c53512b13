"""Choices made for speed belong to their step: it holds its alternatives, each with its guards.

A size that passes the guards of none is planned, which costs that step alone. Steps that are alike
but for their buffers, as a model's layers are, share one Choice.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, is_dataclass
from typing import Any, NamedTuple

from onnx_wgpu.compiler.steps import Step
from onnx_wgpu.core.capabilities import Capabilities
from onnx_wgpu.core.errors import Error
from onnx_wgpu.core.layout import Layout
from onnx_wgpu.core.plan import Shader
from onnx_wgpu.core.symbolic import Symbolic, Text, simplified
from onnx_wgpu.core.symbolic.formulas import Formulas
from onnx_wgpu.core.symbolic.guards import Guard, Witness, first_broken
from onnx_wgpu.core.symbolic.sizes import slot_of
from onnx_wgpu.core.tuning import Tuning
from onnx_wgpu.kernels.call import Context, Launch
from onnx_wgpu.kernels.map import plan_map
from onnx_wgpu.kernels.operands import Leaf, Storage, Uniform

#: In place of a buffer's number in its step.
MAILBOX, STATUS = -2, -1


@dataclass(frozen=True)
class Target:
    """What steps are planned for."""

    capabilities: Capabilities
    tuning: Tuning = field(default_factory=Tuning)
    #: Whether a step takes the best kernel for its very sizes, such as one that needs them aligned.
    #: If not, it takes the one that serves every size, and so compiles fewer shaders.
    is_exact: bool = False
    #: Whether a loop's trips are traced one by one, since whoever runs the Program cannot repeat.
    unrolls_loops: bool = False


class Message(NamedTuple):
    template: str
    slots: tuple[int, ...]


class Recipe(NamedTuple):
    """A launch whose numbers are slots of formulas."""

    shader: Shader
    variant: str
    #: A buffer's number in the step, where the alternative's own scratch comes last; and an offset.
    bindings: tuple[tuple[int, int], ...]
    parameters: tuple[int, ...]
    grid: tuple[int, int]
    work: int
    times: int | None
    failure: Message | None


class Alternative(NamedTuple):
    guards: tuple[Guard, ...]
    recipes: tuple[Recipe, ...]
    scratch_bytes: tuple[int, ...]
    uses_mailbox: bool


@dataclass(eq=False)
class Choice:
    step: Step
    #: The step's buffers, in the order that numbers them.
    storages: list[Storage]
    #: As `likeness` gives it.
    key: object
    alternatives: list[Alternative] = field(default_factory=list)

    def find(self, values: Sequence[Any]) -> Alternative | None:
        """No two alternatives overlap, so the order in which they were planned does not matter."""
        for alternative in self.alternatives:
            if first_broken(alternative.guards, values) is None:
                return alternative
        return None

    def plan(self, target: Target, witness: Witness) -> Alternative:
        """Adds the alternative for the witness's sizes."""
        alternative = witness.watch(self._planned, target, witness)
        self.alternatives.append(alternative)
        return alternative

    def _planned(self, target: Target, witness: Witness) -> Alternative:
        step, context = self.step, Context(target.capabilities, target.tuning)
        inputs, outputs = step.inputs, step.outputs
        if target.is_exact:
            inputs = [x._replace(leaves=tuple(map(_canonical, x.leaves))) for x in inputs]
            outputs = [y._replace(leaves=tuple(map(_canonical, y.leaves))) for y in outputs]
        try:
            if step.call:
                step.call.plan(context, inputs, outputs)
            else:
                plan_map(context, inputs[0], outputs[0].storage)
        except Error as error:
            raise type(error)(f"{step.origin}: {error}") from None
        numbers = {storage: number for number, storage in enumerate(self.storages)}
        bound = (storage for launch in context.launches for storage, _ in launch.bindings)
        numbers |= {context.mailbox: MAILBOX, context.status: STATUS}
        scratch = [storage for storage in dict.fromkeys(bound) if storage not in numbers]
        numbers.update({storage: i for i, storage in enumerate(scratch, len(self.storages))})
        formulas = witness.formulas
        recipes = tuple(_recipe(launch, numbers, formulas) for launch in context.launches)
        sizes = tuple(slot_of(storage.nbytes, formulas) for storage in scratch)
        posts = any(own == MAILBOX for recipe in recipes for own, _ in recipe.bindings)
        return Alternative(witness.take_guards(formulas), recipes, sizes, posts)


def _canonical(leaf: Leaf) -> Leaf:
    """Axes that merge or vanish at these sizes, though not at all."""
    return leaf if isinstance(leaf, Uniform) else leaf._replace(layout=Layout.of(*leaf.layout))


def _recipe(launch: Launch, numbers: dict[Storage, int], formulas: Formulas) -> Recipe:
    def slots(sizes: Sequence[int]) -> Any:
        return tuple([slot_of(size, formulas) for size in sizes])

    failure = launch.failure
    return Recipe(
        launch.shader,
        launch.variant,
        tuple((numbers[storage], offset) for storage, offset in launch.bindings),
        slots(launch.parameters),
        slots(launch.grid),
        slot_of(launch.work, formulas),
        None if launch.times is None else slot_of(launch.times, formulas),
        None if failure is None else _message(failure, formulas),
    )


def _message(text: Text, formulas: Formulas) -> Message:
    return Message(text.template, tuple(slot_of(size, formulas) for size in text.sizes))


def likeness(step: Step) -> tuple[object, list[Storage]]:
    """A key that is equal for steps that plan alike, and the step's buffers in the key's order."""
    numbers: dict[Storage, int] = {}

    def key(item: Any) -> object:
        kind = type(item)
        if kind is int or kind is str:
            return item
        if kind is Storage:
            return numbers.setdefault(item, len(numbers)), key(item.nbytes)
        if isinstance(item, tuple | list):
            return kind, *map(key, item)
        if isinstance(item, Symbolic):
            item = simplified(item)
            return (kind, item.terms) if isinstance(item, Symbolic) else item
        if kind is Text:
            return key(item.template), key(item.sizes)
        if item is step.call and is_dataclass(item):
            return kind, *map(key, vars(item).values())
        return repr(item) if kind is float else item  # It tells 0.0 from -0.0.

    return key((step.call, step.inputs, step.outputs)), list(numbers)
