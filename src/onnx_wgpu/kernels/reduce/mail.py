"""Lets the last workgroup of a tile merge its splits, which saves the second dispatch.

    mailbox   [a ticket counter for each tile][a slot for each word of each split's states]

Each workgroup posts its states and takes a ticket, and the last one collects. WGSL's atomics are
relaxed, so a ticket does not prove that the words before it have arrived. Therefore each word shows
by itself whether it has, and if one has not, the collector folds the splits again, to the same
bits. Nobody waits, and a word that comes late finds the collector's note and empties the slot.
"""

from onnx_wgpu.core.plan import MAILBOX
from onnx_wgpu.core.shapes import ceil_div
from onnx_wgpu.kernels.call import Context
from onnx_wgpu.kernels.reduce.policy import thresholds
from onnx_wgpu.kernels.reduce.reducer import Reducer
from onnx_wgpu.kernels.reduce.walk import Walk

#: What the words are XORed with: a NaN that no arithmetic gives.
DISGUISE = 0x7F9D_3A64
#: Workgroup memory for its two flags, as WebGPU counts it.
FLAG_BYTES = 32


def can_mail(context: Context, walk: Walk, reducer: Reducer) -> bool:
    """Whether the splits' states fit in the mailbox, and are few enough to be worth it."""
    capabilities, limits = context.capabilities, thresholds(context.hardware)
    words = walk.splits * walk.tile_teams * walk.team_slices * reducer.state_bytes // 4
    return (
        not capabilities.compiles_slowly  # The shader has the fold twice.
        and walk.shared_states * reducer.state_bytes + FLAG_BYTES <= capabilities.workgroup_bytes
        and words <= limits.mailed_words
        and walk.splits <= limits.mailed_rounds * walk.geometry.team_size
        and ceil_div(walk.teams, walk.tile_teams) * (1 + words) <= MAILBOX.size
    )
