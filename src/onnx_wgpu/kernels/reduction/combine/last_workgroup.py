"""The splits of a tile combine within one dispatch: the last to take a ticket merges them all.

    mailbox   [a ticket counter for each tile][a slot for each word of each split's states]

No workgroup waits for another. But WGSL's atomics are relaxed, so a ticket does not show that the
others' states have arrived. Therefore each word shows that by itself, and if one is missing, the
last workgroup folds the splits again, to the same bits. A word that comes after its slot was read
finds a note there, and empties the slot again.
"""

from onnx_wgpu.core.plan import MAILBOX
from onnx_wgpu.kernels.reduction.combine.workgroup import Geometry
from onnx_wgpu.kernels.reduction.problem import Problem

#: What the words are XORed with: a NaN that no arithmetic gives.
DISGUISE = 0x7F9D_3A64
#: Workgroup memory for its two flags, as WebGPU counts it.
FLAG_BYTES = 32
#: Splits that a thread of the last workgroup reads in turn. More than two gain 12% at best.
MAX_ROUNDS = 4


def fits(problem: Problem, geometry: Geometry, splits: int) -> bool:
    capabilities, state_bytes = problem.capabilities, problem.reducer.state_bytes
    tile_bytes = 4 + splits * geometry.tile_teams * geometry.width * state_bytes
    return (
        not capabilities.compiles_slowly  # The shader has the fold twice.
        and geometry.workgroup_size * geometry.width * state_bytes + FLAG_BYTES
        <= capabilities.workgroup_bytes
        and splits <= MAX_ROUNDS * geometry.team_size
        and geometry.tiles * tile_bytes <= min(MAILBOX.nbytes, capabilities.window_bytes)
    )
