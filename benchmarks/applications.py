"""Times the sessions of real applications, beside ONNX Runtime.

    python -m benchmarks applications record RECORDINGS --models FOLDER
    python -m benchmarks applications replay RECORDINGS --models FOLDER [--json FILE]

`record` runs rapidocr on 11 pages and Piper on 21 sentences, on ONNX Runtime's CPU provider, and
stores what they feed their sessions. It needs both, as `make test-light-clients` installs them in
build/clients. `replay` needs neither, and nothing in it follows from a model's answers.

Each contestant gets a new process with empty caches, and does each page or sentence once. The
first counts from the start of loading; the mean and the worst are of the rest. Outputs are checked
against the CPU provider's, Piper's in further calls without noise. The exit code is 1 if ours fail
or are wrong.
"""

import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import mean

import numpy as np

from benchmarks.command import parser_for, save
from benchmarks.harness import contestants
from benchmarks.harness.contestants import REFERENCE, TOLERANCE
from benchmarks.harness.processes import attempt, hold_cuda_context, started
from benchmarks.inputs import recordings
from benchmarks.zoo.prepare import prepare
from onnx_wgpu.bench.timing import Sample
from onnx_wgpu.cli.output import figure, say, table
from onnx_wgpu.graph.session import trace_reasons

CONTESTANTS = ["ours", "ort-webgpu", "ort-cpu"]


def without_noise(feeds):
    """Piper's scales are of the noise in the sound, of lengths, and of the noise in lengths."""
    return feeds | {"scales": feeds["scales"] * np.float32([0, 1, 0])}


#: For each model that draws random numbers, what makes its feeds give one answer.
STEADIED = {"piper-shipped": without_noise}


def excerpt(output):
    """A sample alone could miss every peak of a distribution over thousands of characters."""
    shape, values = Sample.of(output)
    return Sample(shape, np.append(values, output.max(axis=-1)))


def replay(contestant, path, models, count, threads):
    """A row of results, and excerpts of the outputs that can be compared."""
    recording = recordings.load(path, count and count + 1)
    names = dict.fromkeys(model for job in recording for model, _ in job)
    began = time.perf_counter()
    sessions = {n: contestants.loader(contestant, models / f"{n}.onnx", threads)() for n in names}
    loading = time.perf_counter() - began
    spent, excerpts, elements = [], [], 0
    for job in recording:
        spent.append(dict.fromkeys(names, 0.0))
        for model, feeds in job:
            began = time.perf_counter()
            outputs = sessions[model].run(None, feeds)
            spent[-1][model] += (time.perf_counter() - began) * 1e3
            elements += sum(output.size for output in outputs)
            if model not in STEADIED:
                excerpts += map(excerpt, outputs)
    first, *rest = (sum(job.values()) for job in spent)
    row = {"first_s": loading + first / 1e3, "mean_ms": mean(rest), "worst_ms": max(rest)}
    row["each_ms"], row["output_elements"] = [round(ms, 3) for ms in rest], elements
    row["models_ms"] = {name: mean(job[name] for job in spent[1:]) for name in names}
    if contestant == "ours":
        row["stats"] = {name: session.stats() for name, session in sessions.items()}
        row["traces"] = {name: trace_reasons(session) for name, session in sessions.items()}
    for model, feeds in (call for job in recording[1::7] for call in job if call[0] in STEADIED):
        excerpts += map(excerpt, sessions[model].run(None, STEADIED[model](feeds)))
    return row, excerpts


def verdict(excerpts, reference):
    gap = max(got.difference(want) for got, want in zip(excerpts, reference, strict=True))
    return {"difference": gap, "is_right": gap <= TOLERANCE}


def compete(options, work, *trial, imports=(), progress=lambda rows: None):
    """Each contestant's row. `work(contestant, *trial)` gives it, and excerpts to check."""
    names = list(dict.fromkeys([*options.contestants, *([REFERENCE] if options.check else [])]))
    rows, excerpts = {name: {} for name in names}, {}
    with tempfile.TemporaryDirectory() as caches, ExitStack() as stack:
        processes = started(stack, names, Path(caches), imports)
        for name, process, version in zip(names, *processes, strict=True):
            if measured := attempt(rows[name], process, work, name, *trial):
                rows[name], excerpts[name] = measured
                rows[name] |= {"version": version} if version else {}
            progress(rows)
            process.shutdown()
    if options.check and REFERENCE in excerpts:
        for name in excerpts.keys() - {REFERENCE}:
            rows[name] |= verdict(excerpts[name], excerpts[REFERENCE])
    return rows


def gap_of(row):
    gap = f"{row['difference']:.1e}" if "difference" in row else ""
    return gap + (" wrong" if row.get("is_right") is False else "")


def are_ours_wrong(rows, options):
    row = rows.get("ours")
    return row is not None and ("error" in row or (options.check and not row.get("is_right")))


def report(application, rows):
    lines, ours = [], rows.get("ours", {}).get("mean_ms")
    for name, row in rows.items():
        if "error" in row:
            say(f"{application}, {name}: {row['error']}")
            continue
        times = [figure(row[key], 2) for key in ("first_s", "mean_ms", "worst_ms")]
        lines.append([name, *times, f"{row['mean_ms'] / ours:.2f}x" if ours else "", gap_of(row)])
    table([application, "first, s", "mean ms", "worst ms", "mean / ours", "difference"], lines)
    say()


def replay_all(options):
    results = {"threads": options.threads, "cuda_context": hold_cuda_context(), "applications": {}}
    for application in options.only:
        path = options.folder / f"{application}.npz"
        trial = path, options.models, options.count, options.threads
        rows = results["applications"][application] = compete(options, replay, *trial)
        report(application, rows)
        save(results, options.json)
    return int(any(are_ours_wrong(rows, options) for rows in results["applications"].values()))


def record_all(options):
    options.folder.mkdir(parents=True, exist_ok=True)
    for application in options.only:
        path = options.folder / f"{application}.npz"
        do, jobs = recordings.APPLICATIONS[application](partial(prepare, options.models))
        recordings.save(recordings.record(do, jobs), path)
        say(f"{path}: {path.stat().st_size / 1e6:.2f} MB")
    return 0


def main(arguments):
    parser = parser_for("applications", __doc__)
    add, applications = parser.add_argument, list(recordings.APPLICATIONS)
    add("step", choices=["record", "replay"])
    add("folder", type=Path, help="of recordings")
    add("--models", type=Path, required=True, help="a folder as `prepare` fills it")
    add("--only", nargs="+", choices=applications, default=applications)
    add("--contestants", nargs="+", choices=CONTESTANTS, default=CONTESTANTS)
    add("--no-check", dest="check", action="store_false", help="do not compare the outputs")
    add("--count", type=int, help="pages or sentences to replay after the first; by default all")
    add("--threads", type=int, default=4, help="ONNX Runtime's; with 0 it chooses")
    add("--json", type=Path, help="written after each application")
    options = parser.parse_args(arguments)
    if options.count is not None and options.count < 1:
        parser.error("--count must be at least 1")
    return (record_all if options.step == "record" else replay_all)(options)
