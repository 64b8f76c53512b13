"""Lets the splits of a tile hand over their states within one dispatch.

    mailbox   [a ticket counter for each tile][a slot for each word of each split's states]

Each workgroup posts its states. For a reduction one of them *collects*: the last to take a ticket,
or, where workgroups are known to run side by side, simply the last split. For a normalization all
of them *meet*, and read one another's states while their elements stay in registers or caches. If
those are too many, they *relay* them: each merges a few slices, and all read only the results.

WGSL's atomics are relaxed, and promise nothing of when another workgroup runs. Therefore each word
shows by itself whether it has arrived, and a reader looks for it only so many times. If one is
still missing, it folds the splits again, to the same bits. A word that comes after its slot was
emptied finds a note there, and empties the slot again.
"""

from onnx_wgpu.core.shapes import ceil_div, ceil_pow2, round_up
from onnx_wgpu.kernels.call import Context
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.reduce.geometry import Geometry
from onnx_wgpu.kernels.reduce.policy import thresholds
from onnx_wgpu.kernels.reduce.reducer import Reducer
from onnx_wgpu.kernels.reduce.slices import Slices
from onnx_wgpu.kernels.reduce.walk import Options, Walk

#: What the words are XORed with: a NaN that no arithmetic gives.
DISGUISE = 0x7F9D_3A64
#: Workgroup memory for its two flags, as WebGPU counts it.
FLAG_BYTES = 32
#: The leaves of the tree in `relay.wgsl.jinja`.
MOST_RELAYS = 128


def can_mail(context: Context, walk: Walk, reducer: Reducer) -> bool:
    """Whether the splits' states fit in the mailbox, and are few enough to be worth it."""
    capabilities, limits = context.capabilities, thresholds(context.hardware)
    words = walk.splits * walk.tile_teams * walk.team_slices * reducer.state_bytes // 4
    # With many states, a very large tensor is up to 35% slower than with a second dispatch.
    waits = can_wait(context, walk.slices) and walk.slices.nbytes <= 2 * limits.large_bytes
    rounds = limits.awaited_rounds if waits else limits.mailed_rounds
    return (
        not capabilities.compiles_slowly  # The shader has the fold twice.
        and walk.shared_states * reducer.state_bytes + FLAG_BYTES <= capabilities.workgroup_bytes
        and words <= (limits.awaited_words if waits else limits.mailed_words)
        and walk.splits <= rounds * walk.geometry.team_size
        and 4 * walk.tiles * (1 + words) <= context.mailbox.nbytes
    )


def can_wait(context: Context, slices: Slices) -> bool:
    """Whether the other splits will post within a collector's tries, which saves it the ticket."""
    is_brief = slices.nbytes <= 4 * thresholds(context.hardware).large_bytes
    return context.capabilities.concurrent_workgroups > 0 and is_brief


def can_meet(
    context: Context, reducer: Reducer, tiles: int, splits: int, geometry: Geometry, slices: int
) -> bool:
    """Whether the splits of each tile, which has so many slices, can wait for one another."""
    return (
        splits <= context.capabilities.concurrent_workgroups
        and splits <= thresholds(context.hardware).awaited_rounds * geometry.team_size
        and tiles * (4 + splits * slices * reducer.state_bytes) <= context.mailbox.nbytes
    )


def can_relay(context: Context, walk: Walk, reducer: Reducer) -> bool:
    """Whether a thread of each split can fetch one state of the slices that it merges."""
    states = (walk.splits + 1) * walk.tile_teams
    return (
        walk.splits <= min(context.capabilities.concurrent_workgroups, MOST_RELAYS)
        and round_up(walk.tile_teams, walk.splits) <= walk.geometry.workgroup_size
        and walk.tiles * (4 + states * reducer.state_bytes) <= context.mailbox.nbytes
    )


def connect_mail(kernel: Kernel, context: Context, walk: Walk) -> Options:
    """Give `mail.wgsl.jinja` its parameters, and return its options."""
    options = connect_meeting(kernel, context, walk.splits, walk.geometry)
    waits = can_wait(context, walk.slices)
    return options | {"waits": waits, "rounds": options["rounds"] if waits else 1}


def connect_relay(kernel: Kernel, context: Context, walk: Walk) -> Options:
    """Give `relay.wgsl.jinja` its parameters, and return its options."""
    kernel.bind("mailbox", context.mailbox, "atomic<u32>", 4, writable=True)
    kernel.parameters(posts=walk.splits + 1, relayed=ceil_div(walk.tile_teams, walk.splits))
    return {"disguise": DISGUISE}


def connect_meeting(kernel: Kernel, context: Context, splits: int, geometry: Geometry) -> Options:
    """Give `meeting.wgsl.jinja` its parameters, and return its options."""
    kernel.bind("mailbox", context.mailbox, "atomic<u32>", 4, writable=True)
    kernel.parameters(splits=splits, posts=splits)
    return {"disguise": DISGUISE, "rounds": ceil_pow2(ceil_div(splits, geometry.team_size))}
