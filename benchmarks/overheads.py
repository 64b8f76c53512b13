"""Measures what a call costs the host, and how many shaders varying shapes compile."""

import time
from statistics import median

import numpy as np

import onnx_wgpu as ow
from benchmarks.command import parser_for

CALLS = 2000


def host_microseconds(call, device):
    """Per call, submits included. The wait for the last result is not."""
    samples = []
    for _ in range(5):
        device.synchronize()
        began = time.perf_counter()
        for _ in range(CALLS):
            call()
        samples.append((time.perf_counter() - began) / CALLS * 1e6)
    return median(samples)


def shaders_for_row_lengths(lengths):
    device = ow.Device()
    for length in lengths:
        ow.ops.reduce_l2(ow.asarray(np.ones((64, length), np.float32), device=device), [1])
    device.synchronize()
    return device.executor.pipelines.compiled


def main(arguments):
    parser_for("overheads", __doc__).parse_args(arguments)
    device = ow.default_device()
    x = ow.asarray(np.random.default_rng(0).standard_normal((256, 256), np.float32))
    scale = ow.asarray(0.02)
    calls = {
        "reduce_l2": lambda: ow.ops.reduce_l2(x, axes=[1], keepdims=False),
        "arg_min": lambda: ow.ops.arg_min(x, axis=1),
        "mean_variance_normalization": lambda: ow.ops.mean_variance_normalization(x, axes=[1]),
        "quantize_linear": lambda: ow.ops.quantize_linear(x, scale),
        "tile": lambda: ow.ops.tile(x, [2, 1]),
    }
    print(device.name)
    for name, call in calls.items():
        print(f"{name}: {host_microseconds(call, device):.1f} us of host time per call")
    for lengths in (range(1, 513), range(1, 512 * 97, 97)):
        count = shaders_for_row_lengths(lengths)
        print(f"ReduceL2 on 512 row lengths from 1 to {lengths[-1]}: {count} shaders")
