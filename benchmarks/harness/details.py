"""What the command `models` measures of ours alone."""

import gc
import time
from itertools import accumulate
from statistics import mean, median

import numpy as np

import onnx_wgpu as ow
from benchmarks.inputs import feeds
from onnx_wgpu.bench.models import LoadedModel
from onnx_wgpu.gpu.timer import Timer


def on_the_gpu(model, workload):
    """Its GPU time and memory at the first size."""
    gc.collect()
    device, inputs = ow.default_device(), workload.feeds()
    device.executor.release_idle()
    session = ow.InferenceSession(model)
    for _ in range(2):
        session.run(None, inputs)
    row = {"adapter": device.name, "bytes": device.executor.memory.allocated_bytes}
    loaded = LoadedModel(session, inputs, device)
    runs, timer = loaded.default.runs, Timer(device.executor)
    timer.calls, timer.passes = min(timer.calls, 3), min(timer.passes, 3)
    row["gpu_ms"] = timer.time(runs, cold=False).median / 1e3
    row["dispatches"] = loaded.dispatches
    row["shaders"] = len({dispatch.shader for plan, _ in runs for dispatch in plan.dispatches})
    row["weight_bytes"] = model.stat().st_size
    row["live_bytes"] = max(live_bytes(plan) for plan, _ in runs)
    return row


def live_bytes(plan):
    """The inputs and results, and the most scratch that holds data at one time."""
    first = len(plan.input_bytes) + len(plan.constants) + len(plan.result_bytes)
    changes, last_use = [0] * (len(plan.dispatches) + 1), {}
    for step, dispatch in enumerate(plan.dispatches):
        pairs = zip(dispatch.bindings, dispatch.shader.writable, strict=True)
        for number, is_written in {(binding.buffer, writes) for binding, writes in pairs}:
            if number >= first:
                since = step if is_written else last_use.get(number, step - 1) + 1
                changes[since] += plan.scratch_bytes[number - first]
                changes[step + 1] -= plan.scratch_bytes[number - first]
                last_use[number] = step
    return sum(plan.input_bytes) + sum(plan.result_bytes) + max(accumulate(changes))


def generation(folder, tokens):
    session = ow.InferenceSession(folder / "distilgpt2.onnx")
    ids = np.arange(1000, 1008)[None]
    cache = [np.zeros((1, 12, 0, 64), np.float32)] * len(feeds.GPT2_CACHE)
    times, half = [], tokens // 2
    for step in range(tokens):
        if step == half:
            halfway = session.stats()
        began = time.perf_counter()
        logits, *cache = session.run(None, feeds.distilgpt2_step(ids, cache), on_device=True)
        ids = ow.ops.arg_max(logits, axis=-1, keepdims=False).numpy()[:, -1:]
        times.append((time.perf_counter() - began) * 1e3)
    return {
        "tokens": tokens - half,
        "mean_ms": mean(times[half:]),
        "median_ms": median(times[half:]),
        "first_half_ms": mean(times[:half]),
        **{key: session.stats()[key] - halfway[key] for key in ("shaders", "traces")},
    }


def varying_shapes(folder, runs):
    memory = ow.default_device().executor.memory
    session = ow.InferenceSession(folder / "minilm.onnx")
    random, sizes = np.random.default_rng(0), []
    for _ in range(4):
        for batch, length in random.integers((1, 8), (5, 129), (max(runs // 4, 1), 2)).tolist():
            session.run(None, feeds.minilm(batch, length))
        sizes.append(memory.allocated_bytes)
    return {"runs": runs, "bytes": sizes, "traces": session.stats()["traces"]}
