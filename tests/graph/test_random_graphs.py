"""Random graphs give the reference's results, fused or not. RANDOM_GRAPHS=500 draws more."""

import os

import pytest
from guarded import guarded
from random_graphs import RandomGraph
from random_results import check_results

import onnx_wgpu as ow

DEVICES = ("device", "baseline_device", "cramped_device")


def check_graph(graph, device, fuse):
    session = ow.InferenceSession(graph.model(), device=device, fuse=fuse)
    for run in range(len(graph.lengths)):
        feeds = graph.feeds(run)
        with guarded(device):
            results = session.run(None, feeds)
        check_results(graph, run, results, f"{fuse=}")


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_GRAPHS", "18"))))
def test_random_graphs(request, seed):
    graph, device = RandomGraph(seed), request.getfixturevalue(DEVICES[seed % len(DEVICES)])
    for fuse in (True, False):
        check_graph(graph, device, fuse)


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_GRAPHS", "12"))))
def test_random_graphs_with_two_varying_axes(device, seed):
    check_graph(
        RandomGraph(1000 + seed, [(4, 4), (6, 6), (3, 8), (2, 2), (1, 5), (9, 2)]), device, True
    )
