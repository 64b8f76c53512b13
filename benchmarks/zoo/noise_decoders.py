"""Writes decoders of known sizes whose weights are noise, for `decoders` to time.

    python -m benchmarks noise-decoders FOLDER [--only NAME ...] [--gguf]

Each gets a folder of 4-bit weights, in the layout of onnxruntime-genai's builder. --gguf adds
the same sizes for llama.cpp, and needs the package gguf. 7b-checkpoint is safetensors of bfloat16.
"""

import json
from math import prod
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from safetensors.numpy import save_file

from benchmarks.command import parser_for
from benchmarks.zoo.noise_graphs import FAMILIES, WEIGHTS_FILE
from benchmarks.zoo.noise_sizes import CONTEXT, PERIOD, SIZES

CHECKPOINT = "7b-checkpoint"


def write_folder(sizes, folder):
    """It names no end token, so every generation runs to its length."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / WEIGHTS_FILE).open("wb") as file:
        onnx.save(FAMILIES[sizes.family](sizes, file).model(), folder / "model.onnx")
    decoder = {"filename": "model.onnx", "head_size": sizes.head_size}
    model = {"vocab_size": sizes.vocabulary, "context_length": CONTEXT, "decoder": decoder}
    (folder / "genai_config.json").write_text(json.dumps({"model": model}))


def write_checkpoint(sizes, folder):
    """A shard for each layer."""
    layers, width, heads, key_heads, size, inner, vocabulary, *_ = sizes
    values = np.random.default_rng(0).normal(0, 0.5 / width**0.5, PERIOD).astype(ml_dtypes.bfloat16)

    def tensors(shapes):
        return {
            f"{name}.weight": np.resize(values, prod(shape)).reshape(shape) if shape else ones
            for name, shape in shapes.items()
        }

    ones, shared = np.ones(width, values.dtype), (key_heads * size, width)
    shapes = {"self_attn.q": (heads * size, width), "self_attn.o": (width, heads * size)}
    shapes |= {"self_attn.k": shared, "self_attn.v": shared, "mlp.down": (width, inner)}
    shapes |= {"mlp.gate": (inner, width), "mlp.up": (inner, width)}
    norms = dict.fromkeys(["input_layernorm", "post_attention_layernorm"])
    layer = tensors({f"{name}_proj": shape for name, shape in shapes.items()} | norms)
    words = dict.fromkeys(["model.embed_tokens", "lm_head"], (vocabulary, width))
    shards = [{f"model.layers.{i}.{name}": x for name, x in layer.items()} for i in range(layers)]
    shards.append(tensors(words | {"model.norm": None}))
    shards[-1]["lm_head.weight"][0] = 0  # Or they would count as tied.

    folder.mkdir(parents=True, exist_ok=True)
    places = {}
    for number, shard in enumerate(shards):
        save_file(shard, folder / f"model-{number}.safetensors")
        places |= dict.fromkeys(shard, f"model-{number}.safetensors")
    config = {"model_type": "llama", "vocab_size": vocabulary, "max_position_embeddings": CONTEXT}
    config |= {"num_hidden_layers": layers, "hidden_size": width, "intermediate_size": inner}
    config |= {"num_attention_heads": heads, "num_key_value_heads": key_heads, "head_dim": size}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))


def main(arguments):
    parser, names = parser_for("noise-decoders", __doc__), [*SIZES, CHECKPOINT]
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="all take 33 GB")
    parser.add_argument("--gguf", action="store_true")
    options = parser.parse_args(arguments)
    for name in options.only:
        if name == CHECKPOINT:
            write_checkpoint(SIZES["7b"], options.folder / name)
            continue
        write_folder(SIZES[name], options.folder / name)
        if options.gguf:
            from benchmarks.zoo.noise_gguf import Writer

            Writer(SIZES[name], options.folder / name / "model.gguf").write()
