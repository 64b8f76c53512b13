"""WebGPU's flags, and wgpu's error. Importing wgpu for them would cost a start on Dawn 20 ms."""

from typing import Any


class BufferUsage:
    MAP_READ, MAP_WRITE, COPY_SRC, COPY_DST = 0x1, 0x2, 0x4, 0x8
    UNIFORM, STORAGE, QUERY_RESOLVE = 0x40, 0x80, 0x200


class ShaderStage:
    COMPUTE = 0x4


def __getattr__(name: str) -> Any:
    """Python evaluates `except webgpu.GPUError` only once something has been raised."""
    if name != "GPUError":
        raise AttributeError(name)
    from wgpu import GPUError

    globals()[name] = GPUError
    return GPUError
