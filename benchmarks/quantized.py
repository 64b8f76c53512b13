"""Times a ResNet-50 of 8 bits in both forms that ONNX Runtime's static quantizer writes.

    python -m benchmarks quantized [--batches 1 8] [--contestants ours ort-webgpu]

Its weights are seeded noise. Both forms have uint8 activations, and int8 weights with a scale for
each filter. A time is the median from NumPy to NumPy, and the forms take turns in three rounds.
ONNX Runtime leaves to its CPU provider the nodes that its WebGPU provider lacks.

Outputs are checked against ONNX Runtime's CPU provider on the QDQ form, with its optimizer off:
its integer kernels saturate on CPUs without VNNI. The exit code is 1 if ours are wrong.
"""

import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import onnx
import onnxruntime
from onnxruntime.quantization import QuantFormat, QuantType

import onnx_wgpu as ow
from benchmarks.command import parser_for, save
from benchmarks.harness.contestants import loader
from benchmarks.harness.processes import attempt, hold_cuda_context, new_process
from benchmarks.zoo.quantized import quantize, resnet
from onnx_wgpu.bench.models import LoadedModel, difference
from onnx_wgpu.bench.timing import median_milliseconds
from onnx_wgpu.cli.output import say

CONTESTANTS = ["ours", "ort-webgpu"]
FORMS = {"qdq": QuantFormat.QDQ, "operators": QuantFormat.QOperator}
#: As a share of the largest output, which is some 128 steps. A tie that rounds the other way in one
#: layer moves others in the next.
TOLERANCE = 0.04
ROUNDS = 3


def measure(contestant, models, feeds, wanted, seconds):
    """A row for each form."""
    sessions = {form: loader(contestant, model, 0)() for form, model in models.items()}
    calls = {form: partial(session.run, None, feeds) for form, session in sessions.items()}
    rows = {form: {"difference": difference(call()[0], wanted)} for form, call in calls.items()}
    rounds = [
        {form: median_milliseconds(call, seconds / ROUNDS) for form, call in calls.items()}
        for _ in range(ROUNDS)
    ]
    for form, row in rows.items():
        row |= {
            "ms": median(each[form] for each in rounds),
            "is_right": row["difference"] <= TOLERANCE,
        }
        if contestant == "ours":
            row["dispatches"] = LoadedModel(sessions[form], feeds, ow.default_device()).dispatches
    return rows


def written(folder, feeds):
    onnx.save(resnet(), source := folder / "float.onnx")
    models = {form: folder / f"{form}.onnx" for form in FORMS}
    for form, model in models.items():
        options = {"activation_type": QuantType.QUInt8, "per_channel": True}
        quantize(source, model, [feeds], quant_format=FORMS[form], **options)
    return models


def report(label, rows):
    for form in filter(rows.get, FORMS):
        row = rows[form]
        more = f", {row['dispatches']} dispatches" if "dispatches" in row else ""
        say(
            f"{label}, {form}: {row['ms']:.2f} ms{more}, differs by {row['difference']:.1e}"
            + ", WRONG" * (not row["is_right"])
        )
    say(
        f"{label}: "
        + (
            rows.get("error")
            or f"operators over qdq, {rows['operators']['ms'] / rows['qdq']['ms']:.2f}"
        )
    )


def main(arguments):
    parser = parser_for("quantized", __doc__)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--size", type=int, default=224, help="of the images' sides")
    parser.add_argument("--contestants", nargs="+", choices=CONTESTANTS, default=CONTESTANTS)
    parser.add_argument("--seconds", type=float, default=0.6, help="of timing, for each form")
    parser.add_argument("--json", type=Path, help="written as the results come")
    options, results, is_right = parser.parse_args(arguments), {}, True
    images = np.random.default_rng(0).standard_normal(
        (max(options.batches), 3, options.size, options.size), np.float32
    )
    plain = onnxruntime.SessionOptions()
    plain.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    hold_cuda_context()
    with tempfile.TemporaryDirectory() as folder:
        models = written(Path(folder), {"images": images[:1]})
        (wanted,) = onnxruntime.InferenceSession(
            models["qdq"], plain, ["CPUExecutionProvider"]
        ).run(None, {"images": images})
        for who in options.contestants:
            with new_process() as process:
                for batch in options.batches:
                    rows = results[label := f"{who}, batch {batch}"] = {}
                    job = who, models, {"images": images[:batch]}, wanted[:batch], options.seconds
                    rows |= attempt(rows, process, measure, *job) or {}
                    is_right &= who != "ours" or all(
                        rows.get(form, {}).get("is_right") for form in FORMS
                    )
                    report(label, rows)
                    save(results, options.json)
    return int(not is_right)
