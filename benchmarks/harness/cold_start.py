"""A program that runs a model once, and prints the seconds from its imports to the result.

NumPy and the feeds are there beforehand, and nothing else is.
"""

import sys
import time
from importlib import import_module

import numpy as np


def seconds(contestant, model, threads, feeds):
    began = time.perf_counter()
    if contestant == "ours":
        session = import_module("onnx_wgpu").InferenceSession(model)
    else:
        import_module("onnxruntime")
        paused = time.perf_counter()
        import_module("onnx_wgpu.bench.peers.ort")  # Our code that opens it does not count.
        peers = import_module("onnx_wgpu.bench.peers.ort_model")
        began += time.perf_counter() - paused
        session = peers.open_session(contestant, model, threads)
    session.run(None, feeds)
    return time.perf_counter() - began


if __name__ == "__main__":
    contestant, model, threads, feeds = sys.argv[1:]
    with np.load(feeds) as arrays:
        print(seconds(contestant, model, int(threads), dict(arrays)))
