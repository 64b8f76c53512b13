"""Proof that the GPU ran all that was submitted.

After an error on Metal, such as a full memory, both engines may go on as if a command buffer had
run. Buffers are reused, so a read would then give an earlier result. Therefore every submit
advances a counter on the GPU, and every read fetches that too.

A dispatch advances it, not a copy: wgpu gives a pass, the copies after it and the writes before it
a command buffer each, and any of the three can fail alone.
"""

from collections.abc import Sequence
from typing import Any

from onnx_wgpu.core.dtypes import Bytes
from onnx_wgpu.core.plan import PARAMETER_BYTES, Shader
from onnx_wgpu.gpu import native, webgpu
from onnx_wgpu.gpu.memory import USAGE
from onnx_wgpu.gpu.native import Command, Copy
from onnx_wgpu.gpu.pipelines import Pipelines

COUNT_BYTES = 4

_ADVANCE = Shader(
    "counter",
    """
struct Counter { count: u32, written: u32 }

@group(0) @binding(1) var<storage, read_write> counter: Counter;

@compute @workgroup_size(1)
fn main() { counter = Counter(counter.count + 1u + counter.written, 0u); }
""",
    (True,),
)
_ONE = bytearray((1).to_bytes(COUNT_BYTES, "little"))


class SubmitCounter:
    """Call its methods under the device's lock."""

    def __init__(
        self, device: Any, pipelines: Pipelines, parameter_buffer: Any, *, counts_writes: bool
    ) -> None:
        self._device = device
        #: With it, the writes before a submit include one of ours, which advances the counter too.
        self._counts_writes = counts_writes
        self.has_writes = False
        self.buffer = native.create_buffer(device, 2 * COUNT_BYTES, USAGE)
        pipeline, layout = pipelines.uncached(_ADVANCE)
        ranges = [(parameter_buffer, 0, PARAMETER_BYTES), (self.buffer, 0, 2 * COUNT_BYTES)]
        group = native.bind_group(device, layout, ranges)
        self._advance: Command = pipeline, group, native.dynamic_offset(device, 0), 1, 1, 0
        #: The count before the last submit, its step, and its receipt, which an interrupt can
        #: leave empty.
        self._last: tuple[int, int, list[None]] = 0, 0, []
        self._confirmed = 0

    @property
    def expected(self) -> int:
        before, step, receipt = self._last
        return (before + step * len(receipt)) & 0xFFFFFFFF

    @property
    def is_confirmed(self) -> bool:
        """Whether a read has shown that all submits so far have run."""
        return self._confirmed == self.expected

    def submit(
        self, commands: Sequence[Command], copies: Sequence[Copy], receipt: list[None]
    ) -> None:
        step = 1
        if self._counts_writes and self.has_writes:
            native.write(self._device, self.buffer, COUNT_BYTES, _ONE)
            step = 2
        encoded = native.encode(self._device, [*commands, self._advance], copies)
        self._last = self.expected, step, receipt
        native.submit(self._device, encoded, receipt)
        self._last = self._last[0] + step, 0, receipt
        self.has_writes = False

    def confirm(self, fetched: Bytes, expected: int) -> None:
        """`expected` is as it was just after the submit that fetched the count."""
        if int.from_bytes(fetched.data, "little") != expected:
            raise webgpu.GPUError("the GPU dropped work that was submitted; its memory may be full")
        self._confirmed = expected
