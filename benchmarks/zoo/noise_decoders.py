"""Writes 4-bit decoders of known sizes whose weights are noise, for `decoders` to time.

    python -m benchmarks noise-decoders FOLDER [--only NAME ...] [--gguf]

Each gets a folder in the layout of onnxruntime-genai's builder. --gguf adds a file of the same
sizes in Q4_0 for llama.cpp, and needs the package gguf.
"""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchmarks.command import parser_for

CONTEXT, BLOCK_SIZE = 4096, 32
#: Noise repeats after so many values, which is quicker than drawing billions.
PERIOD = 1_000_003
WEIGHTS_FILE = "model.onnx.data"


class Sizes(NamedTuple):
    layers: int
    width: int
    heads: int
    key_heads: int
    inner: int
    vocabulary: int

    @property
    def head_size(self):
        return self.width // self.heads


#: Those of SmolLM2-135M, Llama-3.2-1B and Mistral-7B.
SIZES = {
    "135m": Sizes(30, 576, 9, 3, 1536, 49152),
    "1b": Sizes(16, 2048, 32, 8, 8192, 128256),
    "7b": Sizes(32, 4096, 32, 8, 14336, 32768),
}


def quantized_noise(random, rows, depth):
    """Codes that centre on their zero point, and scales that keep a product's spread near 1."""
    low, high = random.integers(1, 16, (2, PERIOD), np.uint8)
    scales = (random.uniform(0.1, 0.2, PERIOD) / depth**0.5).astype(np.float16)
    blocks = rows, depth // BLOCK_SIZE
    return np.resize(low | high << 4, (*blocks, BLOCK_SIZE // 2)), np.resize(scales, blocks)


class Builder:
    """Large weights go to the file as they are made, so the host never holds them all."""

    def __init__(self, sizes, file):
        self.sizes, self.file = sizes, file
        self.nodes, self.weights, self.random = [], [], np.random.default_rng(0)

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

    def gain(self):
        return self.weight(np.ones(self.sizes.width, np.float16))

    def add_and_normalize(self, residual, x):
        total, op = f"sum{len(self.nodes)}", ".SkipSimplifiedLayerNormalization"
        return self.node(op, residual, x, self.gain(), outputs=["", "", total], epsilon=1e-5), total

    def lengths_and_angles(self):
        node, one, size = self.node, self.weight([1]), self.sizes.head_size
        last = node("Sub", node("ReduceSum", "attention_mask", one, keepdims=0), one)
        total = node("Gather", node("Shape", "attention_mask"), self.weight(1))
        turns = np.outer(np.arange(CONTEXT), 1e4 ** -(np.arange(0, size, 2) / size))
        angles = [self.weight(wave(turns).astype(np.float16)) for wave in (np.cos, np.sin)]
        return [*(node("Cast", x, to=TensorProto.INT32) for x in (last, total)), *angles]

    def model(self):
        node, size = self.node, self.sizes.head_size
        layers, width, heads, key_heads, inner, vocabulary = self.sizes
        pasts, presents = (
            [[f"{name}.{layer}.{part}" for part in ("key", "value")] for layer in range(layers)]
            for name in ("past_key_values", "present")
        )
        common, tied = self.lengths_and_angles(), self.matrix(vocabulary, width)
        table = node("Reshape", tied[0], self.weight([vocabulary, width // 2]))
        residual = node(".GatherBlockQuantized", table, "input_ids", tied[1], block_size=BLOCK_SIZE)
        x = node("SimplifiedLayerNormalization", residual, self.gain(), epsilon=1e-5)
        options = {"num_heads": heads, "kv_num_heads": key_heads, "do_rotary": 1}
        for past, present in zip(pasts, presents, strict=True):
            qkv = self.product(x, width, (heads + 2 * key_heads) * size)
            x = node(
                ".GroupQueryAttention", qkv, "", "", *past, *common, outputs=present, **options
            )
            x, residual = self.add_and_normalize(residual, self.product(x, width, width))
            gate, up = self.product(x, width, inner), self.product(x, width, inner)
            x = node("Mul", node("Mul", gate, node("Sigmoid", gate)), up)
            x, residual = self.add_and_normalize(residual, self.product(x, inner, width))
        self.product(x, width, vocabulary, tied)
        self.nodes[-1].output[0] = "logits"

        def declared(name, *shape, dtype=TensorProto.FLOAT16):
            return helper.make_tensor_value_info(name, dtype, ["batch", *shape])

        inputs = [
            declared("input_ids", "tokens", dtype=TensorProto.INT64),
            declared("attention_mask", "total", dtype=TensorProto.INT64),
            *(declared(name, key_heads, "past", size) for pair in pasts for name in pair),
        ]
        outputs = [declared("logits", "tokens", vocabulary)]
        outputs += [declared(name, key_heads, "held", size) for pair in presents for name in pair]
        graph = helper.make_graph(self.nodes, "decoder", inputs, outputs, self.weights)
        opsets = [helper.make_opsetid("", 22), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def write_folder(sizes, folder):
    """It names no end token, so every generation runs to its length."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / WEIGHTS_FILE).open("wb") as file:
        onnx.save(Builder(sizes, file).model(), folder / "model.onnx")
    decoder = {"filename": "model.onnx", "head_size": sizes.head_size}
    model = {"vocab_size": sizes.vocabulary, "context_length": CONTEXT, "decoder": decoder}
    (folder / "genai_config.json").write_text(json.dumps({"model": model}))


def write_gguf(sizes, folder):
    import gguf

    layers, width, heads, key_heads, inner, vocabulary = sizes
    writer, random = gguf.GGUFWriter(folder / "model.gguf", "llama"), np.random.default_rng(0)
    writer.add_block_count(layers)
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(inner)
    writer.add_head_count(heads)
    writer.add_head_count_kv(key_heads)
    writer.add_vocab_size(vocabulary)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("no_vocab")

    def add(names, rows, depth):
        codes, scales = quantized_noise(random, rows, depth)
        blocks = np.dstack([scales[..., None].view(np.uint8), codes]).reshape(rows, -1)
        for name in names:
            writer.add_tensor(f"{name}.weight", blocks, raw_dtype=gguf.GGMLQuantizationType.Q4_0)

    def in_layers(*parts):
        return [f"blk.{layer}.{part}" for layer in range(layers) for part in parts]

    add(["token_embd"], vocabulary, width)
    add(in_layers("attn_q", "attn_output"), width, width)
    add(in_layers("attn_k", "attn_v"), key_heads * sizes.head_size, width)
    add(in_layers("ffn_gate", "ffn_up"), inner, width)
    add(in_layers("ffn_down"), width, inner)
    for name in ("output_norm", *in_layers("attn_norm", "ffn_norm")):
        writer.add_tensor(f"{name}.weight", np.ones(width, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main(arguments):
    parser = parser_for("noise-decoders", __doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--gguf", action="store_true")
    options = parser.parse_args(arguments)
    for name in options.only:
        write_folder(SIZES[name], options.folder / name)
        if options.gguf:
            write_gguf(SIZES[name], options.folder / name)
