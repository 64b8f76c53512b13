"""Times each model on both engines, and MiniLM's optimized forms beside its plain ones.

    python -m benchmarks engines FOLDER [--only TEXT ...] [--json FILE]

These differences are smaller than a host's drift. So the sessions to be compared take short turns
in one process, and each figure is the median of its turns, from NumPy to NumPy.
"""

from functools import partial
from pathlib import Path
from statistics import median

import onnx_wgpu as ow
from benchmarks.command import parser_for, save
from benchmarks.harness.processes import hold_cuda_context
from benchmarks.inputs.workloads import STEADY, STOCK
from onnx_wgpu.bench.timing import median_milliseconds
from onnx_wgpu.cli.output import figure, table

ENGINES = ("wgpu", "dawn")
FORMS = {"minilm": ("minilm-optimized", "minilm-float16", "minilm-optimized16")}
TURNS = 9


def in_turns(calls, seconds):
    for call in calls.values():
        median_milliseconds(call, seconds)  # The first calls trace and compile.
    turns = [[median_milliseconds(call, seconds) for call in calls.values()] for _ in range(TURNS)]
    return dict(zip(calls, map(median, zip(*turns, strict=True)), strict=True))


def measure(workload, devices, options):
    """Milliseconds on each engine, for the model and for each of its forms."""
    models, feeds = (workload.model, *FORMS.get(workload.model, ())), workload.feeds()
    calls = {}
    for model in models if workload in STEADY else models[:1]:
        for engine, device in devices.items():
            session = ow.InferenceSession(options.folder / f"{model}.onnx", device=device)
            calls[workload._replace(model=model).name, engine] = partial(session.run, None, feeds)
    rows = {}
    for (name, engine), milliseconds in in_turns(calls, options.seconds).items():
        rows.setdefault(name, {})[engine] = milliseconds
    return rows


def main(arguments):
    parser = parser_for("engines", __doc__)
    parser.add_argument("folder", type=Path, help="filled by `prepare`")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of row names")
    parser.add_argument("--seconds", type=float, default=0.04, help="of one turn")
    parser.add_argument("--json", type=Path, help="written after each row")
    options = parser.parse_args(arguments)
    hold_cuda_context()
    devices, rows = {engine: ow.Device(engine=engine) for engine in ENGINES}, {}
    for workload in (*STEADY, *STOCK):
        if any(text in workload.name for text in options.only):
            rows |= measure(workload, devices, options)
            save(rows, options.json)
    lines = [
        [name, *(figure(row[engine], 2) for engine in ENGINES), f"{row['dawn'] / row['wgpu']:.2f}"]
        for name, row in rows.items()
    ]
    table(["ms", *ENGINES, "dawn / wgpu"], lines)
