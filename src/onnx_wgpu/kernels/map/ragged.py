"""Maps of narrow elements whose loads do not come in quads, as an odd row's scale does not.

The bus leaves time for few instructions with each byte, and most would go into dividing indices.
So a thread takes steps along an axis on which those loads stay the same, or else move evenly.
"""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from onnx_wgpu.core.layout import Layout
from onnx_wgpu.core.symbolic import always_equal
from onnx_wgpu.kernels.access import spread
from onnx_wgpu.kernels.call import Context
from onnx_wgpu.kernels.items import most_held
from onnx_wgpu.kernels.operands import Load, Operand
from onnx_wgpu.kernels.steps import SHORTEST_STEP, Steps

#: Bits that move for an element, up to which steps pay: if the loads stay, and if they move on.
STAYING_BITS, MOVING_BITS = 48, 32
#: Items for a thread, and threads for a multiprocessor, without which the plain map is quicker.
MAP_STEPS, MAP_THREADS = 4, 768
COPY_STEPS, COPY_THREADS = 8, 512
#: The same for runs of bytes, up to the length at which few subgroups meet the end of one.
RUN_STEPS, RUN_THREADS, STEPPED_RUN = 4, 1280, 600
#: A shorter block leaves too many of a thread's steps beyond its end.
FEWEST_PERIODS = 8


class Ragged(NamedTuple):
    #: The leaves that it is about. They have one layout.
    leaves: tuple[int, ...]
    steps: Steps
    #: How far their indices move with each step. None if they stay.
    advance: int | None


class _Course(NamedTuple):
    """A way to step along an axis. See `steps`."""

    run: int
    block: int
    period: int
    #: Of the loads, for each period. None if they stay.
    stride: int | None

    def advance(self, steps: Steps) -> int | None:
        return None if self.stride is None else steps.step * steps.unit // self.period * self.stride


def ragged_loads(
    context: Context, operand: Operand, unit: int, bits: int, variant: str
) -> Ragged | None:
    """None if they are absent or differ, or steps would not pay. `bits` move for an element."""
    is_forced = variant == "stepped"
    if not is_forced and (variant == "plain" or bits > STAYING_BITS or operand.dtype.bits >= 32):
        return None
    layouts = {
        number: leaf.layout
        for number, leaf in enumerate(operand.leaves)
        if isinstance(leaf, Load) and spread(leaf.layout) in ("rows", "gather")
    }
    layout = next(iter(layouts.values()), None)
    if layout is None or not all(always_equal(layout, other) for other in layouts.values()):
        return None
    most, threads = (COPY_STEPS, COPY_THREADS) if operand.copy else (MAP_STEPS, MAP_THREADS)
    if bits > MOVING_BITS and not operand.copy:
        # Wide sources leave time for more instructions, and take more registers.
        most, threads = max(most * 4 // unit, 2), threads * unit
    held = most_held(
        operand.size // unit, 0 if is_forced else context.hardware.threads(threads), most
    )
    if held < (2 if operand.copy else most):
        return None
    for course in _courses(layout, may_move=is_forced or bits <= MOVING_BITS):
        if course.block >= FEWEST_PERIODS * course.period:
            steps = Steps.of(course.run, course.block, course.period, unit, held)
            if steps.held > 1 and steps.step >= SHORTEST_STEP:
                return Ragged(tuple(layouts), steps, course.advance(steps))
    return None


def steps_over_runs(context: Context, source: Layout, variant: str) -> Ragged | None:
    """The same for a copy of runs of bytes, whose items are 16 of them."""
    if variant == "plain":
        return None
    is_busy = source.size >= 16 * RUN_STEPS * context.hardware.threads(RUN_THREADS)
    if variant == "auto" and not (is_busy and source.axes[-1].size <= STEPPED_RUN):
        return None
    for course in _courses(source, may_move=True):
        steps = Steps.of(course.run, course.block, course.period, 16, RUN_STEPS)
        is_full = 3 * 16 * steps.spans * steps.step * steps.held <= 4 * course.block
        if course.period > 1 and steps.held > 2 and steps.step >= SHORTEST_STEP and is_full:
            return Ragged((0,), steps, course.advance(steps))
    return None


def _courses(layout: Layout, *, may_move: bool) -> Iterator[_Course]:
    """The best first: those on which the loads stay, and of each kind the innermost."""
    axes = [
        (axis, prod(inner.size for inner in layout.axes[place + 1 :]))
        for place, axis in reversed(list(enumerate(layout.axes)))
    ]
    for axis, inside in axes:
        if always_equal(axis.stride, 0):
            yield _Course(axis.size * inside, axis.size * inside, inside, None)
        elif axis.block != 1:
            yield _Course(axis.size * inside, axis.block * inside, inside, None)
    for axis, inside in axes if may_move else ():
        yield _Course(axis.size * inside, axis.size * inside, axis.block * inside, axis.stride)
