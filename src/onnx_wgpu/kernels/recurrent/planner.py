"""Plans a recurrence. Each step multiplies the hidden state by R, and all of a step must end
before the next begins.

    looped   A workgroup takes one sequence through time, with a barrier between steps. Its state
             stays in workgroup memory, and a part of R in registers.
    stepped  R is too much for one workgroup to read at every step. Several share the hidden units,
             and the barrier is the end of a dispatch.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from onnx_wgpu.core.capabilities import Capabilities
from onnx_wgpu.core.shapes import ceil_div, clamp
from onnx_wgpu.core.symbolic import smallest
from onnx_wgpu.core.tuning import size_class, tunable
from onnx_wgpu.kernels.call import Call, Context, Reads
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.operands import Operand, Sink
from onnx_wgpu.kernels.recurrent.cell import Cell

#: The second output holds the last hidden state, the last cell, and room for the kernels.
STATE_PLANES = 3
#: Half of llvmpipe's limit on the iterations of all of a thread's loops.
MAX_ITERATIONS = 1 << 15
#: One thread adds up the slices of a looped unit's sum, while the others wait.
MAX_SLICES = 8
#: A stepped workgroup's partial sums then fill the workgroup memory that every adapter has.
STEPPED_THREADS, STEPPED_ROWS = 256, 4


@dataclass(frozen=True)
class RecurrentTunables:
    """The figures are an LSTM's microseconds a step on an H100, with one row unless they say."""

    #: The most elements in one direction of R for the looped form. With 128, 160 and 256 units it
    #: takes 1.4, 3.2 and 7.3, and the stepped form from 3.0 to 3.5, plus the host's encoding.
    looped_weights: int = tunable(3 << 15, 0, 1 << 20)
    #: With 128 units: 1.4. With 256 threads 3.1, and with 1024 that hold half as much, 1.8.
    looped_threads: int = tunable(512, 256, 1024)
    #: Quads of R that a looped thread keeps in registers, so that the rest fits the nearest cache.
    #: With 128 units: 1.4, as with 24. With none 3.5, and with 8, 2.9.
    held_quads: int = tunable(16, 0, 8, 24)
    #: Hidden units for a stepped workgroup. With 512 in all: 4.5, and 20 for 64 rows. With 4 units
    #: 4.0 and 26, and with 16, 5.9 and 17.
    stepped_units: int = tunable(8, 4, 16)


@dataclass(frozen=True)
class Recurrence(Call):
    """Its inputs are

        x        each step's share of the gates, as `[step, row, direction, gate, unit]`
        r        R as `[direction, quad of the state, gate, unit, 4]`, padded with zeros
        start    the first states, each `[direction, row, unit]`, then the cell's unit weights
        lengths  of each row, if they differ

    and its outputs, in float32, are all hidden states as `[step, direction, row, unit]`, and
    STATE_PLANES states. With `rows_first`, the row is the first axis of all that have one.
    """

    cell: Cell
    steps: int
    rows: int
    hidden: int
    rows_first: bool

    def reads(self, index: int) -> Reads:
        return "stored" if index < 2 else "once"

    def plan(self, context: Context, inputs: Sequence[Operand], outputs: Sequence[Sink]) -> None:
        hidden, cell = int(self.hidden), self.cell
        problem = f"recurrent/{cell.kind}/{size_class(hidden)}"
        tunables = context.tuning.choose(problem, RecurrentTunables())
        threads = _most_threads(context.capabilities, tunables)
        is_looped = hidden <= threads and cell.gates * hidden**2 <= tunables.looped_weights
        form = "looped" if is_looped else "stepped"

        kernel = Kernel(context, f"recurrent/{form}", f"recurrent-{form}")
        for name, operand in zip(("x", "r", "start", "lengths"), inputs, strict=False):
            kernel.read(name, operand)
        kernel.bind("y", outputs[0].storage, "f32", 4, writable=True)
        kernel.bind("states", outputs[1].storage, "f32", 4, writable=True)
        kernel.parameters(steps=self.steps, rows=self.rows)
        has_lengths = len(inputs) == 4
        if has_lengths:
            kernel.failure("bad_length", "sequence_lens must be from 0 to the number of steps")

        quads, directions = ceil_div(hidden, 4), len(cell.backwards)
        step_products = self.rows * directions * cell.gates * hidden**2
        if is_looped:
            slices = clamp(threads // hidden, 1, min(quads, MAX_SLICES))
            held = min(tunables.held_quads // cell.gates, quads // slices)
            iterations = 1 + len(cell.products) * (ceil_div(quads, slices) - held + 1)
            span = MAX_ITERATIONS // iterations
            kernel.parameters(span=span)
            kernel.repeat(ceil_div(self.steps, span))
            kernel.computes(step_products * smallest(self.steps, span))
            groups, threads, sharing = self.rows, hidden * slices, {"held": held}
        else:
            units = tunables.stepped_units
            kernel.repeat(1 + self.steps * len(cell.products))
            kernel.computes(step_products)
            groups = ceil_div(self.rows, STEPPED_ROWS) * ceil_div(hidden, units)
            threads, sharing = STEPPED_THREADS, {"units": units, "rows": STEPPED_ROWS}
        kernel.launch(
            directions * groups,
            threads,
            subgroups=False,
            cell=cell,
            hidden=hidden,
            rows_first=self.rows_first,
            has_lengths=has_lengths,
            **sharing,
        )


def _most_threads(capabilities: Capabilities, tunables: RecurrentTunables) -> int:
    """A looped thread takes 16 bytes of workgroup memory for its sums, and the state fewer."""
    return min(
        tunables.looped_threads, capabilities.workgroup_size, capabilities.workgroup_bytes // 32
    )
