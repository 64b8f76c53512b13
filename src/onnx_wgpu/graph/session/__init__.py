"""ONNX Runtime's interface: the session, its options, I/O binding and the patch."""

from onnx_wgpu.graph.session.inference import (
    InferenceSession,
    graph_of,
    refuse_sequences,
    runner_for,
    trace_reasons,
)

__all__ = ["InferenceSession", "graph_of", "refuse_sequences", "runner_for", "trace_reasons"]
