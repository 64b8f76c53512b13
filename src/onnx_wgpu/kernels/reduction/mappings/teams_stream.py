"""Teams that stream their slices, and so can split them over workgroups.

whole                      split

[a a a a a a a a]          [a a a a] [a a a a] [a a a a]
[b b b b b b b b]          [b b b b] [b b b b] [b b b b]
"""

from collections.abc import Iterator

from onnx_wgpu.core.shapes import ceil_div, clamp
from onnx_wgpu.core.symbolic import may_vary
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.reduction.combine import last_workgroup
from onnx_wgpu.kernels.reduction.costs import Work
from onnx_wgpu.kernels.reduction.mappings.mapping import Options
from onnx_wgpu.kernels.reduction.mappings.teams import Teams
from onnx_wgpu.kernels.reduction.problem import Problem
from onnx_wgpu.kernels.reduction.schedule import Schedule

#: Bounds the rounding error of a serial sum, and keeps within llvmpipe's limit on loops.
MAX_THREAD_QUADS = 1024
#: Quads in flight. Other counts, and larger workgroups, gained under 1% on the fitted shapes.
ITEMS = {"quads": (4, 8), "strided": (2, 4)}
#: Splits aim for this many workgroups to a multiprocessor. The ends gain up to 2.2 and 1.13 times.
WAVES = 0.5, 1, 2, 4, 8


class StreamingTeams(Teams):
    stores = False

    @classmethod
    def schedules(cls, problem: Problem) -> Iterator[Schedule]:
        multiprocessors = problem.capabilities.hardware.multiprocessors
        for schedule, quads in cls.arrangements(problem):
            whole = cls(problem, schedule)
            is_widest = schedule.workgroup_size == schedule.team_size * schedule.across
            is_idle = whole.geometry.tiles < 4 * multiprocessors
            for items in ITEMS[schedule.loads]:
                is_least = items == ITEMS[schedule.loads][0] and schedule.team_size == 1
                if 2 * quads <= items and not is_least:
                    continue
                yield schedule._replace(items=items)
                if is_widest and (is_idle or quads > 512):
                    yield from cls(problem, schedule._replace(items=items)).in_splits()

    def in_splits(self) -> Iterator[Schedule]:
        """Its schedule with each number of splits that is worth an estimate, above one."""
        problem, schedule = self.problem, self.schedule
        fewest = ceil_div(self.rounds * schedule.items, MAX_THREAD_QUADS)
        most = min(self.rounds, self.most_states - 1)  # The merged state takes one too.
        workgroups = (int(n * problem.capabilities.hardware.multiprocessors) for n in WAVES)
        counts = {clamp(n // self.geometry.tiles, fewest, most) for n in workgroups}
        for splits in sorted(counts - {1}):
            yield schedule._replace(splits=splits, combine="last-workgroup")
            yield schedule._replace(splits=splits, combine="second-pass")

    @property
    def rounds(self) -> int:
        """Of loads, for a thread on a whole slice."""
        return ceil_div(self.quads, self.schedule.team_size * self.schedule.items)

    @property
    def most_states(self) -> int:
        """For each slice. Scratch gets 5% of the input, plus 1 MiB."""
        budget = self.slices.nbytes // 20 + (1 << 20)
        return budget // (self.slices.count * self.problem.reducer.state_bytes)

    @property
    def fits(self) -> bool:
        schedule = self.schedule
        if schedule.keep == "reread" and self.most_states == 0:
            return False
        if self.rounds * schedule.items > MAX_THREAD_QUADS * schedule.splits:
            return False
        is_last = schedule.combine == "last-workgroup"
        return not is_last or last_workgroup.fits(self.problem, self.geometry, schedule.splits)

    @property
    def work(self) -> Work:
        splits, state_bytes = self.schedule.splits, self.problem.reducer.state_bytes
        work = self.reading(self.geometry.tiles * splits, ceil_div(self.rounds, splits))
        written = self.slices.count * (4 if splits == 1 else splits * state_bytes)
        work = work._replace(nbytes=work.nbytes + written)
        if self.schedule.combine != "last-workgroup":
            return work
        words = self.geometry.tile_teams * self.width * state_bytes // 4
        collects = ceil_div(splits, self.geometry.team_size)
        return work._replace(posted=splits * words, collects=collects)

    def connect(self, kernel: Kernel) -> Options:
        # Where most threads meet a ragged end, a second loop without masks is only more to fetch.
        is_ragged = self.access == "strided" or (self.access == "packed" and self.slices.count > 1)
        is_brief = is_ragged and (may_vary(self.quads) or self.rounds <= 2 * self.schedule.splits)
        return super().connect(kernel) | {"has_whole_loop": not is_brief}
