"""Times whole models from NumPy to NumPy, beside ONNX Runtime and PyTorch.

    python benchmarks/prepare_models.py FOLDER
    python benchmarks/models.py FOLDER [--only TEXT ...] [--no-peers] [--json FILE]

Each contestant has a process of its own, and they take turns. Where PyTorch has CUDA, an idle
context is held throughout, since the driver otherwise slows the GPU under a light Vulkan load.
"""

import argparse
import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import contestants
from contestants import Workload

from onnx_wgpu.cli.output import figure, say, table

WORKLOADS = [
    Workload("minilm", 1, 128),
    Workload("minilm", 32, 128),
    Workload("minilm-int8", 1, 128),
    Workload("minilm-int8", 32, 128),
    Workload("resnet50", 1),
    Workload("resnet50", 16),
    Workload("resnet50-qdq", 1),
    Workload("distilgpt2", 1, 32),
]
PEERS = ["ort-webgpu", "ort-cpu", "torch"]


def attempt(process, function, *arguments):
    try:
        return process.submit(function, *arguments).result()
    except (Exception, SystemExit) as error:
        say(f"{function.__name__} failed: {type(error).__name__}: {str(error)[:300]}")
        return None


def measure(options):
    def wanted(name):
        return not options.only or any(text in name for text in options.only)

    peers = [] if options.no_peers else PEERS
    spawn = multiprocessing.get_context("spawn")
    names = dict.fromkeys(["ours", "torch", *peers])
    processes = {name: ProcessPoolExecutor(1, spawn) for name in names}
    started = {name: processes[name].submit(contestants.start, name, peers) for name in names}
    results = {"versions": {name: future.result() for name, future in started.items()}}
    say(", ".join(f"{name}: {version}" for name, version in results["versions"].items()))

    folder, ours, results["workloads"] = options.folder, processes["ours"], {}
    for workload in filter(lambda workload: wanted(workload.name), WORKLOADS):
        row = results["workloads"][workload.name] = {}
        row["ours"] = attempt(ours, contestants.ours, folder, workload, options.seconds)
        for peer in peers:
            timed = contestants.pytorch if peer == "torch" else contestants.onnx_runtime
            row[peer] = attempt(processes[peer], timed, peer, folder, workload, options.seconds)
    if wanted("generation"):
        results["generation"] = attempt(ours, contestants.generation, folder, options.tokens)
    if wanted("memory"):
        results["memory"] = attempt(ours, contestants.varying_shapes, folder, options.runs)
    for process in processes.values():
        process.shutdown()
    return results


def report(results):
    times, details = [], []
    for name, row in results["workloads"].items():
        if not (ours := row["ours"]):
            continue
        cells = [
            f"{figure(ms, 2)} ({ms / ours['ms']:.1f}x)" if ms else "" for ms in map(row.get, PEERS)
        ]
        times.append([name, figure(ours["ms"], 2), *cells])
        details.append([name, *(figure(ours[key], 2) for key in ("gpu_ms", "first_s"))])
        details[-1] += [str(ours["dispatches"]), str(ours["shaders"])]
        details[-1] += [figure(ours[key] / 1e6) for key in ("bytes", "weight_bytes", "live_bytes")]
    table(["ms (times ours)", "ours", *PEERS], times)
    say()
    headings = ["GPU ms", "first s", "dispatches", "compiled", "GPU MB", "weights", "live"]
    table(["", *headings], details)
    say()
    if made := results.get("generation"):
        say(
            f"generation: the last {made['tokens']} tokens took {made['mean_ms']:.2f} ms each "
            f"(median {made['median_ms']:.2f}), with {made['shaders']} shaders compiled and "
            f"{made['traces']} traces; the first half took {made['first_half_ms']:.2f} ms each"
        )
    if memory := results.get("memory"):
        sizes = ", ".join(figure(size / 1e6) for size in memory["bytes"])
        say(
            f"memory: {sizes} MB after each quarter of {memory['runs']} runs of varying shapes, "
            f"with {memory['traces']} traces"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="as filled by prepare_models.py")
    parser.add_argument("--only", nargs="+", help="parts of row names, 'generation' or 'memory'")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--json", type=Path)
    parser.add_argument("--seconds", type=float, default=0.5, help="of timing for each figure")
    parser.add_argument("--tokens", type=int, default=200, help="to generate")
    parser.add_argument("--runs", type=int, default=1000, help="of varying shapes")
    options = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    results = measure(options)
    report(results)
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
