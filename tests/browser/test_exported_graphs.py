"""Random graphs, exported with ranges. RANDOM_GRAPHS=100 draws more."""

import os

import numpy as np
import onnx
import pytest
from export_samples import export
from graph.random_graphs import RandomGraph
from graph.random_results import check_results
from in_a_page import load, run

LENGTHS = [(4, 4), (6, 6), (3, 8), (2, 2), (1, 5), (9, 2)]


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_GRAPHS", "4"))))
def test_random_graphs_give_the_references_results(page, site, tmp_path, seed):
    graph = RandomGraph(2000 + seed, LENGTHS)
    onnx.save(graph.model(), path := tmp_path / "m.onnx")
    flags, names = [], {}
    for edge in graph.inputs:
        if edge.dtype.isbuiltin == 1:
            np.save(file := tmp_path / f"{edge.name}.npy", edge.arrays[0])
            flags += "--input", file
        for i, sizes in enumerate(zip(*(array.shape for array in edge.arrays), strict=True)):
            axis, low, high = f"{edge.name}.{i}", min(sizes), max(sizes)
            first = names.setdefault(sizes, axis)
            own = low if low == high else f"{low}..{high}" if first == axis else first
            flags += "--size", f"{axis}={own}"
    export(path, "-o", tmp_path / "out", *flags)
    load(page, site)
    for number in range(len(LENGTHS)):
        check_results(graph, number, run(page, graph.feeds(number)), "in a page")
