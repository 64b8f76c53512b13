"""What the processes of `models.py` run."""

import gc
import time
from functools import lru_cache
from itertools import accumulate
from statistics import mean, median
from typing import NamedTuple

import numpy as np

import onnx_wgpu as ow
from onnx_wgpu.bench.models import LoadedModel, median_milliseconds
from onnx_wgpu.bench.peers.ort_model import open_session
from onnx_wgpu.gpu.timer import Timer

CACHE = [f"past.{layer}.{part}" for layer in range(6) for part in ("key", "value")]


class Workload(NamedTuple):
    model: str
    batch: int
    #: Tokens in a sentence, or in the cache.
    length: int = 0

    @property
    def name(self):
        return f"{self.model} {self.batch}" + (f"x{self.length}" if self.length else "")

    def feeds(self):
        random, batch, length = np.random.default_rng(0), self.batch, self.length
        if self.model.startswith("resnet50"):
            return {"pixel_values": random.standard_normal((batch, 3, 224, 224), np.float32)}
        if self.model.startswith("minilm"):
            ids = random.integers(1000, 20000, (batch, length))
            return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        cache = [random.standard_normal((batch, 12, length, 64), np.float32) for _ in CACHE]
        return decoder_feeds(random.integers(1000, 20000, (batch, 1)), cache)


def decoder_feeds(ids, cache):
    (batch, count), past = ids.shape, cache[0].shape[2]
    return {
        "input_ids": ids,
        "attention_mask": np.ones((batch, past + count), np.int64),
        "position_ids": np.tile(np.arange(past, past + count), (batch, 1)),
        **dict(zip(CACHE, cache, strict=True)),
    }


def start(contestant, peers):
    """Imports what the contestant needs, before any timing, and returns its version."""
    if contestant == "ours":
        return ow.InferenceSession and ow.default_device().name
    try:
        if contestant.startswith("ort"):
            import onnxruntime

            return onnxruntime.__version__
        import torch

        if "torch" in peers:
            from transformers import BertModel, ResNetForImageClassification  # noqa: F401
        if not torch.cuda.is_available():
            return f"{torch.__version__} without CUDA"
        torch.zeros(1, device="cuda")
        return f"{torch.__version__}, holding a CUDA context"
    except ImportError as error:
        return str(error)


def emptied_device():
    gc.collect()
    ow.default_device().executor.release_idle()
    return ow.default_device()


def ours(folder, workload, seconds):
    device, feeds = emptied_device(), workload.feeds()
    executor = device.executor
    compiled, began = executor.pipelines.compiled, time.perf_counter()
    session = ow.InferenceSession(folder / f"{workload.model}.onnx")
    session.run(None, feeds)
    row = {"first_s": time.perf_counter() - began}
    row["shaders"] = executor.pipelines.compiled - compiled
    row["ms"] = median_milliseconds(lambda: session.run(None, feeds), seconds)
    row["bytes"] = executor.memory.allocated_bytes
    loaded = LoadedModel(session, feeds, device)
    runs, timer = loaded.default.runs, Timer(executor)
    timer.calls, timer.passes = min(timer.calls, 3), min(timer.passes, 3)
    row["gpu_ms"] = timer.time(runs, cold=False).median / 1e3
    row["dispatches"] = loaded.dispatches
    row["weight_bytes"] = (folder / f"{workload.model}.onnx").stat().st_size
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
    pipelines = emptied_device().executor.pipelines
    session = ow.InferenceSession(folder / "distilgpt2.onnx")
    ids, cache = np.arange(1000, 1008)[None], [np.zeros((1, 12, 0, 64), np.float32)] * len(CACHE)
    function, _ = session._bind(None, decoder_feeds(ids, cache))
    times, half = [], tokens // 2
    for step in range(tokens):
        if step == half:
            compiled, traces = pipelines.compiled, function.traces
        began = time.perf_counter()
        logits, *cache = session.run(None, decoder_feeds(ids, cache), on_device=True)
        ids = ow.ops.arg_max(logits, axis=-1, keepdims=False).numpy()[:, -1:]
        times.append((time.perf_counter() - began) * 1e3)
    return {
        "tokens": tokens - half,
        "mean_ms": mean(times[half:]),
        "median_ms": median(times[half:]),
        "first_half_ms": mean(times[:half]),
        "shaders": pipelines.compiled - compiled,
        "traces": function.traces - traces,
    }


def varying_shapes(folder, runs):
    memory = emptied_device().executor.memory
    session = ow.InferenceSession(folder / "minilm.onnx")
    random, sizes = np.random.default_rng(0), []
    for _ in range(4):
        for batch, length in random.integers((1, 8), (5, 129), (max(runs // 4, 1), 2)).tolist():
            feeds = Workload("minilm", batch, length).feeds()
            session.run(None, feeds)
        sizes.append(memory.allocated_bytes)
    return {"runs": runs, "bytes": sizes, "traces": session._bind(None, feeds)[0].traces}


_ort_session = lru_cache(maxsize=1)(open_session)


def onnx_runtime(peer, folder, workload, seconds):
    session, feeds = _ort_session(peer, folder / f"{workload.model}.onnx"), workload.feeds()
    session.run(None, feeds)
    return median_milliseconds(lambda: session.run(None, feeds), seconds)


@lru_cache(maxsize=1)
def _torch_model(name):
    """The same architecture, with random weights."""
    import torch
    import transformers

    with torch.device("cuda"):
        if name == "resnet50":
            config = transformers.ResNetConfig(num_labels=1000)
            return transformers.ResNetForImageClassification(config).eval()
        config = transformers.BertConfig(
            hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
        )
        return transformers.BertModel(config, add_pooling_layer=False).eval()


def pytorch(peer, folder, workload, seconds):
    """Eager, on CUDA, in float32 with TF32 off."""
    import torch

    if workload.model not in ("minilm", "resnet50") or not torch.cuda.is_available():
        return None
    torch.backends.cudnn.allow_tf32 = False
    model, feeds = _torch_model(workload.model), workload.feeds()

    def call():
        tensors = {name: torch.from_numpy(array).cuda() for name, array in feeds.items()}
        return model(**tensors)[0].cpu().numpy()

    with torch.inference_mode():
        call()
        return median_milliseconds(call, seconds)
