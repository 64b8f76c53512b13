"""Fills a folder with the models that the benchmarks and the model tests use.

    python benchmarks/prepare_models.py FOLDER [minilm] [resnet50] [distilgpt2]

Each comes in float32 and in narrower forms, made with ONNX Runtime's tools. Files that are there
already are kept. MiniLM is only downloaded; the other two are exported, which needs PyTorch.
"""

import os
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

EXPORTER = Path(__file__).parents[1] / "examples" / "export_models.py"
FORMS = {
    "minilm": ["float16", "int8", "4bit"],
    "resnet50": ["float16", "qdq"],
    "distilgpt2": ["float16", "int8", "4bit"],
}


def download(name, target):
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx"), target)


def make_float32(target):
    if target.stem == "minilm":
        return download("model", target)
    export = "export_resnet" if target.stem == "resnet50" else "export_gpt2"
    runpy.run_path(str(EXPORTER))[export](target.parent)


def make_float16(source, target):
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(convert_float_to_float16(onnx.load(source), keep_io_types=True))
    model.topological_sort()
    onnx.save(model.model, target)


def make_int8(source, target):
    from onnxruntime.quantization import quantize_dynamic

    if source.stem == "minilm":
        return download("model_quantized", target)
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


def images(count, seed=0):
    """Smooth colour patterns with some noise, in the range of normalized photographs."""
    random = np.random.default_rng(seed)
    y, x = np.mgrid[:224, :224] / 224
    down, across, phase = random.uniform(-20, 20, (3, count, 3, 1, 1))
    waves = np.sin(down * y + across * x + phase)
    return (waves + random.normal(0, 0.2, waves.shape)).astype(np.float32)


def make_qdq(source, target):
    from onnxruntime.quantization import CalibrationDataReader, quantize_static

    class Reader(CalibrationDataReader):
        feeds = iter({"pixel_values": image[None]} for image in images(4))

        def get_next(self):
            return next(self.feeds, None)

    quantize_static(source, target, Reader(), per_channel=True)


MAKERS = {"float16": make_float16, "int8": make_int8, "4bit": make_4bit, "qdq": make_qdq}


def prepare(folder, name, form=None):
    """The path of one model, which is made if it is missing."""
    folder.mkdir(parents=True, exist_ok=True)
    source = folder / f"{name}.onnx"
    if not source.exists():
        make_float32(source)
    target = folder / f"{name}-{form}.onnx" if form else source
    if not target.exists():
        MAKERS[form](source, target)
    return target


if __name__ == "__main__":
    for model in sys.argv[2:] or FORMS:
        for narrower in FORMS[model]:
            print(prepare(Path(sys.argv[1]), model, narrower))
