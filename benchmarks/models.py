"""Times whole models from NumPy to NumPy, beside ONNX Runtime and PyTorch.

    python -m benchmarks prepare FOLDER
    python -m benchmarks models FOLDER [--only TEXT ...] [--contestants NAME ...] [--json FILE]
    python -m benchmarks models MODEL.onnx [--size AXIS=N ...]

For each row, each contestant gets a new process with empty caches of shaders and templates. It
times the first result, the same size again, and each new size once. A second process, which finds
those caches filled, times the first result. That counts from the start of loading: after the
imports, and before the device is opened. Two further processes, the first with empty caches again,
time the first result with the imports. Only one process works at a time.

Outputs are checked at every size against ONNX Runtime's CPU provider, and the exit code is 1 if
ours fail or are wrong. PyTorch runs the same architectures with random weights, so is not checked.
"""

import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from benchmarks.command import parser_for, save
from benchmarks.harness import contestants, details, torch_models
from benchmarks.harness.contestants import REFERENCE, TOLERANCE
from benchmarks.harness.processes import (
    attempt,
    cold_starts,
    hold_cuda_context,
    new_process,
    started,
)
from benchmarks.inputs.workloads import HALF, STEADY, STOCK, Workload
from benchmarks.tables import report
from onnx_wgpu.bench.feeds import complete_feeds
from onnx_wgpu.cli.output import say
from onnx_wgpu.graph.signature import read_argument

CONTESTANTS = ["ours", "ort-webgpu", "ort-cpu", "torch"]
#: One rounding that goes the other way moves all that follows it, so narrow models get this.
LEAST_COSINE = 0.99


def figures(timing):
    row = {"first_s": timing.first_seconds, "ms": timing.milliseconds}
    if timing.unseen:
        row["unseen_ms"] = timing.unseen_mean
        row["unseen_worst_ms"] = timing.unseen_worst.milliseconds
        row["unseen_each_ms"] = {run.label: round(run.milliseconds, 3) for run in timing.unseen}
        row["traces"] = [f"{run.label}: {why}" for run in timing.unseen for why in run.traces]
    return row


def verdict(workload, timing, reference):
    gap = timing.difference(reference)
    if not workload.is_narrow or gap == np.inf:
        return {"difference": gap, "is_right": gap <= TOLERANCE}
    # Logits share a large offset, which alone would give a high cosine.
    got, want = (each.outputs[0].astype(np.float64) for each in (timing, reference))
    got, want = (x - x.mean(axis=-1, keepdims=True) for x in (got, want))
    cosine = float(np.vdot(got, want) / np.linalg.norm(got) / np.linalg.norm(want))
    return {"difference": gap, "cosine": cosine, "is_right": cosine >= LEAST_COSINE}


def measure_row(model, workload, options):
    names = [name for name in options.contestants if name != "torch"]
    firsts = list(dict.fromkeys([*names, *([REFERENCE] if options.check else [])]))
    seconds = names if options.second else []
    rows, timings = {name: {} for name in firsts}, {}
    with tempfile.TemporaryDirectory() as caches, ExitStack() as stack:
        processes, versions = started(stack, [*firsts, *seconds], Path(caches))
        for name, process, version in zip(firsts, processes, versions, strict=False):
            trial = name, model, workload, options.seconds, options.threads
            if measured := attempt(rows[name], process, contestants.first_process, *trial):
                timings[name], peak = measured
                rows[name] |= {**figures(timings[name]), "peak_host_bytes": peak}
                rows[name] |= {"version": version} if version else {}
            process.shutdown()  # A driver may write its cache only now.
        for name, process in zip(seconds, processes[len(firsts) :], strict=True):
            if name in timings:
                row, trial = rows[name], (name, model, workload, options.threads)
                row["second_first_s"] = attempt(row, process, contestants.second_process, *trial)
                if name == "ours":
                    row |= attempt(row, process, details.on_the_gpu, model, workload) or {}
            process.shutdown()
    for name in filter(timings.__contains__, names):
        starts = cold_starts(name, model, workload, options.threads, 1 + options.second)
        rows[name] |= zip(("cold_s", "second_cold_s"), starts, strict=False)
    if options.check and REFERENCE in timings:
        for name in timings.keys() - {REFERENCE}:
            rows[name] |= verdict(workload, timings[name], timings[REFERENCE])
    return rows


def chosen_workloads(options):
    """Pairs of a model's file and a workload."""
    if options.path.is_file():
        graph = onnx.load(options.path, load_external_data=False).graph
        weights = {tensor.name for tensor in graph.initializer}
        inputs = [read_argument(info) for info in graph.input if info.name not in weights]
        feeds = complete_feeds(inputs, {}, options.size)
        return [(options.path, Workload(options.path.stem, partial(dict, feeds), ()))]
    return [
        (options.path / f"{workload.model}.onnx", workload)
        for group, workloads in (("stock", STOCK), ("steady", STEADY), ("half", HALF))
        for workload in workloads
        if is_wanted(options, f"{group} {workload.name}")
    ]


def is_wanted(options, name):
    return options.path.is_dir() and (not options.only or any(t in name for t in options.only))


def measure(options, results):
    """Fills `results`, and pauses whenever there is more in it."""
    with new_process() as torch:
        for model, workload in chosen_workloads(options):
            rows = results["workloads"][workload.name] = measure_row(model, workload, options)
            if "torch" in options.contestants:
                row = rows["torch"] = {}
                row["ms"] = attempt(
                    row, torch, torch_models.model_milliseconds, workload, options.seconds
                )
            for name, row in rows.items():
                brief = {key: row[key] for key in ("first_s", "ms", "difference") if row.get(key)}
                told = ", ".join(f"{key} {value:.3g}" for key, value in brief.items())
                say(f"{workload.name}, {name}: {told} {row.get('error', '')}")
            yield
    for name, function, count in (
        ("generation", details.generation, options.tokens),
        ("memory", details.varying_shapes, options.runs),
    ):
        if "ours" in options.contestants and is_wanted(options, name):
            with new_process() as process:
                results[name] = attempt(results, process, function, options.path, count)
            yield


def read_options(arguments):
    parser = parser_for("models", __doc__)
    add = parser.add_argument
    add("path", type=Path, help="a folder filled by `prepare`, or any one model")
    add(
        "--only", nargs="+", help="parts of row names, or stock, steady, half, generation or memory"
    )
    add("--size", nargs="+", default=[], help="for one model's random inputs, as in `run`")
    add("--contestants", nargs="+", choices=CONTESTANTS, default=CONTESTANTS[:3])
    add("--no-check", dest="check", action="store_false", help="do not compare the outputs")
    add("--no-second", dest="second", action="store_false", help="start no second processes")
    add("--json", type=Path, help="written after each row")
    add("--seconds", type=float, default=0.3, help="of timing at the same size")
    add("--threads", type=int, default=4, help="ONNX Runtime's; with 0 it chooses")
    add("--tokens", type=int, default=200, help="to generate")
    add("--runs", type=int, default=1000, help="of varying shapes")
    options = parser.parse_args(arguments)
    if not options.path.exists():
        parser.error(f"{options.path} does not exist")
    return options


def main(arguments):
    options = read_options(arguments)
    results = {"threads": options.threads, "cuda_context": hold_cuda_context(), "workloads": {}}
    for _ in measure(options, results):
        save(results, options.json)
    say()
    report(results)
    ours = [results, *(rows.get("ours", {}) for rows in results["workloads"].values())]
    if "error" in results:
        say(results["error"])
    return int(any("error" in row or row.get("is_right") is False for row in ours))
