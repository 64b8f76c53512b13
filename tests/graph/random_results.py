import numpy as np
import onnx


def check_results(graph, run, results, how):
    """That a random graph gave the results of its reference, in one of its runs."""
    text = onnx.printer.to_text(graph.model().graph)[-1500:]
    for got, edge in zip(results, graph.outputs, strict=True):
        want = edge.arrays[run]
        shapes = {name: array.shape for name, array in graph.feeds(run).items()}
        where = f"{edge.name}, {how}, {shapes}\n{text}"
        assert (got.shape, got.dtype) == (want.shape, want.dtype), where
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, 0, edge.error, err_msg=where)
        else:
            assert got.tolist() == want.tolist(), where
