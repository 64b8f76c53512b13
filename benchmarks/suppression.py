"""Times NonMaxSuppression on 8,400 boxes in 80 classes, scored as a trained detector scores them.

    python -m benchmarks suppression [--json FILE]

Each time is the median of a whole `run`, until the result is in NumPy. The exit code is 1 if the
boxes differ from those of ONNX Runtime's CPU provider.
"""

from functools import partial
from pathlib import Path

import numpy as np
import onnx

import onnx_wgpu as ow
from benchmarks.command import parser_for, save
from benchmarks.harness.processes import hold_cuda_context
from onnx_wgpu.bench.peers.ort_model import open_session
from onnx_wgpu.bench.timing import median_milliseconds
from onnx_wgpu.cli.output import figure, table

BOXES, CLASSES, OBJECTS, SIDE = 8400, 80, 30, 640
#: Thresholds of overlap and of score: to show the detections, and to measure a detector.
SETTINGS = {"showing": (0.45, 0.25), "evaluating": (0.7, 0.001)}
MODEL = """<ir_version: 10, opset_import: ["": 18]>
    g (float[1, N, 4] boxes, float[1, C, N] scores) => (int64[K, 3] kept)
    <int64[1] most = {{300}}, float[1] overlap = {{{}}}, float[1] least = {{{}}}> {{
        kept = NonMaxSuppression<center_point_box = 1>(boxes, scores, most, overlap, least) }}"""


def detections():
    """Ten boxes crowd around each object and score well in its class. All else is near zero."""
    random = np.random.default_rng(0)
    boxes = random.uniform([0, 0, 16, 16], [SIDE, SIDE, 200, 200], (BOXES, 4))
    scores = 1 / (1 + np.exp(-random.normal(-12, 2, (CLASSES, BOXES))))
    for crowd in random.choice(BOXES, (OBJECTS, 10), replace=False):
        box = boxes[crowd[0]]
        boxes[crowd] = box + random.normal(0, 0.04, (10, 4)) * np.tile(box[2:], 2)
        scores[random.zipf(1.5) % CLASSES, crowd] = random.uniform(0.1, 0.95, 10)
    return {"boxes": np.float32(boxes[None]), "scores": np.float32(scores[None])}


def measure(overlap, least, seconds):
    model = onnx.parser.parse_model(MODEL.format(overlap, least)).SerializeToString()
    ours, theirs, feeds = ow.InferenceSession(model), open_session("ort-cpu", model), detections()
    calls = {
        "ours_from_gpu_ms": partial(ours.run, None, {k: ow.asarray(v) for k, v in feeds.items()}),
        "ours_from_numpy_ms": partial(ours.run, None, feeds),
        "ort_cpu_ms": partial(theirs.run, None, feeds),
    }
    *got, want = (call()[0] for call in calls.values())
    return {
        "candidates": int((feeds["scores"] > least).sum()),
        "kept": len(want),
        **{name: median_milliseconds(call, seconds) for name, call in calls.items()},
        "is_right": all(np.array_equal(each, want) for each in got),
    }


def main(arguments):
    parser = parser_for("suppression", __doc__)
    parser.add_argument("--seconds", type=float, default=0.3, help="of timing for each figure")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args(arguments)
    hold_cuda_context()
    rows = {name: measure(*setting, options.seconds) for name, setting in SETTINGS.items()}
    save(rows, options.json)
    lines = [
        [key, *(figure(row[key], 3) if "_ms" in key else str(row[key]) for row in rows.values())]
        for key in rows["showing"]
    ]
    table(["", *rows], lines)
    return int(not all(row["is_right"] for row in rows.values()))
