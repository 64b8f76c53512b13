"""Teams that keep their quads in registers to normalize them: in the one pass, or in the second."""

from collections.abc import Iterator

from onnx_wgpu.core.shapes import ceil_div, ceil_pow2
from onnx_wgpu.core.symbolic import may_vary
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.operands import Sink
from onnx_wgpu.kernels.reduction.combine.workgroup import SUBGROUP_SIZE
from onnx_wgpu.kernels.reduction.costs import Work
from onnx_wgpu.kernels.reduction.mappings.mapping import Options, workgroup_sizes
from onnx_wgpu.kernels.reduction.mappings.teams import Teams
from onnx_wgpu.kernels.reduction.problem import LINE_BYTES, Problem
from onnx_wgpu.kernels.reduction.schedule import Schedule

#: The quads that a thread may keep. Each count is a shader. Those above 8 gain up to 46%.
ITEMS = 1, 2, 3, 4, 5, 6, 8, 10, 12, 16
#: Where a shader should serve many lengths.
COARSE_ITEMS = 5, 10, 16
#: For a compiler that is slow, unless the slices are rows of whole quads.
SLOW_ITEMS = 5
#: In a second pass, each thread merges up to this many splits by itself, which spares a barrier.
FEW_SPLITS = 4


class KeepingTeams(Teams):
    stores = True

    @classmethod
    def schedules(cls, problem: Problem) -> Iterator[Schedule]:
        counts = COARSE_ITEMS if problem.size_varies else ITEMS
        for schedule, quads in cls.arrangements(problem):
            items = next((n for n in counts if n >= quads), 0)
            if items and schedule.loads == "quads":
                yield schedule._replace(items=items, keep="registers")

    @classmethod
    def second_pass(cls, problem: Problem, first: Schedule) -> "KeepingTeams":
        """With as many quads for a thread as leave two workgroups to a multiprocessor."""
        any_size = cls(problem.rounded(), Schedule("teams", 0, loads=first.loads))
        size = workgroup_sizes(problem, any_size.width * problem.reducer.state_bytes, most=256)[-1]
        threads = problem.capabilities.hardware.threads(2 * size)
        most = 4 if problem.is_fused or problem.capabilities.compiles_slowly else 8
        items = min(ceil_pow2(ceil_div(any_size.teams * any_size.quads, threads)), most)
        side = any_size.side_by_side(4 * LINE_BYTES)
        team = min(ceil_pow2(ceil_div(any_size.quads, items)), size // min(side, SUBGROUP_SIZE))
        own = first._replace(workgroup_size=size, items=items, team_size=team)
        return cls(problem, own._replace(across=min(side, size // team)))

    @property
    def spans(self) -> int:
        """The workgroups that share a slice, as only those of a second pass do."""
        if self.schedule.keep != "reread":
            return 1
        return ceil_div(self.quads, self.schedule.team_size * self.schedule.items)

    @property
    def fits(self) -> bool:
        schedule, slices = self.schedule, self.slices
        if schedule.keep == "reread":
            return schedule.splits <= max(schedule.team_size, FEW_SPLITS)
        is_plain = slices.is_aligned and not slices.columns
        is_slow = self.problem.capabilities.compiles_slowly and not is_plain
        if is_slow and schedule.items > SLOW_ITEMS:
            return False
        return self.quads <= schedule.team_size * schedule.items

    @property
    def work(self) -> Work:
        slices, schedule = self.slices, self.schedule
        work = self.reading(self.geometry.tiles * self.spans, 1)
        shares_words = slices.is_narrow and self.access != "aligned" and slices.count > 1
        edges = 2 * slices.row_count / (schedule.team_size * self.spans)
        atomics = 4 * schedule.items if slices.columns or self.access == "strided" else edges
        work = work._replace(nbytes=2 * slices.nbytes, stores=True, atomics=atomics * shares_words)
        if schedule.keep == "registers":
            return work
        if schedule.splits <= FEW_SPLITS:
            work = work._replace(merges=(schedule.splits - 1) * self.width, barriers=0)
        return work._replace(folds=False, reread_bytes=slices.nbytes)

    @property
    def sure_items(self) -> int:
        """How many of a thread's quads need no mask, at nearly every size that keeps as many."""
        slices, team_size = self.slices, self.schedule.team_size
        has_ragged_rows = slices.has_rows and self.access != "aligned" and self.width == 1
        if has_ragged_rows or self.schedule.keep == "reread" or may_vary(slices.size):
            return 0
        sure = max(n for n in (0, *ITEMS) if n < self.schedule.items)
        if self.access == "aligned" or slices.columns:
            return sure if sure * team_size <= self.quads else 0
        return sure - 1 if sure > 1 and (sure - 1) * team_size + 3 <= self.quads else 0

    def write(self, kernel: Kernel, y: Sink) -> Options:
        """Give `teams_stores.wgsl.jinja` its sink, and return its options."""
        slices = self.slices
        whole_quads = (self.access == "aligned" or slices.count == 1) and y.dtype.bits >= 8
        kernel.write("y", y, whole_quads=whole_quads, exact=False)
        kernel.parameters(spans=self.spans)
        is_packed_row = self.access == "packed" and not slices.columns
        return {
            "whole_quads": whole_quads,
            "has_edges": is_packed_row and y.dtype.bits == 16 and not whole_quads,
            "sure": self.sure_items,
            "has_few_splits": self.schedule.splits <= FEW_SPLITS,
        }
