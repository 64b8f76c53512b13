"""Plans a causal convolution. A thread takes four channels of a token, or a quad of the new state.

samples   | past past past | x x x x x |
token 0     #    #    #      #
new state                        # # #
"""

from collections.abc import Sequence
from dataclasses import dataclass

from onnx_wgpu.core.shapes import ceil_div
from onnx_wgpu.core.symbolic import always_equal, always_multiple
from onnx_wgpu.kernels.call import Call, Context, Reads
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.operands import Operand, Sink
from onnx_wgpu.kernels.sequences import Sequences

WORKGROUP_SIZE = 128


@dataclass(frozen=True)
class CausalConv(Call):
    """The inputs are x `[token, channel]`, the weights `[channel, tap]`, the past
    `[sequence, channel, sample]` and, if they are ragged, the offsets of the sequences.

    The outputs are float32 y, and the states after each of the `kept` last tokens, as
    `[token, sequence, channel, sample]`. Those before a sequence's first token are 0.
    """

    sequences: Sequences
    channels: int
    taps: int
    dilation: int
    kept: int = 1
    #: Whether the last two axes of every state are the other way round.
    channels_last: bool = False

    fuses_store = True

    @property
    def history(self) -> int:
        return (self.taps - 1) * self.dilation

    def reads(self, index: int) -> Reads:
        if index == 3:
            return "stored"
        return "once" if always_equal(self.sequences.longest, 1) else "often"

    def plan(self, context: Context, inputs: Sequence[Operand], outputs: Sequence[Sink]) -> None:
        (x, weights, past, *_), (y, state) = inputs, outputs
        is_aligned, channel_quads = always_multiple(self.channels, 4), ceil_div(self.channels, 4)
        y_threads, state_quads = self.sequences.tokens * channel_quads, ceil_div(state.size, 4)
        kernel = Kernel(context, "causal_conv/causal_conv", "causal-conv")
        kernel.read("x", x)
        kernel.read("weights", weights, quads=False)
        kernel.read("past", past, quads=False)
        self.sequences.bind(kernel, inputs[-1])
        kernel.write("y", y, whole_quads=is_aligned)
        kernel.write("state", state, whole_quads=True)
        kernel.parameters(channels=self.channels, channel_quads=channel_quads, kept=self.kept)
        kernel.parameters(taps=self.taps, dilation=self.dilation, history=self.history)
        kernel.parameters(y_threads=y_threads, state_quads=state_quads)
        kernel.launch(
            ceil_div(y_threads + state_quads, WORKGROUP_SIZE),
            WORKGROUP_SIZE,
            is_aligned=is_aligned,
            has_one_token=always_equal(self.sequences.longest, 1),
            channels_last=self.channels_last,
            is_ragged=self.sequences.is_ragged,
        )
