"""Plans linear attention. A state stays in registers while its sequence's tokens pass.

A state's columns are independent, so a workgroup takes a few, and a thread a part of one:

    column   0  1 ... 31 | 32 ...
    part 0   t0 t1 ... t31
    part 1   t32 ...            The parts of a column add up their products once for each token.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal, NamedTuple

from onnx_wgpu.core.dtypes import FLOAT32
from onnx_wgpu.core.expr import node
from onnx_wgpu.core.layout import Layout
from onnx_wgpu.core.shapes import ceil_div, ceil_pow2, clamp
from onnx_wgpu.core.symbolic import always_equal
from onnx_wgpu.kernels.call import Call, Context, Reads
from onnx_wgpu.kernels.concat import Concat
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.operands import Load, Operand, Sink
from onnx_wgpu.kernels.sequences import Sequences

WORKGROUP_SIZE = 128
#: A thread holds up to 32 floats of state, and as many of the key.
MAX_QUADS, LEAST_PARTS = 8, 4
#: Up to 8 tokens come into workgroup memory at a time, in what the exchange leaves of 16 KiB.
MAX_CHUNK, CHUNK_BYTES = 8, 8 << 10
MAX_KEY_SIZE = 512
#: Tokens of one dispatch, which keeps within llvmpipe's limit on loops.
SPAN = 8192


class Heads(NamedTuple):
    """Each count divides the largest, and neighbours among those share a head."""

    queries: int
    keys: int
    #: Of the values, the past states, the decays and the rates.
    values: int
    key_size: int
    value_size: int

    @property
    def outputs(self) -> int:
        return max(self.queries, self.values)


@dataclass(frozen=True)
class LinearAttention(Call):
    """For each token, `S *= decay`, `S += outer(k, rate * (v - k @ S))` and `y = scale * q @ S`.

    The inputs are q, k and v as `[token, head, size]`, the past `[sequence, head, key, value]`, and
    if used the decays, the rates and the sequences' offsets. Without rates, `S += outer(k, v)`.
    The outputs are y, the last states, and with `kept` the states after that many last tokens, as
    `[sequence, token, head, key, value]`. They are float32, and have `heads.outputs` heads.
    """

    sequences: Sequences
    heads: Heads
    scale: float
    #: What has a decay of its own.
    decays: Literal["head", "key"] | None
    has_rates: bool
    kept: int = 0
    #: Whether q and k are first divided by their lengths. Where one is 0, it stays.
    normalizes: bool = False

    fuses_store = True

    def reads(self, index: int) -> Reads:
        return "stored" if index == 4 + bool(self.decays) + self.has_rates else "once"

    def plan(self, context: Context, inputs: Sequence[Operand], outputs: Sequence[Sink]) -> None:
        heads, sequences = self.heads, self.sequences
        key_quads = ceil_div(heads.key_size, 4)
        parts = max(ceil_pow2(ceil_div(key_quads, MAX_QUADS)), LEAST_PARTS)
        quads = ceil_div(key_quads, parts)
        token_bytes = (3 if self.decays == "key" else 2) * parts * quads * 16
        # A lone token would stage a chunk of which it uses one row.
        most = 1 if always_equal(sequences.longest, 1) else MAX_CHUNK
        slabs = ceil_div(heads.value_size, WORKGROUP_SIZE // parts)

        names = ["q", "k", "v", "past", *["decay"] * bool(self.decays), *["rate"] * self.has_rates]
        floats = inputs[: len(names)]
        if not _have_bindings(context, inputs, outputs):
            floats = _in_one_buffer(context, floats)
        kernel = Kernel(context, "linear_attention/scan", "linear-attention")
        for name, operand in zip(names, floats, strict=True):
            kernel.read(name, operand, quads=name != "past")
        sequences.bind(kernel, inputs[-1])
        kernel.write("y", outputs[0], whole_quads=heads.value_size % 4 == 0)
        for name, sink in zip(("state", "trail"), outputs[1:], strict=False):
            kernel.bind(name, sink.storage, "f32", 4, writable=True)
        kernel.parameters(scale=float(self.scale), kept=self.kept, span=SPAN)
        kernel.repeat(ceil_div(sequences.longest, SPAN))
        kernel.launch(
            sequences.batch * heads.outputs * slabs,
            WORKGROUP_SIZE,
            heads=heads,
            normalizes=self.normalizes,
            key_size=heads.key_size,
            value_size=heads.value_size,
            parts=parts,
            quads=quads,
            slabs=slabs,
            chunk=clamp(CHUNK_BYTES // token_bytes, 1, most),
            decays=self.decays,
            has_rates=self.has_rates,
            keeps=len(outputs) > 2,
            is_ragged=sequences.is_ragged,
        )


def _have_bindings(context: Context, inputs: Sequence[Operand], outputs: Sequence[Sink]) -> bool:
    parts: list[Operand | Sink] = [*inputs, *outputs]
    read = {(load.storage, load.dtype) for part in parts for load in part.loads}
    storages = [*(storage for storage, _ in read), *(sink.storage for sink in outputs)]
    windows = sum(context.capabilities.windows(storage.nbytes) for storage in storages)
    return windows <= context.capabilities.data_bindings


def _in_one_buffer(context: Context, operands: Sequence[Operand]) -> list[Operand]:
    """WebGPU's default limits give fewer bindings than this kernel has tensors."""
    *starts, size = accumulate((x.size for x in operands), initial=0)
    joined = context.scratch(FLOAT32, size)
    widened = [x._replace(expr=node("cast", FLOAT32, x.expr)) for x in operands]
    Concat(1).plan(context, widened, [joined])
    layouts = [Layout.strided([x.size], [1], at) for x, at in zip(operands, starts, strict=True)]
    return [Operand.of(Load(joined.storage, FLOAT32, own), own.size) for own in layouts]
