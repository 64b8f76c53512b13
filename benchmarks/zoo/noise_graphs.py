"""4-bit decoders with noise for weights, node for node as onnxruntime-genai's builder has them."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchmarks.zoo.noise_sizes import (
    BLOCK_SIZE,
    CHOSEN,
    CONTEXT,
    FULL_EVERY,
    LINEAR_SIZE,
    SECTIONS,
    TAPS,
    WINDOW,
    noise,
    quantized_noise,
)

WEIGHTS_FILE = "model.onnx.data"


def declared(name, *shape, dtype=TensorProto.FLOAT16):
    return helper.make_tensor_value_info(name, dtype, shape)


class Llama:
    """Large weights go to the file as they are made, so the host never holds them all."""

    def __init__(self, sizes, file):
        self.sizes, self.file = sizes, file
        self.nodes, self.weights, self.random = [], [], np.random.default_rng(0)
        self.inputs, self.outputs = [], []

    def weight(self, array):
        tensor = numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}")
        if (nbytes := len(tensor.raw_data)) >= 1024:
            onnx.external_data_helper.set_external_data(
                tensor, WEIGHTS_FILE, self.file.tell(), nbytes
            )
            self.file.write(tensor.raw_data)
            tensor.ClearField("raw_data")
        self.weights.append(TensorProto.FromString(tensor.SerializeToString()))
        return tensor.name

    def node(self, op, *inputs, outputs=(), **attributes):
        """Microsoft's operators begin with a dot. `outputs` follow the first, which is returned."""
        name, domain = f"v{len(self.nodes)}", "com.microsoft" * op.startswith(".")
        node = helper.make_node(op.strip("."), inputs, [name, *outputs], **attributes)
        node.domain = domain
        self.nodes.append(node)
        return name

    def matrix(self, rows, depth):
        return [self.weight(part) for part in quantized_noise(self.random, rows, depth)]

    def product(self, x, depth, rows, matrix=None):
        layout = {"K": depth, "N": rows, "block_size": BLOCK_SIZE, "accuracy_level": 4}
        return self.node(".MatMulNBits", x, *(matrix or self.matrix(rows, depth)), **layout)

    def gain(self, size=None):
        return self.weight(np.ones(size or self.sizes.width, np.float16))

    def add_and_normalize(self, residual, x):
        total, op = f"sum{len(self.nodes)}", ".SkipSimplifiedLayerNormalization"
        return self.node(op, residual, x, self.gain(), outputs=["", "", total], epsilon=1e-5), total

    def lengths(self):
        node, one = self.node, self.weight([1])
        last = node("Sub", node("ReduceSum", "attention_mask", one, keepdims=0), one)
        total = node("Gather", node("Shape", "attention_mask"), self.weight(1))
        return [node("Cast", x, to=TensorProto.INT32) for x in (last, total)]

    def tables(self):
        return self.angles(self.sizes.head_size // 2, np.float16)

    def angles(self, pairs, dtype):
        turns = np.outer(np.arange(CONTEXT), 1e4 ** -(np.arange(pairs) / pairs))
        return [self.weight(wave(turns).astype(dtype)) for wave in (np.cos, np.sin)]

    def carried(self, prefix, name, *shape):
        """The names of a past and its present."""
        self.inputs.append(declared(f"{prefix}.{name}", "batch", *shape))
        held = (size if isinstance(size, int) else "held" for size in shape)
        self.outputs.append(declared(f"present.{name}", "batch", *held))
        return self.inputs[-1].name, self.outputs[-1].name

    def attended(self, layer, qkv, *further, **options):
        _, _, heads, key_heads, size, *_ = self.sizes
        names = (f"{layer}.{part}" for part in ("key", "value"))
        pairs = [self.carried("past_key_values", x, key_heads, "past", size) for x in names]
        pasts, presents = zip(*pairs, strict=True)
        options |= {"num_heads": heads, "kv_num_heads": key_heads, "outputs": presents}
        return self.node(
            ".GroupQueryAttention", *qkv, *pasts, *self.own_lengths, *further, **options
        )

    def attention(self, x, layer):
        _, width, heads, key_heads, size, *_ = self.sizes
        qkv = self.product(x, width, (heads + 2 * key_heads) * size)
        y = self.attended(layer, [qkv, "", ""], *self.own_tables, do_rotary=1)
        return self.product(y, heads * size, width)

    def feed_forward(self, x):
        node, width, inner = self.node, self.sizes.width, self.sizes.inner
        gate, up = self.product(x, width, inner), self.product(x, width, inner)
        return self.product(node("Mul", node("Mul", gate, node("Sigmoid", gate)), up), inner, width)

    def model(self):
        node, width, vocabulary = self.node, self.sizes.width, self.sizes.vocabulary
        for name, axis in (("input_ids", "tokens"), ("attention_mask", "total")):
            self.inputs.append(declared(name, "batch", axis, dtype=TensorProto.INT64))
        self.own_lengths, self.own_tables = self.lengths(), self.tables()
        tied = self.matrix(vocabulary, width)
        table = node("Reshape", tied[0], self.weight([vocabulary, width // 2]))
        residual = node(".GatherBlockQuantized", table, "input_ids", tied[1], block_size=BLOCK_SIZE)
        x = node("SimplifiedLayerNormalization", residual, self.gain(), epsilon=1e-5)
        for layer in range(self.sizes.layers):
            x, residual = self.add_and_normalize(residual, self.attention(x, layer))
            x, residual = self.add_and_normalize(residual, self.feed_forward(x))
        self.product(x, width, vocabulary, tied)
        self.nodes[-1].output[0] = "logits"
        outputs = [declared("logits", "batch", "tokens", vocabulary), *self.outputs]
        graph = helper.make_graph(self.nodes, "decoder", self.inputs, outputs, self.weights)
        opsets = [helper.make_opsetid("", 22), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


class GptOss(Llama):
    def biased(self, x, depth, rows):
        return self.node(
            "Add", self.product(x, depth, rows), self.weight(noise(self.random, rows) / 8)
        )

    def attention(self, x, layer):
        _, width, heads, key_heads, size, *_ = self.sizes
        qkv = self.biased(x, width, (heads + 2 * key_heads) * size)
        further = *self.own_tables, "", "", self.gain(heads)
        window = -1 if layer % 2 else WINDOW
        y = self.attended(layer, [qkv, "", ""], *further, do_rotary=1, local_window_size=window)
        return self.biased(y, heads * size, width)

    def feed_forward(self, x):
        width, inner, experts = self.sizes.width, self.sizes.inner, self.sizes.experts
        inputs = [
            x,
            self.node("Reshape", self.biased(x, width, experts), self.weight([-1, experts])),
        ]
        for rows, depth in ((2 * inner, width), (width, inner)):
            parts = (
                *quantized_noise(self.random, experts * rows, depth),
                noise(self.random, experts, rows),
            )
            inputs += [self.weight(part.reshape(experts, rows, -1)) for part in parts[:2]]
            inputs.append(self.weight(parts[2]))
        options = {"activation_type": "swiglu", "swiglu_fusion": 1, "swiglu_limit": 7.0}
        options |= {"activation_alpha": 1.702, "activation_beta": 1.0, "block_size": BLOCK_SIZE}
        return self.node(".QMoE", *inputs, k=CHOSEN, normalize_routing_weights=1, **options)


class Qwen35(Llama):
    def tables(self):
        self.inputs.append(declared("position_ids", 3, "batch", "tokens", dtype=TensorProto.INT64))
        return self.angles(sum(SECTIONS), np.float32)

    def split(self, x, *widths):
        others = [f"part{len(self.nodes)}.{i}" for i in range(1, len(widths))]
        return self.node("Split", x, self.weight(widths), axis=-1, outputs=others), *others

    def reshaped(self, x, *tail):
        return self.node("Reshape", x, self.weight([0, 0, *tail]))

    def attention(self, x, layer):
        if (layer + 1) % FULL_EVERY:
            return self.linear_attention(x, layer)
        node, (_, width, heads, key_heads, size, *_) = self.node, self.sizes
        widths = 2 * heads * size, key_heads * size, key_heads * size
        both, k, v = self.split(self.product(x, width, sum(widths)), *widths)
        q, gate = self.split(self.reshaped(both, heads, 2 * size), size, size)
        q, k = self.rotated(q, heads), self.rotated(self.reshaped(k, key_heads, size), key_heads)
        y = node("Mul", self.attended(layer, [q, k, v]), node("Sigmoid", self.reshaped(gate, -1)))
        return self.product(y, heads * size, width)

    def rotated(self, x, heads):
        x = self.node("SimplifiedLayerNormalization", x, self.gain(self.sizes.head_size))
        x = self.node("Cast", self.reshaped(x, -1), to=TensorProto.FLOAT)
        options = {"mrope_section": SECTIONS, "mrope_layout": 1, "num_heads": heads}
        options["rotary_embedding_dim"] = 2 * sum(SECTIONS)
        x = self.node(".MRotaryEmbedding", x, "position_ids", *self.own_tables, **options)
        return self.node("Cast", x, to=TensorProto.FLOAT16)

    def linear_attention(self, x, layer):
        node, width, heads = self.node, self.sizes.width, self.sizes.linear_heads
        values = heads * LINEAR_SIZE
        qkv, gate = self.product(x, width, 2 * values), self.product(x, width, values)
        b, a = (node("MatMul", x, self.weight(noise(self.random, heads, width).T)) for _ in "ba")

        past, present = self.carried("past", f"{layer}.conv", 2 * values, TAPS - 1)
        taps, bias = noise(self.random, 2 * values, 1, TAPS), noise(self.random, 2 * values)
        inputs = node("Transpose", qkv, perm=[0, 2, 1]), self.weight(taps), self.weight(bias), past
        qkv = node(".CausalConvWithState", *inputs, activation="silu", outputs=[present])
        q, k, v = self.split(
            node("Transpose", qkv, perm=[0, 2, 1]), values // 2, values // 2, values
        )
        q, k = (node("LpNormalization", self.reshaped(y, heads // 2, LINEAR_SIZE)) for y in (q, k))
        q = node("Mul", self.reshaped(q, -1), self.weight(np.float16(LINEAR_SIZE**-0.5)))

        beta, each = f"beta{layer}", [self.weight(np.full(heads, n, np.float32)) for n in (0, -0.1)]
        decay = node(".LinearAttentionGate", a, *each, b, outputs=[beta])
        past, present = self.carried("past", f"{layer}.recurrent", heads, LINEAR_SIZE, LINEAR_SIZE)
        options = {"q_num_heads": heads // 2, "kv_num_heads": heads, "scale": 1.0}
        inputs = q, self.reshaped(k, -1), v, past, decay, beta
        y = node(".LinearAttention", *inputs, outputs=[present], **options)
        return self.product(node(".GatedRMSNorm", y, self.gain(LINEAR_SIZE), gate), values, width)


FAMILIES = {"llama": Llama, "gpt-oss": GptOss, "qwen35": Qwen35}
