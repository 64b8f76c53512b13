"""How much of a flat output each thread of a copying kernel takes."""

from dataclasses import dataclass

from onnx_wgpu.core.shapes import ceil_div, clamp
from onnx_wgpu.core.tuning import size_class, tunable
from onnx_wgpu.kernels.call import Context

#: Below this many threads for a multiprocessor, more threads beat more work for each.
BUSY_THREADS = 512
#: More quads than this for a thread make the unrolled shader slow to compile.
MAX_ITEMS = 4


@dataclass(frozen=True)
class CopyTunables:
    workgroup_size: int = tunable(256, 64, 128)
    #: Bytes that a thread has in flight.
    thread_bytes: int = tunable(32, 16, 64)


def most_held(size: int, busy_threads: int, most: int) -> int:
    """Items for each thread, out of `size`. More threads come first, until there are enough."""
    held = most
    while held > 1 and size < held * busy_threads:
        held //= 2
    return held


def share_quads(context: Context, variant: str, quads: int, bits: int) -> tuple[int, int, int]:
    """The workgroups, their size, and the quads for each thread."""
    tunables = context.tuning.choose(f"{variant}/{bits}/{size_class(quads)}", CopyTunables())
    most = clamp(tunables.thread_bytes * 2 // bits, 1, MAX_ITEMS)
    items = most_held(quads, context.hardware.threads(BUSY_THREADS), most)
    return ceil_div(quads, tunables.workgroup_size * items), tunables.workgroup_size, items
