"""One decoder, which a checkpoint's settings shape, in the operators that the builder uses.

It computes in float32, so nothing that fits bfloat16 overflows. Only a quantized model keeps its
keys and values in the checkpoint's own type.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_wgpu.core.dtypes import FLOAT32, INT32, DType
from onnx_wgpu.core.errors import UnsupportedError
from onnx_wgpu.core.plan import Constant
from onnx_wgpu.graph.nodes import Graph, Node, constant_of
from onnx_wgpu.graph.signature import NodeArg
from onnx_wgpu.language.checkpoint.matrices import BLOCK_SIZE, VOCABULARY_BITS, Matrix, load
from onnx_wgpu.language.checkpoint.rope import Rope
from onnx_wgpu.language.checkpoint.settings import Settings
from onnx_wgpu.language.checkpoint.tensors import HEAD, Stored, Tensors
from onnx_wgpu.operators.registry import MICROSOFT
from onnx_wgpu.operators.schema import type_string
from onnx_wgpu.runtime.device import Device

_OPSETS = {"": 24, MICROSOFT: 1}
_TANH_GELU = "Gelu", {"approximate": "tanh"}
_ACTIVATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    **dict.fromkeys(["silu", "swish"], ("Swish", {})),
    **dict.fromkeys(["gelu_new", "gelu_pytorch_tanh"], _TANH_GELU),
    "gelu": ("Gelu", {}),
    "relu": ("Relu", {}),
}


def decoder_graph(
    settings: Settings, tensors: Tensors, bits: int | None, device: Device
) -> tuple[Graph, list[NodeArg]]:
    """The graph and its inputs. Every tensor is checked before the first is loaded."""
    decoder = _Decoder(settings, tensors, bits)
    tensors.check_all_taken()
    load(decoder.matrices, device)
    inputs, outputs = tuple(arg.name for arg in decoder.inputs), tuple(decoder.outputs)
    return Graph(inputs, outputs, tuple(decoder.nodes), _OPSETS, decoder.constants), decoder.inputs


class _Decoder:
    def __init__(self, settings: Settings, tensors: Tensors, bits: int | None) -> None:
        self.settings, self.tensors, self.bits = settings, tensors, bits
        self.nodes: list[Node] = []
        self.constants: dict[str, Constant] = {}
        self.matrices: list[Matrix] = []
        self.inputs = [
            _input(name, INT32, ["batch", "tokens"]) for name in ("input_ids", "position_ids")
        ]
        self.outputs = ["logits"]
        self._angles: dict[Rope, list[str]] = {}

        words = tensors.take("embed_tokens.weight", settings.vocab_size, settings.hidden_size)
        self.cache_type = words.dtype if bits else FLOAT32
        table = self.matrix([words], bits and VOCABULARY_BITS)
        x = self.embedded(table)
        for layer in range(settings.num_hidden_layers):
            x = self.layer(x, layer)
        if HEAD in tensors or not settings.tie_word_embeddings:
            head = tensors.take(HEAD, *words.shape)
            table = table if head.equals(words) else self.matrix([head], bits and VOCABULARY_BITS)
        logits = self.product(self.normalized(x, "norm"), table)
        if cap := settings.final_logit_softcapping:
            logits = self.node("Mul", self.node("Tanh", self.node("Div", logits, cap)), cap)
        self.nodes.append(Node("Identity", (logits,), ("logits",)))

    def embedded(self, table: Matrix) -> str:
        if table.bits:
            codes, scales = table.constants
            inputs = codes, "input_ids", self.cast(scales)
            x = self.node(".GatherBlockQuantized", *inputs, bits=table.bits, block_size=BLOCK_SIZE)
        else:
            x = self.cast(self.node("Gather", *table.constants, "input_ids"))
        return self.node("Mul", x, self.settings.hidden_size**0.5) if self.settings.is_gemma else x

    def layer(self, x: str, layer: int) -> str:
        at, is_gemma = f"layers.{layer}.", self.settings.is_gemma
        y = self.attention(self.normalized(x, f"{at}input_layernorm"), layer)
        x = self.node(
            "Add", x, self.normalized(y, f"{at}post_attention_layernorm") if is_gemma else y
        )
        before = "pre_feedforward_layernorm" if is_gemma else "post_attention_layernorm"
        y = self.feed_forward(self.normalized(x, at + before), f"{at}mlp.")
        return self.node(
            "Add", x, self.normalized(y, f"{at}post_feedforward_layernorm") if is_gemma else y
        )

    def attention(self, x: str, layer: int) -> str:
        settings, at = self.settings, f"layers.{layer}.self_attn."
        heads, shared, size = settings.num_attention_heads, settings.key_heads, settings.head_size
        rows = {
            f"{at}q_proj": heads * size,
            f"{at}k_proj": shared * size,
            f"{at}v_proj": shared * size,
        }
        if settings.model_type == "phi3":
            rows = {f"{at}qkv_proj": sum(rows.values())}
        qkv = self.cast(self.linear(x, rows, settings.hidden_size), self.cache_type)

        pasts = [f"past.{layer}.{part}" for part in ("key", "value")]
        presents = [name.replace("past", "present") for name in pasts]
        self.inputs += [
            _input(name, self.cache_type, ["batch", shared, "past", size]) for name in pasts
        ]
        self.outputs += presents
        angles = self.angles(settings.rope(layer)) if settings.rotates(layer) else [""] * 3
        norms = []
        if settings.model_type == "qwen3" or settings.is_gemma:
            norms = [self.gain(f"{at}{part}_norm", size, self.cache_type) for part in "qk"]
        # The wiring supplies the two lengths.
        y = self.node(
            ".GroupQueryAttention",
            *(qkv, "", "", *pasts, "", "", *angles, "", "", "", "", *norms),
            outputs=presents,
            num_heads=heads,
            kv_num_heads=shared,
            scale=(settings.query_pre_attn_scalar if settings.is_gemma else size) ** -0.5,
            local_window_size=settings.window(layer) or -1,
            do_rotary=settings.rotates(layer),
            qk_norm_epsilon=settings.rms_norm_eps,
        )
        return self.linear(self.cast(y), {f"{at}o_proj": settings.hidden_size}, heads * size)

    def angles(self, rope: Rope) -> list[str]:
        """Tables for the step's own positions, and its rows in them. Whole ones may take 268 MB."""
        if rope not in self._angles:
            node, size = self.node, self.settings.head_size
            speeds = self.constant(rope.speeds(size))
            if rope.rope_type == "longrope":
                last = np.int32(rope.original_max_position_embeddings - 1)
                is_long = node("Greater", node("ReduceMax", "position_ids", keepdims=False), last)
                speeds = node("Where", is_long, rope.speeds(size, is_long=True), speeds)
            turns = node(
                "Mul",
                self.cast(node("Reshape", "position_ids", np.array([-1, 1], np.int64))),
                speeds,
            )
            tables = [node("Mul", node(wave, turns), rope.amplitude) for wave in ("Cos", "Sin")]
            rows = node("Range", np.int64(0), node("Size", "position_ids"), np.int64(1))
            self._angles[rope] = [*tables, node("Reshape", rows, node("Shape", "position_ids"))]
        return self._angles[rope]

    def feed_forward(self, x: str, at: str) -> str:
        width, inner = self.settings.hidden_size, self.settings.intermediate_size
        if self.settings.model_type == "phi3":
            both = self.tensors.take(f"{at}gate_up_proj.weight", 2 * inner, width)
            halves = (self.matrix([both.rows(start, inner)], self.bits) for start in (0, inner))
            gate, up = (self.product(x, half) for half in halves)
        else:
            gate, up = (
                self.linear(x, {f"{at}{name}_proj": inner}, width) for name in ("gate", "up")
            )
        op, attributes = _ACTIVATIONS[self.settings.activation]
        hidden = self.node("Mul", self.node(op, gate, **attributes), up)
        return self.linear(hidden, {f"{at}down_proj": width}, inner)

    def linear(self, x: str, rows: dict[str, int], depth: int) -> str:
        """One product for these layers, side by side."""
        take = self.tensors.take
        parts = [take(f"{name}.weight", count, depth) for name, count in rows.items()]
        y = self.product(x, self.matrix(parts, self.bits))
        if not any(f"{name}.bias" in self.tensors for name in rows):
            return y
        biases = [take(f"{name}.bias", count).read().astype("f") for name, count in rows.items()]
        return self.node("Add", y, np.concatenate(biases))

    def product(self, x: str, matrix: Matrix) -> str:
        if not matrix.bits:
            return self.node("MatMul", x, self.node("Transpose", self.cast(matrix.constants[0])))
        rows, depth = matrix.constants[0].shape[0], matrix.parts[0].shape[1]
        layout: dict[str, Any] = {
            "N": rows,
            "K": depth,
            "bits": matrix.bits,
            "block_size": BLOCK_SIZE,
        }
        return self.node(".MatMulNBits", x, *matrix.constants, accuracy_level=4, **layout)

    def matrix(self, parts: Sequence[Stored], bits: int | None) -> Matrix:
        if len({part.dtype for part in parts}) > 1:
            raise UnsupportedError(
                f"{parts[0].data.subject} is of another type than its neighbours"
            )
        self.matrices.append(Matrix.of(parts, bits))
        return self.matrices[-1]

    def normalized(self, x: str, name: str) -> str:
        gain = self.gain(name, self.settings.hidden_size, FLOAT32)
        return self.node("RMSNormalization", x, gain, epsilon=self.settings.rms_norm_eps)

    def gain(self, name: str, size: int, dtype: DType) -> str:
        """Gemma stores it less 1."""
        gain = self.tensors.take(f"{name}.weight", size).read().astype("f") + self.settings.is_gemma
        return self.constant(gain.astype(dtype.numpy))

    def cast(self, x: object, dtype: DType = FLOAT32) -> str:
        return self.node("Cast", x, to=dtype.onnx)

    def node(self, op: str, *inputs: object, outputs: Sequence[str] = (), **attributes: Any) -> str:
        """Microsoft's operators begin with a dot. `outputs` follow the first, which is returned."""
        names = tuple(x if isinstance(x, str) else self.constant(x) for x in inputs)
        result, domain = f"v{len(self.nodes)}", MICROSOFT if op.startswith(".") else ""
        self.nodes.append(Node(op.lstrip("."), names, (result, *outputs), attributes, domain))
        return result

    def constant(self, data: object) -> str:
        name = f"c{len(self.constants)}"
        if not isinstance(data, Constant):
            data = constant_of(np.asarray(data, np.float32 if isinstance(data, float) else None))
        self.constants[name] = data
        return name


def _input(name: str, dtype: DType, shape: list[int | str | None]) -> NodeArg:
    return NodeArg(name, type_string(dtype), shape, dtype, len(shape))
