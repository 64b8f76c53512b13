"""Which slices are best staged, and how much of them a workgroup takes. See stages.py."""

from onnx_wgpu.core.shapes import ceil_div, ceil_pow2
from onnx_wgpu.core.symbolic import may_vary
from onnx_wgpu.kernels.call import Context
from onnx_wgpu.kernels.normalize import policy
from onnx_wgpu.kernels.normalize.stages import MOST_OFFSETS, Staged
from onnx_wgpu.kernels.reduce.geometry import SECTOR_BYTES
from onnx_wgpu.kernels.reduce.policy import thresholds
from onnx_wgpu.kernels.reduce.reducer import Reducer
from onnx_wgpu.kernels.reduce.slices import Slices


class Stager:
    def __init__(self, context: Context, slices: Slices, reducer: Reducer) -> None:
        self.slices, self.reducer, self.capabilities = slices, reducer, context.capabilities
        self.thresholds = thresholds(context.hardware)

    @property
    def is_suitable(self) -> bool:
        slices = self.slices
        if slices.block < policy.STAGED_BLOCK or slices.size >= policy.STAGED_SLICE:
            return False
        if not slices.columns:
            is_short = slices.is_narrow and slices.row_length < policy.STAGED_ROW
            is_ragged = not slices.is_aligned and slices.count > 1
            return is_ragged and (slices.rows.size == 1 or is_short)
        if slices.is_aligned and slices.dtype.nbytes(slices.innermost) >= SECTOR_BYTES:
            return False
        if slices.block <= policy.STAGED_COLUMN_BLOCK:
            is_shared = slices.is_narrow and not slices.is_aligned
            return slices.size <= policy.STAGED_COLUMN and (is_shared or not slices.short_block)
        has_sheets = len(slices.rows.axes) > 1 and slices.innermost <= policy.STAGED_COLUMNS
        return has_sheets and slices.is_narrow and not slices.is_aligned

    def stage(self) -> Staged | None:
        """The fewest pieces, and then the smallest workgroup, with which most threads have work."""
        slices = self.slices
        if slices.size > MOST_OFFSETS:
            return None
        team_size, held = self._teams()
        for outside in range(len(slices.rows.axes) + 1 if slices.rows.size > 1 else 1):
            is_costly = outside > 0 and slices.nbytes > self.thresholds.brief_bytes
            fewest = policy.STAGED_QUADS[is_costly and team_size == 1]
            # Room for a slice for each team, and some to spare unless its share is full.
            quads = max(held // 4 + (held != policy.STAGED_SHARE), fewest)
            for size in (64, 128, 256) if slices.rows.size == 1 else (128, 256, 64):
                staged = Staged(slices, size, team_size, held, quads, outside)
                if self._fits(staged) and 3 * staged.tile_elements >= 4 * quads * size:
                    return staged
        return None

    def _teams(self) -> tuple[int, int]:
        """A team's threads, and the elements for each. Merging costs as much as a dozen more."""
        slices = self.slices
        share = policy.STAGED_SHARE
        alone = policy.STAGED_ALONE[1 if slices.rows.size > 1 else 0]
        alone = share if self.capabilities.compiles_slowly else alone
        team_size = 1 if slices.size <= alone else ceil_pow2(ceil_div(slices.size, share))
        if may_vary(slices.size):
            counts = share // 2, share, *policy.STAGED_ALONE
            return team_size, next(n for n in counts if slices.size <= n * team_size)
        # With an odd count, the threads of a team meet different banks.
        return team_size, int(ceil_div(slices.size, team_size)) | (team_size > 1)

    def _fits(self, staged: Staged) -> bool:
        nbytes = staged.stage_bytes + staged.workgroup_size * self.reducer.state_bytes
        has_room = nbytes <= self.capabilities.workgroup_bytes
        return has_room and staged.pieces.size <= policy.STAGED_PIECES
