"""The numbers by which reductions are planned. Their defaults were fitted on the reference GPU."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from onnx_wgpu.core.hardware import Hardware
from onnx_wgpu.core.shapes import ceil_div, clamp
from onnx_wgpu.core.symbolic import smallest
from onnx_wgpu.core.tuning import tunable
from onnx_wgpu.kernels.reduce.reducer import Reducer
from onnx_wgpu.kernels.reduce.slices import Slices

#: Bounds the rounding error of a serial sum, and keeps within llvmpipe's limit on loops.
MAX_THREAD_QUADS = 1024


@dataclass(frozen=True)
class ReduceTunables:
    """What `onnx-wgpu tune` may change for a class of problems. It stores them by these names."""

    variant: str = tunable("auto", "short", "whole", "split", "periodic", "gathered")
    #: See `Access`.
    loads: str = tunable("auto", "quads", "strided")
    merging: str = tunable("subgroups", "barriers")
    workgroup_size: int = tunable(256, 64, 128, 512, 1024)
    #: Loads that a thread has in flight. 0 leaves it to the planner.
    unroll: int = tunable(0, 4, 8, 16)
    #: Quads for a thread when there are plenty. Fewer spend longer on merging.
    items: int = tunable(32, 8, 16, 64)
    #: Neighbouring bytes that a workgroup reads together.
    line_bytes: int = tunable(128, 64, 256, 512)
    #: Workgroups to aim for when splitting, on the reference. One wave of 256 beat 512 by 7%.
    split_groups: int = tunable(256, 64, 128, 512, 1024)


class Thresholds(NamedTuple):
    """What holds for every problem on an adapter."""

    #: Threads that keep the memory bus busy.
    busy_threads: int = 100_000
    #: Up to this size only the longest chain of instructions counts, so threads get little to do.
    tiny_bytes: int = 512 << 10
    #: Up to this size more threads, or one dispatch less, are worth more than tidy accesses.
    slight_bytes: int = 2 << 20
    #: Up to this size all loads are in flight at once, so short lines waste no bandwidth.
    small_bytes: int = 4 << 20
    #: Up to this size, merging moments takes a large part of their time.
    brief_bytes: int = 17 << 19
    #: Above this size, fixed costs matter less than the bytes that are in flight.
    large_bytes: int = 24 << 20

    #: Fewer threads than this on a row would each touch a line of their own: 8 quads fill one.
    row_threads: int = 8
    #: For whole slices, if the tunable's lines leave too few threads in a team.
    short_line_bytes: int = 64
    #: Once slices are split anyway, nothing speaks against reading long lines.
    long_line_bytes: int = 512
    #: Columns from so many rows on have eight loads in flight, and not four.
    deep_rows: int = 64
    #: Ragged columns of 16 bits get eight only beyond so many rows: more threads are worth more.
    brief_rows: int = 2048
    #: A tiny tensor's slices are split from this length on, and then have two loads in flight.
    tiny_split_quads: int = 4096

    #: What one round of a thread's loads takes, and what a workgroup can load in all.
    load_latency_us: float = 0.7
    workgroup_quads_per_us: int = 3_500
    #: What the merge of splits takes beyond a bare dispatch.
    merge_us: float = 0.4
    #: The mail saves 0.5 to 1.1 µs over that dispatch, and nothing beyond so many words for one
    #: workgroup to collect, or so many rounds for its threads.
    mailed_words: int = 2048
    mailed_rounds: int = 2
    #: Who waits for the splits looks for all of them at once, and so can take more.
    awaited_words: int = 8192
    awaited_rounds: int = 4
    #: Up to so many rounds, ragged slices are 5 to 15% quicker with a single, masked loop.
    brief_rounds: int = 2

    #: A thread's four aligned rows are read badly from this length on: 1.5 x the floor, not 1.1.
    long_block_row: int = 12
    #: Slices of up to so many elements are up to 3.7 x as quick with a thread each.
    gathered_size: int = 66
    #: Rows with ragged ends that are shorter than this waste too many lanes of their quads.
    ragged_row: int = 16
    #: Fewer rows than this leave a strided thread too little to load: 4 rows take 1.6 x as long.
    strided_rows: int = 8
    #: Aligned columns of a small tensor are up to 25% quicker strided, from so many rows on.
    strided_aligned_rows: int = 16
    #: So few narrow columns are all in one tile.
    few_columns: int = 256
    #: So many narrow columns fill the device in quads too.
    many_columns: int = 16_384
    #: A smaller block spends more on collecting its lanes than on folding them.
    periodic_block: int = 8192
    #: From so many rows on, it beats strided loads of 64 bits.
    periodic_rows: int = 1000


@cache
def thresholds(hardware: Hardware) -> Thresholds:
    """The reference's, with those that grow with the GPU scaled to this one."""
    reference = Thresholds()
    sizes = "tiny", "slight", "small", "brief", "large"
    growing = "busy_threads", *(f"{size}_bytes" for size in sizes)
    scaled = {name: hardware.scaled(getattr(reference, name)) for name in growing}
    return reference._replace(**scaled)


def affordable_states(slices: Slices, reducer: Reducer) -> int:
    """For each slice. Scratch gets 5% of the input plus 1 MiB."""
    return (slices.nbytes // 20 + (1 << 20)) // (slices.count * reducer.state_bytes)


def count_splits(slices: Slices, reducer: Reducer, wanted: int, rounds: int, unroll: int) -> int:
    """As near to `wanted` as the rounds of loads, and the memory for states, allow."""
    fewest = ceil_div(rounds * unroll, MAX_THREAD_QUADS)
    # One state is for the result of the merge.
    return clamp(wanted, fewest, smallest(rounds, affordable_states(slices, reducer) - 1))
