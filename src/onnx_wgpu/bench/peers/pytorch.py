"""PyTorch, eager or compiled, timed inside a CUDA graph so that Python's overhead is left out."""

import time
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any

import numpy as np
import torch

from onnx_wgpu.bench.cases.case import Case
from onnx_wgpu.bench.peers.pytorch_ops import torch_type, translate
from onnx_wgpu.bench.preparation import Prepared
from onnx_wgpu.bench.results import PeerResult
from onnx_wgpu.core.dtypes import Array, as_dtype
from onnx_wgpu.core.shapes import ceil_div, clamp
from onnx_wgpu.gpu.timer import COLD_BYTES, MAX_SETS

CALLS, PASSES = 50, 5
WARM_UP_SECONDS = 0.02


class PyTorch:
    def __init__(self, *, compiled: bool) -> None:
        self.on_gpu = bool(torch.cuda.is_available())
        self.version = f"{torch.__version__} on {'CUDA' if self.on_gpu else 'the CPU'}"
        self._compiled = compiled
        torch.set_grad_enabled(False)
        # float32 means float32 for every contestant.
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True
        if compiled:
            from torch._inductor import config

            # Else it would keep launch settings picked while other compilers shared the GPU.
            config.autotune_local_cache = False

    def compile(self, case: Case) -> None:
        function, tensors = self._load(case, case.make_inputs())
        function(*tensors)

    def measure(self, prepared: Prepared) -> PeerResult:
        function, tensors = self._load(prepared.case, prepared.inputs)
        returned = function(*tensors)
        outputs = returned if isinstance(returned, tuple) else (returned,)
        problem = prepared.mismatch([_to_numpy(output) for output in outputs])
        if not self.on_gpu:
            wall = median(_wall_us(function, tensors) for _ in range(3))
            return PeerResult(status="ran on the CPU", message=problem, warm_us=wall)
        sets = int(clamp(ceil_div(COLD_BYTES, max(1, prepared.case.least_bytes)), 2, MAX_SETS))
        copies = [[x if x is None else x.clone() for x in tensors] for _ in range(sets)]
        return PeerResult(
            status="wrong" if problem else "ok",
            message=problem,
            cold_us=_graph_us(function, copies),
            warm_us=_graph_us(function, [tensors]),
        )

    def _load(
        self, case: Case, inputs: Sequence[Array | None]
    ) -> tuple[Callable[..., Any], list[Any]]:
        function = translate(case, inputs)
        if self._compiled:
            torch.compiler.reset()
            function = torch.compile(function, dynamic=False, fullgraph=True)
        device = "cuda" if self.on_gpu else "cpu"
        tensors = [None if x is None else _from_numpy(x).to(device) for x in inputs]
        if case.op in ("GatherElements", "ScatterElements") and tensors[1] is not None:
            tensors[1] = tensors[1].long()  # PyTorch's own index type, converted before the timing
        return function, tensors


def _from_numpy(array: Array) -> Any:
    """Through the bits, since PyTorch does not know NumPy's bfloat16 and float8."""
    bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
    return bits.view(torch_type(as_dtype(array.dtype)))


def _to_numpy(tensor: Any) -> Array:
    dtype = as_dtype(str(tensor.dtype).removeprefix("torch."))
    bits = tensor.cpu().contiguous().view(getattr(torch, f"int{dtype.bits}"))
    return np.asarray(bits.numpy()).view(dtype.numpy)


def _wall_us(function: Callable[..., Any], tensors: Sequence[Any]) -> float:
    began = time.perf_counter()
    function(*tensors)
    return (time.perf_counter() - began) * 1e6


def captured(work: Callable[[], object], warm_up: Callable[[], object]) -> tuple[Any, Any]:
    """A CUDA graph of the work, and what that returned."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):  # lazy set-up and autotuning cannot happen during a capture
        for _ in range(3):
            warm_up()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        return graph, work()


def _graph_us(function: Callable[..., Any], sets: Sequence[Sequence[Any]]) -> float:
    """Microseconds a call, rotating through the sets of inputs and as many sets of outputs."""
    calls = int(ceil_div(CALLS, len(sets))) * len(sets)
    outputs: list[Any] = [None] * len(sets)

    def rotate() -> None:
        for call in range(calls):
            slot = call % len(sets)
            outputs[slot] = None  # frees this set's output, so that the call below reuses it
            outputs[slot] = function(*sets[slot])

    graph, _ = captured(rotate, lambda: function(*sets[0]))

    def sample() -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        graph.replay()  # keeps the GPU busy while the timed replay is being launched
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e3 / calls

    until = time.perf_counter() + WARM_UP_SECONDS
    while time.perf_counter() < until:
        sample()
    return median(sample() for _ in range(PASSES))
