"""Times users' own code: compiled functions and the tutorial's kernels beside the floor, each
checked against NumPy first; and what a repeated call costs the host."""

import json
import sys
import tempfile
from importlib import import_module

import numpy as np

import onnx_wgpu as ow
from benchmarks.command import parser_for
from benchmarks.overheads import host_microseconds
from onnx_wgpu.bench.cases.reader import Reading
from onnx_wgpu.bench.runner import Options, Runner
from scripts import follow_tutorial

WIDTH = 4096


def arithmetic(x, functions):
    y = abs(x * 1.5 + 0.25)
    return (functions.sqrt(y * y + 1) - x) * 0.5 * x + 2


def transcendental(x, functions):
    y = abs(x * 1.5 + 0.25)
    return functions.tanh(functions.sqrt(y * y + 1) - x) / 3 + 2


def periodic(x, functions):
    y = x + functions.sin(x * 1.5) ** 2 / 1.5
    return functions.exp(-abs(y)) * x + 2


def declared(steps):
    """Ten elementwise steps."""
    name = f"benchmarks.{steps.__name__}"
    operator = ow.operator(name, reference=lambda x: steps(x.astype(np.float64), np))
    return name, operator(lambda x: steps(x, ow.ops))


def report(runner, label, op, rows, **case):
    tensor = {"dtype": "float32", "shape": [rows, WIDTH]}
    case |= {"name": label, "inputs": {"x": tensor}, "outputs": {"y": tensor}}
    (reading := Reading()).add_document({"op": op, "cases": [case]}, "benchmark")
    (result,) = runner.run(reading.cases)
    if result.status != "ok":
        sys.exit(f"{label}: {result.status}: {result.message}")
    print(
        f"{label}: {result.cold_us:.1f} us cold in {result.dispatches} dispatch, "
        f"{result.cold_us / result.floor_us:.2f} x the floor of {result.floor_us:.1f} us",
        flush=True,
    )


def main(arguments):
    parser = parser_for("compiled", __doc__)
    parser.add_argument("--mebibytes", type=int, default=64, help="of the input, and of the output")
    rows = parser.parse_args(arguments).mebibytes * (1 << 20) // (4 * WIDTH)
    device = ow.default_device()
    print(f"{device.name}, on {device.engine}", flush=True)
    functions = dict(map(declared, (arithmetic, transcendental, periodic)))
    x, ten_steps = ow.asarray(np.ones((16, 16), np.float32)), functions["benchmarks.arithmetic"]
    scaled = ow.compile(lambda x, *, by: x * by)
    copy = ow.kernel("fn run(i: u32) { y_store(i, x_at(i + p.by)); }", ["x"], ["y"])
    calls = {
        "a compiled function": lambda: ten_steps(x),
        "one with a keyword": lambda: scaled(x, by=2.0),
        "a kernel": lambda: copy(x, outputs=[(x.shape, x.dtype)], threads=x.size, params={"by": 1}),
        "x + x": lambda: x + x,
        "x * 2": lambda: x * 2,
        "ow.ops.add(x, x)": lambda: ow.ops.add(x, x),
    }
    for name, call in calls.items():
        print(f"{name}: {host_microseconds(call, device):.1f} us of host time per call", flush=True)

    runner = Runner(device, Options(use_store=False))
    for name in functions:
        report(runner, f"ten steps, {name.partition('.')[2]}", name, rows)
    with tempfile.TemporaryDirectory() as folder:
        follow_tutorial.write_files(folder)
        sys.path.append(folder)
        import_module("naive")
        report(runner, "the tutorial's first kernel", "my.lab.RowNorm", rows)
        import_module("row_norm")
        for size in json.loads(follow_tutorial.FILES["cases.json"])["tunableSpace"][
            "WORKGROUP_SIZE"
        ]:
            label, forced = f"its faster one, in workgroups of {size}", {"WORKGROUP_SIZE": size}
            report(runner, label, "my.lab.RowNorm", rows, tunables=forced)
