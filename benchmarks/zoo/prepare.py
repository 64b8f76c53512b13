"""Fills a folder with the models that the benchmarks and the model tests use.

    python -m benchmarks prepare FOLDER [NAME ...]

With no name it makes them all. Files that are there already are kept. Some are downloaded, and
others exported, which needs PyTorch: see `sources.py`. A name such as resnet50-qdq is a
narrower or optimized form, made with ONNX Runtime's tools.
"""

import subprocess
import sys
from functools import partial
from pathlib import Path

import onnx

from benchmarks.command import parser_for
from benchmarks.inputs.feeds import images
from benchmarks.zoo.quantized import quantize
from benchmarks.zoo.sources import DOWNLOADS, EXPORTS

SOURCES = DOWNLOADS | EXPORTS
FORMS = {
    "minilm": ["float16", "int8", "4bit"],
    "resnet50": ["float16", "qdq"],
    "distilgpt2": ["float16", "int8", "4bit"],
}
NAMES = list(SOURCES | {f"{name}-{form}": None for name in FORMS for form in FORMS[name]})
NAMES += ["minilm-optimized", "minilm-optimized16", "whisper-encoder-float16"]


def make_float16(source, target):
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(convert_float_to_float16(onnx.load(source), keep_io_types=True))
    model.topological_sort()
    onnx.save(model.model, target)


def make_int8(source, target):
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load(source)
    del model.graph.value_info[:]  # The quantizer transposes weights, and leaves these stale.
    quantize_dynamic(model, target, op_types_to_quantize=["MatMul"], per_channel=True)


def make_4bit(source, target):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
    from onnxruntime.quantization.onnx_model import ONNXModel

    model = ONNXModel(onnx.load(source))
    model.replace_gemm_with_matmul()  # The quantizer passes over Gemm.
    quantizer = MatMulNBitsQuantizer(model.model, block_size=32, is_symmetric=True)
    quantizer.process()
    onnx.save(quantizer.model.model, target)


def make_qdq(source, target):
    feeds = ({"pixel_values": image[None]} for image in images(4))
    quantize(source, target, feeds, per_channel=True)


def make_optimized(source, target, flags=()):
    """The sizes are MiniLM's. The optimizer imports PyTorch."""
    optimizer = [sys.executable, "-m", "onnxruntime.transformers.optimizer", "--model_type", "bert"]
    sizes = ["--num_heads", "12", "--hidden_size", "384"]
    subprocess.run([*optimizer, *sizes, *flags, "--input", source, "--output", target], check=True)


MAKERS = {
    "float16": make_float16,
    "int8": make_int8,
    "4bit": make_4bit,
    "qdq": make_qdq,
    "optimized": make_optimized,
    "optimized16": partial(make_optimized, flags=["--float16", "--use_multi_head_attention"]),
}


def prepare(folder, name):
    """The path of one model, which is made if it is missing."""
    folder.mkdir(parents=True, exist_ok=True)
    target = folder / f"{name}.onnx"
    if target.exists():
        return target
    if name in SOURCES:
        SOURCES[name](target)
    else:
        source, _, form = name.rpartition("-")
        # An interrupt must not leave half a file, which would be kept.
        MAKERS[form](prepare(folder, source), draft := target.with_suffix(".draft.onnx"))
        draft.replace(target)
    return target


def main(arguments):
    parser = parser_for("prepare", __doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="name", help=", ".join(NAMES))
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.names if name not in NAMES]:
        parser.error(f"no model is called {unknown[0]}; there are {', '.join(NAMES)}")
    for name in options.names or NAMES:
        print(prepare(options.folder, name), flush=True)
