"""Prints the results of `models`."""

import json
from pathlib import Path
from statistics import geometric_mean

from benchmarks.command import parser_for
from onnx_wgpu.cli.output import figure, say, table

#: Each table's key in the results, its title, and what its figures are divided by.
MEASURES = [
    ("first_s", "first result, s", 1),
    ("second_first_s", "in a second process, s", 1),
    ("cold_s", "first result with imports, s", 1),
    ("second_cold_s", "with imports, in a second process, s", 1),
    ("ms", "same size, ms", 1),
    ("unseen_ms", "new sizes, mean ms", 1),
    ("unseen_worst_ms", "new sizes, worst ms", 1),
    ("peak_host_bytes", "peak host memory, GB", 1e9),
]


def _measure(workloads, key, title, unit):
    """In brackets, each peer's figure as a multiple of ours."""
    names = list(dict.fromkeys(n for row in workloads.values() for n in row if row[n].get(key)))
    lines, ratios = [], {name: [] for name in names}
    for workload, row in workloads.items():
        ours, cells = row.get("ours", {}).get(key), []
        for name in names:
            value = row.get(name, {}).get(key)
            cells.append(figure(value and value / unit, 2))
            if value and ours and name != "ours":
                ratios[name].append(value / ours)
                cells[-1] += f" ({value / ours:.2f}x)"
            if value and row[name].get("is_right") is False:
                cells[-1] += " wrong"
        if any(cells):
            lines.append([workload, *cells])
    if any(ratios.values()):
        means = [f"{geometric_mean(each):.2f}x" if each else "" for each in ratios.values()]
        lines.append(["geometric mean", *means])
    if lines:
        table([title, *names], lines)
        say()


def _details(workloads):
    lines = []
    for name, row in workloads.items():
        if "gpu_ms" in (ours := row.get("ours", {})):
            counts = ours["dispatches"], ours["shaders"], len(ours.get("traces", ()))
            sizes = [figure(ours[key] / 1e6) for key in ("bytes", "weight_bytes", "live_bytes")]
            lines.append([name, figure(ours["gpu_ms"], 2), *map(str, counts), *sizes])
    if lines:
        headings = ["GPU ms", "dispatches", "shaders", "new traces", "GPU MB", "weights", "live"]
        table(["ours", *headings], lines)
        say()


def report(results):
    for measure in MEASURES:
        _measure(results["workloads"], *measure)
    _details(results["workloads"])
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


def main(arguments):
    parser = parser_for("tables", __doc__)
    parser.add_argument("files", nargs="+", type=Path, help="written by `models --json`")
    for file in parser.parse_args(arguments).files:
        report(json.loads(file.read_text()))
