"""Times popular architectures from NumPy to NumPy, beside PyTorch and ONNX Runtime WebGPU.

    python -m benchmarks architectures FOLDER [--set nine|further] [--only TEXT ...]

Models that FOLDER lacks are first exported, with random weights: see `zoo/architectures.py`.
PyTorch runs in a CUDA graph, without TF32, and ONNX Runtime with graph capture. Contestants load
and compile side by side, each in a process of its own, and are then timed one at a time.
The nine are 17 models, counting both types, and `--jobs 17` takes them all at once.

Outputs are checked against PyTorch's, and the exit code is 1 if ours fail or are wrong.
"""

from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import onnx_wgpu as ow
from benchmarks.command import parser_for, save
from benchmarks.harness import torch_models
from benchmarks.harness.contestants import TOLERANCE
from benchmarks.harness.processes import attempt, hold_cuda_context, new_process, note_failure
from benchmarks.zoo.architectures import ARCHITECTURES, SETS, built, export
from onnx_wgpu.bench.models import LoadedModel, difference
from onnx_wgpu.bench.timing import median_milliseconds
from onnx_wgpu.cli.output import say

CONTESTANTS = ["ours", "torch", "ort-webgpu"]
#: The greatest difference, as a share of the output's largest value.
TOLERANCES = {"float32": TOLERANCE, "float16": 3e-2}
#: What a contestant's process has loaded.
_loaded = {}


def load(contestant, name, dtype, model):
    """Gives the difference of its output from the one that was stored with the model."""
    architecture = ARCHITECTURES[name]
    feeds, wanted = architecture.feeds(dtype), np.load(model.with_suffix(".npy"))
    if contestant == "ours":
        session = ow.InferenceSession(model)
        _loaded.update(session=session, feeds=feeds, call=lambda: session.run(None, feeds)[0])
    elif contestant == "torch":
        device = torch_models.best_device(benchmark=True)
        _loaded["call"] = torch_models.in_a_graph(built(architecture, dtype, device), feeds, device)
    else:
        from benchmarks.harness.ort_capture import captured

        batch = next(iter(architecture.shapes.values()))[0]
        _loaded["call"] = captured(model, feeds, wanted, {"batch": batch})
    return max(difference(_loaded["call"](), wanted) for _ in range(3))


def timed(seconds):
    return median_milliseconds(_loaded["call"], seconds)


def details(profiles):
    """Of ours: its dispatches and its scratch, and perhaps where its time goes."""
    loaded = LoadedModel(_loaded["session"], _loaded["feeds"], ow.default_device())
    scratch = max(sum(plan.scratch_bytes) for plan, _ in loaded.default.runs)
    row = {"dispatches": loaded.dispatches, "scratch_bytes": scratch}
    if profiles:
        row["profile"] = [(x.node, x.variant, round(x.microseconds, 1)) for x in loaded.profile()]
    return row


def side_by_side(stack, jobs):
    """Starts each (row, function, arguments...) in a new process. Gives those and the results."""
    processes = [stack.enter_context(new_process()) for _ in jobs]
    # PyTorch takes seconds to exit, so they end side by side too.
    stack.callback(lambda: [process.shutdown(wait=False) for process in processes])
    futures = [process.submit(*job) for process, (_, *job) in zip(processes, jobs, strict=True)]
    for future, (row, function, *_) in zip(futures, jobs, strict=True):
        if error := future.exception():
            note_failure(row, function, error)
    return processes, [None if future.exception() else future.result() for future in futures]


def measure(problems, options):
    """The rows of each (name, dtype), by contestant."""
    rows = {f"{name}-{dtype}": {x: {} for x in options.contestants} for name, dtype in problems}
    exports, loads = [], []
    for (name, dtype), (label, own) in zip(problems, rows.items(), strict=True):
        given = name, dtype, options.folder / f"{label}.onnx"
        if not given[2].exists():
            exports.append((own[options.contestants[0]], export, *given))
        loads += [(row, load, who, *given) for who, row in own.items()]
    with ExitStack() as stack:
        side_by_side(stack, exports)
    loads = [job for job in loads if job[-1].exists()]
    with ExitStack() as stack:
        for process, gap, job in zip(*side_by_side(stack, loads), loads, strict=True):
            row, _, who, _, dtype, _ = job
            if gap is not None:
                row |= {"difference": gap, "is_right": gap <= TOLERANCES[dtype]}
                row["ms"] = attempt(row, process, timed, options.seconds)
            if gap is not None and who == "ours":
                row |= attempt(row, process, details, options.profile) or {}
    return rows


def report(label, rows):
    for who, row in rows.items():
        parts = [f"{row['ms']:.2f} ms, differs by {row['difference']:.1e}"] if row.get("ms") else []
        parts += ["WRONG"] * (row.get("is_right") is False)
        if "dispatches" in row:
            parts += f"{row['dispatches']} dispatches", f"{row['scratch_bytes'] / 1e6:.0f} MB"
        say(f"{label}, {who}: {', '.join(parts)} {row.get('error', '')}")
        spent = Counter()
        for _, variant, microseconds in row.get("profile", ()):
            spent[variant] += microseconds / 1e3
        if spent:
            say("    " + ", ".join(f"{variant} {ms:.2f}" for variant, ms in spent.most_common(8)))


def report_ratios(results):
    for dtype in TOLERANCES:
        for peer in CONTESTANTS[1:]:
            ratios = [
                rows["ours"]["ms"] / rows[peer]["ms"]
                for label, rows in results.items()
                if label.endswith(dtype) and all(rows.get(x, {}).get("ms") for x in ("ours", peer))
            ]
            if ratios:
                mean, worst = geometric_mean(ratios), max(ratios)
                say(f"{dtype}, ours over {peer}: {mean:.2f} of {len(ratios)}, at most {worst:.2f}")


def read_options(arguments):
    parser = parser_for("architectures", __doc__)
    add = parser.add_argument
    add("folder", type=Path, help="for the models, which take 6 GB")
    add("--set", choices=SETS, default="nine", help="the further ones are of other kinds")
    add("--only", nargs="+", default=[""], help="parts of names, such as vae or float16")
    add("--contestants", nargs="+", choices=CONTESTANTS, default=CONTESTANTS)
    add("--jobs", type=int, default=1, help="models that are exported and loaded at once")
    add("--seconds", type=float, default=0.3, help="of timing")
    add("--profile", action="store_true", help="time each of our dispatches too")
    add("--json", type=Path, help="written as the results come")
    return parser.parse_args(arguments)


def main(arguments):
    options, results = read_options(arguments), {}
    options.folder.mkdir(parents=True, exist_ok=True)
    problems = [
        (name, dtype)
        for name, architecture in SETS[options.set].items()
        for dtype in architecture.dtypes
        if any(text in f"{name}-{dtype}" for text in options.only)
    ]
    hold_cuda_context()
    for first in range(0, len(problems), options.jobs):
        for label, rows in measure(problems[first : first + options.jobs], options).items():
            results[label] = rows
            report(label, rows)
        save(results, options.json)
    report_ratios(results)
    return int(not all(rows["ours"].get("is_right") for rows in results.values() if "ours" in rows))
