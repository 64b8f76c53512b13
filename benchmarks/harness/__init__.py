"""Runs each contestant in a process of its own. The timing itself is `onnx_wgpu.bench`'s."""
